"""A set of instance indexes, kept as ranges, so that its cost does not grow with `count`."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct


class IndexSet(Struct, gc=False):
    """Iterates in order. The set must not be changed during an iteration."""

    bounds: list[int] = []  # The start and the stop of each range. No two ranges touch.
    size: int = 0

    @staticmethod
    def of(indexes: Iterable[int]) -> "IndexSet":
        found = IndexSet()
        for index in sorted(indexes):
            found.add(index, index + 1)
        return found

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(map(range, self.bounds[::2], self.bounds[1::2]))

    def __contains__(self, index: int) -> bool:
        return bisect_right(self.bounds, index) % 2 == 1

    @property
    def first(self) -> int:
        return self.bounds[0]

    def stop_of(self, index: int) -> int:
        """The lowest index from this one on that is not in the set."""
        at = bisect_right(self.bounds, index)
        return self.bounds[at] if at % 2 else index

    def after(self, index: int) -> int:
        """The lowest index in the set that is higher than this one, or -1."""
        at = bisect_right(self.bounds, index + 1)
        return index + 1 if at % 2 else self.bounds[at] if at < len(self.bounds) else -1

    def ranges(self) -> Iterator[tuple[int, int]]:
        """Each range's lowest and highest index."""
        bounds = iter(self.bounds)
        for start in bounds:
            yield start, next(bounds) - 1

    def add(self, start: int, stop: int) -> None:
        """Adds a range, none of which is in the set."""
        self.size += stop - start
        self._flip(start, stop)

    def remove(self, start: int, stop: int) -> None:
        """Removes a range, all of which is in the set."""
        self.size -= stop - start
        self._flip(start, stop)

    def _flip(self, start: int, stop: int) -> None:
        bounds = self.bounds
        for bound in (start, stop):
            at = bisect_left(bounds, bound)
            if at < len(bounds) and bounds[at] == bound:
                del bounds[at]
            else:
                bounds.insert(at, bound)
