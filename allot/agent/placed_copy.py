"""A copy of an allocation's `placed.json`, for a command whose user cannot enter the state folder.

The copy is in a folder of its own under /tmp, to which only the agent can write. A link in the
allocation's folder leads there, so that a restarted agent finds it.
"""

import os
import shutil
import stat
import tempfile
from pathlib import Path

_LINK = "copy"
_PARENT = "/tmp"  # Root's own TMPDIR may be closed to other users.


def create(work: Path, group: int) -> None:
    """Makes the folder, which the members of `group` can read."""
    folder = Path(tempfile.mkdtemp(prefix="allot-placed-", dir=_PARENT))
    (work / _LINK).symlink_to(folder)
    os.chown(folder, -1, group)
    folder.chmod(0o750)


def path_of(work: Path) -> Path | None:
    """Returns the copy's path. A folder that was deleted and made again by another is not used."""
    try:
        folder = (work / _LINK).readlink()
        found = folder.lstat()
    except OSError:
        return None
    is_ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
    return folder / "placed.json" if is_ours and not found.st_mode & 0o022 else None


def update(work: Path, content: bytes) -> None:
    if path := path_of(work):
        new = path.with_suffix(".new")
        new.write_bytes(content)
        new.chmod(0o644)
        new.rename(path)


def remove(work: Path) -> None:
    if path := path_of(work):
        shutil.rmtree(path.parent, ignore_errors=True)
