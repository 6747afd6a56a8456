"""What `apply --prune` removes, and the guards against a folder that was given by mistake."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from allot.cli.common import Exit, fail
from allot.cli.output import counted
from allot.simulation.configuration import KINDS, Configuration, Entry, declared_by, entry_of


def missing(present: Configuration, events: Sequence[Mapping[str, Any]]) -> list[Entry]:
    """The cell's entries that no event mentions. Exits if the events set no entry at all."""
    if not declared_by(events):
        cure = "check the path, or remove each one by its name"
        fail(f"--prune: the files have no quota, pool or service to keep; {cure}", Exit.USAGE)
    mentioned = {entry_of(each) for each in events}
    return sorted(entry for entry in present if entry not in mentioned)


def large_removals(present: Configuration, removed: Sequence[Entry]) -> str:
    """Names each kind of which more than half would be removed, or returns "" if there is none."""
    has, loses = Counter(each.kind for each in present), Counter(each.kind for each in removed)
    return ", ".join(
        f"{loses[kind]:,} of the cell's {counted(has[kind], kind)}"
        for kind in KINDS
        if 2 * loses[kind] > has[kind]
    )
