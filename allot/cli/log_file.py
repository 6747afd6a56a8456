"""Reading an allocation's log safely on this machine, from a path that a node gave."""

import codecs
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from scheduler.events.errors import printable
from scheduler.events.log_files import log_name

_CHUNK = 64 * 1024


class Unreadable(Exception):
    """The log cannot be read. The message completes "the log cannot be read here: ..."."""


class LogFile:
    """An open log, which must be a plain file that is named after its allocation.

    Links are refused. The scheduler makes up the allocation's id, so a node cannot name any other
    file.
    """

    def __init__(self, path: str, allocation: str) -> None:
        self._file = _open(path, allocation)
        self._decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
        self._after_return = False

    def close(self) -> None:
        self._file.close()

    def keep_last(self, lines: int) -> None:
        """Skips all but the last lines."""
        end = self._file.seek(0, os.SEEK_END)
        position = max(end - 1, 0)  # A line break at the very end begins no line.
        while lines and position:
            start = self._file.seek(max(position - _CHUNK, 0))
            chunk, at = self._file.read(position - start), position - start
            while lines and (at := chunk.rfind(b"\n", 0, at)) >= 0:
                lines -= 1
            position, end = start, start + at + 1
        self._file.seek(0 if lines else end)

    def read_new(self) -> Iterator[str]:
        """Yields what has been written since the last call, as text that is safe to print."""
        size = os.fstat(self._file.fileno()).st_size
        if size < self._file.tell():  # The work has emptied the file.
            self._file.seek(0)
        while self._file.tell() < size and (chunk := self._read_chunk()):
            text = self._decode(chunk)
            if self._after_return:
                text = text.removeprefix("\n")
            self._after_return = text.endswith("\r")
            lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
            yield "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)

    def _read_chunk(self) -> bytes:
        """Reads on. A note stands for the hole that an agent leaves in the middle of a long log."""
        position = self._file.tell()
        try:
            start = self._file.seek(position, os.SEEK_DATA)
            end = self._file.seek(start, os.SEEK_HOLE)
        except OSError:  # The work has just emptied the file.
            return b""
        self._file.seek(start)
        if start > position:
            return f"\n[allot: {start - position:,} bytes were dropped; raise max_log]\n".encode()
        return self._file.read(min(end - start, _CHUNK))


def _open(path: str, allocation: str) -> BinaryIO:
    if not os.path.isabs(path) or os.path.basename(path) != log_name(allocation):
        raise Unreadable("it is not named after its allocation")
    try:
        if not _is_plain(os.lstat(path)):
            raise Unreadable("it is a link, or not a plain file")
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise Unreadable((error.strerror or "it cannot be opened").lower()) from None
    if not _is_plain(os.fstat(descriptor)):
        os.close(descriptor)
        raise Unreadable("it was replaced while it was opened")
    return open(descriptor, "rb")


def _is_plain(found: os.stat_result) -> bool:
    return stat.S_ISREG(found.st_mode) and found.st_nlink == 1
