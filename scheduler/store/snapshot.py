"""All of a cell's keys as they were at one moment, not yet interpreted."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from scheduler.store.commits import Position
from scheduler.store.errors import Unreadable
from scheduler.store.keys import FORMAT, HASHES, HISTORY, LEDGER_INDEXES, Ledger, ledger_key

Hash = dict[bytes, bytes]


class Snapshot(Struct):
    hashes: dict[str, Hash]
    ledgers: dict[Ledger, Hash]
    may_scan: bool = True  # False if Redis's user had to read each key whole.
    others: dict[str, Hash] = {}  # Further keys that the reader asked for, such as the history.

    @property
    def exists(self) -> bool:
        """Whether a scheduler has ever run this cell."""
        return bool(self.hashes["meta"])

    @property
    def has_history(self) -> bool:
        return self.others.keys() >= set(HISTORY)

    def counter(self, name: str, default: int = 0) -> int:
        return int(self.hashes["meta"].get(name.encode(), default))

    @property
    def positions(self) -> dict[str, Position]:
        marks = self.hashes["marks"]
        return {
            key.decode(): Position(int(offset), marks[key].decode() if key in marks else None)
            for key, offset in self.hashes["offsets"].items()
        }

    @property
    def outbox(self) -> list[tuple[int, bytes]]:
        return sorted((int(batch), events) for batch, events in self.hashes["outbox"].items())


def newer_format(stored: str) -> Unreadable:
    return Unreadable(
        f"the cell is stored in format {stored}, and this version of Allot reads up to {FORMAT}; "
        "upgrade Allot, since a newer one has run this cell"
    )


def of_keys(keys: Mapping[str, Hash], others: Iterable[str] = (), prefix: str = "") -> Snapshot:
    """Sorts keys into a snapshot, which shares them. A set is a hash of empty values."""
    ledgers = [
        (kind, name.decode())
        for kind, index in LEDGER_INDEXES.items()
        for name in sorted(keys.get(prefix + index, ()))
    ]
    return Snapshot(
        {key: keys.get(prefix + key, {}) for key in HASHES},
        {ledger: keys.get(prefix + ledger_key(ledger), {}) for ledger in ledgers},
        others={key: keys.get(prefix + key, {}) for key in others},
    )
