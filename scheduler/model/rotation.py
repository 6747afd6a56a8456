"""The order in which whole items are given out, so that one just freed goes last."""

from scheduler.specs.offers import ItemSet

_REMEMBERED = 32


class Rotation:
    """A cursor goes round the items, passing over the few that were freed last.

    A full queue of freed items would grow to 12,000 ports on every node.
    """

    __slots__ = ("cursor", "recent")

    def __init__(self, cursor: int = 0, recent: list[int] | None = None) -> None:
        self.cursor = cursor
        self.recent = recent or []  # Positions, the longest freed first.

    def pick_one(self, free: int) -> int:
        if not self.recent and (ahead := free >> self.cursor):
            return self.cursor + (ahead & -ahead).bit_length() - 1
        return self.pick(free, 1)[0]

    def pick(self, free: int, count: int) -> list[int]:
        """`count` positions out of the set `free`."""
        resting = [position for position in self.recent if free >> position & 1]
        for position in resting:
            free ^= 1 << position
        picked: list[int] = []
        for rest, base in ((free >> self.cursor, self.cursor), (free & (1 << self.cursor) - 1, 0)):
            while rest and len(picked) < count:
                lowest = rest & -rest
                picked.append(base + lowest.bit_length() - 1)
                rest ^= lowest
        return picked + resting[: count - len(picked)]

    def granted(self, positions: list[int]) -> None:
        if positions:
            self.cursor = positions[-1] + 1
        if self.recent:
            self.recent = [position for position in self.recent if position not in positions]

    def freed(self, positions: list[int]) -> None:
        self.recent = (self.recent + positions)[-_REMEMBERED:]

    def carry(self, before: ItemSet | None, after: ItemSet | None) -> "Rotation | None":
        """The same rotation over a new list of items."""
        if before is None or after is None:
            return None
        moved = (after.position(before.name(position)) for position in self.recent)
        return Rotation(self.cursor, [position for position in moved if position is not None])
