"""The order in which whole items are given out, so that one just freed goes last."""

from msgspec import Struct

from scheduler.specs.offers import ItemSet

_REMEMBERED = 32


class Rotation(Struct, frozen=True, gc=False):
    """A cursor that goes round the items, passing over the few that were freed last.

    A full queue of freed items would grow to 12,000 ports on every node.
    """

    cursor: int = 0
    recent: tuple[int, ...] = ()  # Positions, the longest freed first.

    def pick_one(self, free: int) -> int:
        """The next position out of the set `free`."""
        if not self.recent and (ahead := free >> self.cursor):
            return self.cursor + (ahead & -ahead).bit_length() - 1
        return self.pick(free, 1)[0]

    def pick(self, free: int, count: int) -> list[int]:
        """The next `count` positions out of the set `free`."""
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

    def turn_of(self, free: int) -> tuple[int, int]:
        """A key by which sets sort in the order in which `pick` would come to them."""
        position = self.pick_one(free) if free else 0
        if position in self.recent:
            return 2, self.recent.index(position)
        return position < self.cursor, position

    def after_granting(self, positions: list[int]) -> "Rotation":
        recent = self.recent and tuple([each for each in self.recent if each not in positions])
        return Rotation(positions[-1] + 1, recent)

    def after_freeing(self, positions: list[int]) -> "Rotation":
        # An item is freed twice in a row if it was awaited from a holder that was stopping.
        earlier = [each for each in self.recent if each not in positions]
        return Rotation(self.cursor, (*earlier, *positions)[-_REMEMBERED:])

    def carried_over(self, before: ItemSet, after: ItemSet) -> "Rotation":
        """The same rotation over a new list of items."""
        moved = (after.position(before.name(position)) for position in self.recent)
        return Rotation(self.cursor, tuple([each for each in moved if each is not None]))
