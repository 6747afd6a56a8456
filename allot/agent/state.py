"""The agent's state folder, and the `machine` that it gives the agent."""

import fcntl
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from allot.agent.config import Source
from allot.agent.files import read_or_empty, write_durably
from allot.common.errors import BadSetting

# These tell apart machines that were cloned from one disk, with its state folder.
_HOST_IDS = (Path("/etc/machine-id"), Path("/sys/class/dmi/id/product_uuid"))


@contextmanager
def locked_folder(source: Source, cell: str, node: str) -> Iterator[Path]:
    """Creates the state folder, and keeps other agents out of it."""
    if given := source.config.state_dir:
        folder = source.folder / Path(given).expanduser()
    else:
        home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        folder = home / "allot" / f"{cell}-{_digest(node)}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            problem = f"another agent uses {folder}; stop it, or set another id or state_dir"
            raise BadSetting(problem) from None
        yield folder.resolve()


def machine_of(folder: Path) -> str:
    """Returns an id that stays the same for as long as this host keeps this state folder."""
    if not (seed := read_or_empty(folder / "machine")):
        write_durably(folder / "machine", seed := secrets.token_hex(16))
    return _digest("\n".join([seed, str(folder), *map(read_or_empty, _HOST_IDS)]))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
