"""A folder of event files: which of them are read, and the order in which their events apply."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from allot.files.documents import SUFFIXES
from allot.files.text import BadFile

_MOST_FILES = 10_000
_PROSE = (".md", ".rst", ".txt")


class Listing(NamedTuple):
    read: list[Path]
    skipped: list[Path]  # Files and links that may have been meant to be read, except for prose.


def is_folder(path: Path) -> bool:
    return str(path) != "-" and path.is_dir()


def list_folder(folder: Path) -> Listing:
    """The files in a folder and below it, by name. Hidden names are left out. Raises BadFile."""
    found = Listing([], [])
    for parent, folders, names in os.walk(folder, onerror=_refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found.skipped.extend(path for name in folders if (path := Path(parent, name)).is_symlink())
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix.lower() in SUFFIXES:
                found.read.append(path)
            elif path.suffix.lower() not in _PROSE:
                found.skipped.append(path)
        if len(found.read) + len(found.skipped) > _MOST_FILES:
            raise BadFile(str(folder), None, f"has over {_MOST_FILES:,} files; check the path")
    if not found.read:
        cure = "check the path, and end their names in .yaml, .json, .jsonl, .toml or .csv"
        raise BadFile(str(folder), None, f"has no files of events; {cure}")
    return found


def _refuse(error: OSError) -> NoReturn:
    raise BadFile(error.filename, None, f"cannot be read ({error.strerror}); check its permissions")


def in_order(events: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Puts quotas first, each after its parent's, so that the names of files do not matter.

    A parent and its child can then swap places without forming a cycle on the way, and a service
    finds its tenant's quota. The events of one tenant keep their order, and so do all other events.
    """
    quotas = [each for each in events if each["type"] in ("quota", "remove_quota")]
    others = [each for each in events if each["type"] not in ("quota", "remove_quota")]
    parents = {each["tenant"]: each["parent"] for each in quotas if each.get("parent")}
    return sorted(quotas, key=lambda each: _depth(each["tenant"], parents)) + others


def _depth(tenant: str, parents: Mapping[str, str]) -> int:
    """Counts a tenant's ancestors. It stops at a cycle, which the scheduler will report."""
    seen = set()
    while tenant in parents and tenant not in seen:
        seen.add(tenant)
        tenant = parents[tenant]
    return len(seen)
