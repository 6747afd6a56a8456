"""A copy of a cell's keys in memory, with the cell that they describe."""

from collections.abc import Iterable, Sequence

from scheduler.model.cell import Cell
from scheduler.store.commits import Write
from scheduler.store.journal import apply, writes_of
from scheduler.store.keys import DAY_PREFIXES, HISTORY
from scheduler.store.patch import Before, patch
from scheduler.store.restore import Damage, restore_to_read
from scheduler.store.snapshot import Hash, Snapshot, of_keys


class Mirror:
    """Takes the writes of whole commits, and brings its cell up to date when the cell is read."""

    def __init__(self, *, keeps_history: bool) -> None:
        self.keys: dict[str, Hash] = {"meta": {}}
        self.damage: list[Damage] = []
        self._keeps_history = keeps_history
        self._cell: Cell | None = None
        self._before: Before = {}

    @property
    def batch(self) -> int:
        """The number of its last commit."""
        return int(self.keys["meta"].get(b"batch", 0))

    def cell(self) -> Cell:
        """The cell as its leader had it after the last commit. It stays the same object."""
        before, self._before = self._before, {}
        cell, self._cell = self._cell, None  # If the patch fails, the cell must not be used again.
        if cell is None:
            cell, self.damage = restore_to_read(self.snapshot())
        elif before:
            patch(cell, self.keys, before)
        self._cell = cell
        return cell

    def cell_to_lead(self) -> Cell:
        """The cell as a new leader would load it. The mirror is of no use afterwards."""
        cell = self.cell()
        for waiter in filter(
            None, map(cell.waiter, map(bytes.decode, self.keys.get("waiting", ())))
        ):
            waiter.parked = False
        cell.scale = {}  # The leader ranks the queue by its own settings.
        return cell

    def snapshot(self, others: Iterable[str] = ()) -> Snapshot:
        """The keys as a snapshot, which is valid until the next write."""
        return of_keys(self.keys, ["outcomes", *others])

    def add_commit(self, batch: int, record: bytes) -> None:
        self.write(writes_of(record))
        self.keys["meta"][b"batch"] = b"%d" % batch

    def write(self, writes: Iterable[Write]) -> None:
        for command, key, arguments in writes:
            is_history = key in HISTORY or key.startswith(DAY_PREFIXES)
            if key == "outbox" or (is_history and not self._keeps_history):
                continue
            fields = self.keys.setdefault(key, {})
            if self._cell is not None and not is_history:
                self._note_values(key, fields, command, arguments)
            apply(fields, command, arguments)
            if not fields and key != "meta":
                del self.keys[key]

    async def field(self, key: str, name: str) -> bytes | None:
        return (await self.fields(key, [name]))[0]

    async def fields(self, key: str, names: Sequence[str]) -> list[bytes | None]:
        fields = self.keys.get(key, {})
        return [fields.get(name.encode(errors="replace")) for name in names]

    def _note_values(self, key: str, fields: Hash, command: str, arguments: list[str]) -> None:
        """Keeps the values that the cell was made from, of the fields that a write replaces."""
        before = self._before.setdefault(key, {})
        names = arguments[::2] if command == "HSET" else arguments
        for name in fields if command == "DEL" else map(str.encode, names):
            if name not in before:
                before[name] = fields.get(name)
