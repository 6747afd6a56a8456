"""Reading a file as text, with its byte order marks dropped and its line endings unified."""

import gzip
import io
import json
import sys
import zlib
from contextlib import nullcontext
from pathlib import Path

from scheduler.events.errors import printable

_LARGEST = 256 * 2**20
_ZIP = b"PK\x03\x04"
_GZIP = b"\x1f\x8b"
_NOT_TEXT = {_ZIP: "a spreadsheet or zip file", _GZIP: "compressed"}


class BadFile(ValueError):
    """A file cannot be used. The message names the file, the line if known, and the cause."""

    def __init__(self, name: str, line: int | None, problem: str) -> None:
        super().__init__(printable(f"{name}:{line}: {problem}" if line else f"{name}: {problem}"))


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_text(path: Path, *, gunzip: bool = False) -> str:
    name = name_of(path)
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise BadFile(name, None, f"cannot be read ({error.strerror}); check the path") from None
    if gunzip and data.startswith(_GZIP) and len(data) <= _LARGEST:
        data = _gunzip(data, name)
    if len(data) > _LARGEST:
        raise BadFile(name, None, "is over 256MiB; split it")
    text = _decode(data, name).lstrip("\ufeff").rstrip("\x1a\x00")
    # Files that were joined end to end have a byte order mark in the middle.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def _gunzip(data: bytes, name: str) -> bytes:
    try:
        with gzip.open(io.BytesIO(data)) as file:
            return file.read(_LARGEST + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        fault = "is cut short" if isinstance(error, EOFError) else "is damaged"
        raise BadFile(name, None, f"is a gzip file that {fault}; copy it again") from None


def _decode(data: bytes, name: str) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise _not_text(data, name, error.object.count(b"\n", 0, error.start) + 1) from None
    if data.startswith(_ZIP):  # Its bytes can happen to be valid UTF-8.
        raise _not_text(data, name, None)
    return text


def _not_text(data: bytes, name: str, line: int | None) -> BadFile:
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            return BadFile(name, None, f"is {kind}; save it as plain text, such as CSV or JSON")
    # A legacy code page cannot be told from another, and a wrong guess would change an id.
    return BadFile(name, line, "is not UTF-8 or UTF-16; save it as UTF-8")
