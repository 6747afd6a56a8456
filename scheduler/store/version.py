"""Which commit a copy of a cell has reached, so that Redis and the commit log can be compared."""

from msgspec import Struct

from scheduler.model.cell import Cell
from scheduler.store.snapshot import Snapshot

TERM = "term"  # A field of `meta`: the first batch of the last commit's term, and its token.


class Version(Struct, frozen=True):
    incarnation: str  # Tells a cell from another of the same name.
    batch: int
    term: str
    epoch: int
    seq: int

    @property
    def last_event(self) -> tuple[int, int]:
        return self.epoch, self.seq

    def includes(self, logged: "Version") -> bool:
        """Whether this copy has every commit up to the one that the commit log ends with.

        Batch numbers alone do not show that, since a commit that never reached the log may have
        the number of another leader's. A term commits only once the log has all before it.
        """
        if self.incarnation != logged.incarnation or self.batch < logged.batch:
            return False
        first_batch = self.term.partition(" ")[0]
        return self.term == logged.term or (
            first_batch.isdigit() and int(first_batch) > logged.batch
        )


def term_of(first_batch: int, token: str) -> str:
    return f"{first_batch} {token}"


def version_after(cell: Cell, batch: int, term: str) -> Version:
    """The version of a cell in memory whose last step is this batch."""
    return Version(cell.incarnation, batch, term, cell.epoch, cell.seq)


def version_of(snapshot: Snapshot) -> Version:
    meta = snapshot.hashes["meta"]
    incarnation, term = (
        meta.get(k, b"").decode(errors="replace") for k in (b"incarnation", b"term")
    )
    batch, epoch, seq = (
        snapshot.counter("batch"),
        snapshot.counter("epoch", 1),
        snapshot.counter("seq"),
    )
    return Version(incarnation, batch, term, epoch, seq)
