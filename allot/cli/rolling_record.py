"""The file that has each node's stage in a rolling drain, so that the drain can be resumed."""

import fcntl
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from allot.cli.common import fail

# "emptied" is only for a drain with no command, and "serviced" means that the command succeeded.
Stage = Literal["draining", "emptied", "serviced", "done"]


class ProgressFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.stages: dict[str, Stage] = {}

    def load(self) -> None:
        try:
            self.stages = msgspec.json.decode(self.path.read_bytes(), type=dict[str, Stage])
        except FileNotFoundError:
            self.stages = {}
        except msgspec.DecodeError:
            fail(f"{self.path} cannot be read; add --start-over to do all the nodes again")

    def note(self, node: str, stage: Stage) -> None:
        self.stages[node] = stage
        draft = self.path.with_suffix(".new")
        with draft.open("wb") as file:
            file.write(msgspec.json.encode(self.stages))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


@contextmanager
def opened(
    cell: str, incarnation: str, where: Mapping[str, str], *, start_over: bool
) -> Iterator[ProgressFile]:
    """Locks and loads the file for this cell and these labels. Exits if it is locked already."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    digest = hashlib.sha256(repr((incarnation, sorted(where.items()))).encode()).hexdigest()[:12]
    record = ProgressFile(home / "allot" / "drains" / f"{cell}-{digest}.json")
    try:
        record.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = record.path.with_suffix(".lock").open("w")
    except OSError as error:
        problem = f"cannot keep the drain's progress in {record.path.parent}: {error.strerror}"
        fail(f"{problem}; set XDG_STATE_HOME to a folder that you may write to")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fail("another allot drain is rolling through these nodes; stop that one first")
        if start_over:
            record.remove()
        record.load()
        yield record
