"""The cell that Redis has, with whatever is wrong with it."""

from typing import NamedTuple

from producers.relay import OutboxBatch
from scheduler.model.cell import Cell
from scheduler.store.restore import Damage, restore
from scheduler.store.sizes import wrong_sizes
from scheduler.store.snapshot import Snapshot


class StoredCell(NamedTuple):
    snapshot: Snapshot
    cell: Cell
    unsent: list[OutboxBatch]
    missing: str  # Each of these three describes a problem, or is empty.
    unreadable: str
    corrupt_outbox: str

    @property
    def damage(self) -> str:
        return self.missing or self.unreadable or self.corrupt_outbox


def load(snapshot: Snapshot) -> StoredCell:
    return with_cell(snapshot, *restore(snapshot))


def with_cell(snapshot: Snapshot, cell: Cell, entries: list[Damage]) -> StoredCell:
    """Checks a cell that was loaded from this snapshot without the damaged `entries`."""
    missing = unreadable = corrupt_outbox = ""
    if wrong := wrong_sizes(snapshot):
        part, found, expected = wrong[0]
        missing = (
            f"Redis has {found:,} entries in {part}, and should have {expected:,}, so keys were "
            "evicted or edited"
        )
    if entries:
        unreadable = (
            f"{len(entries):,} of the cell's entries in Redis are damaged or orphaned, such as "
            f"{entries[0].key} {entries[0].field or ''}"
        )
    try:
        unsent = [OutboxBatch.of_lines(batch, lines) for batch, lines in snapshot.outbox]
    except ValueError:
        unsent = []
        corrupt_outbox = "a batch in the outbox in Redis is corrupt, so it cannot be published"
    return StoredCell(snapshot, cell, unsent, missing, unreadable, corrupt_outbox)
