"""The file that ALLOT_PLACED_FILE names, which has an allocation's latest `placed`.

A command whose user cannot enter the state folder reads a copy. The copy is in a folder of its own
under /tmp, to which only the agent can write. A link in the allocation's folder leads there, so
that a restarted agent finds the copy.
"""

import os
import shutil
import stat
import tempfile
from pathlib import Path

from scheduler.events import outbound
from scheduler.events.outbound import Placed

NAME = "placed.json"
_LINK = "copy"
_PARENT = "/tmp"  # Root's own TMPDIR may be closed to other users.


def write(folder: Path, placed: Placed) -> None:
    """Replaces the file in an allocation's folder, and its copy if there is one."""
    new, content = folder / "placed.new", outbound.encode(placed) + b"\n"
    new.write_bytes(content)
    new.rename(folder / NAME)
    if copy := path_of_copy(folder):
        new = copy.with_suffix(".new")
        new.write_bytes(content)
        new.chmod(0o644)
        new.rename(copy)


def prepare_copy(folder: Path, group: int) -> None:
    """Makes the copy's folder, which the members of `group` can read."""
    shared = Path(tempfile.mkdtemp(prefix="allot-placed-", dir=_PARENT))
    (folder / _LINK).symlink_to(shared)
    os.chown(shared, -1, group)
    shared.chmod(0o750)


def path_of_copy(folder: Path) -> Path | None:
    """Returns None if there is no copy, or if another user has replaced the copy's folder."""
    try:
        shared = (folder / _LINK).readlink()
        found = shared.lstat()
    except OSError:
        return None
    is_ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
    return shared / NAME if is_ours and not found.st_mode & 0o022 else None


def remove_copy(folder: Path) -> None:
    if copy := path_of_copy(folder):
        shutil.rmtree(copy.parent, ignore_errors=True)
