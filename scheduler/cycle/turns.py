"""A priority queue that is quickest for entries that come in order, as most requests do."""

from collections import deque
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

from scheduler.policy.order import Position

T = TypeVar("T")
Turn = tuple[Position, int, T]


class Turns(Generic[T]):
    def __init__(self) -> None:
        self._in_order: deque[Turn[T]] = deque()
        self._heap: list[Turn[T]] = []
        self._tick = count()

    def __bool__(self) -> bool:
        return bool(self._in_order or self._heap)

    def push(self, position: Position, entry: T) -> None:
        in_order = self._in_order
        if not in_order or in_order[-1][0] <= position:
            in_order.append((position, next(self._tick), entry))
        else:
            heappush(self._heap, (position, next(self._tick), entry))

    def extend(self, other: "Turns[T]") -> None:
        """Moves all entries of another queue into this one."""
        for position, _, entry in other.drain():
            self.push(position, entry)

    def drain(self) -> list[Turn[T]]:
        """Removes and returns all entries, in no order."""
        found = [*self._in_order, *self._heap]
        self._in_order, self._heap = deque(), []
        return found

    def first(self) -> Turn[T]:
        """What `pop` would return. The queue must not be empty."""
        in_order, heap = self._in_order, self._heap
        return in_order[0] if in_order and not (heap and heap[0] < in_order[0]) else heap[0]

    def pop(self) -> Turn[T] | None:
        """Removes the entry with the lowest position. Of equal entries, the oldest goes first."""
        in_order, heap = self._in_order, self._heap
        if in_order and not (heap and heap[0] < in_order[0]):
            return in_order.popleft()
        return heappop(heap) if heap else None
