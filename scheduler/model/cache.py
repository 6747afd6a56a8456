"""A cache that forgets what was used longest ago.

Every placement reads several such caches, and a read of `cachetools.LRUCache` takes twice as long.
The limit of a cache also changes with the size of the cell.
"""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class LruCache(Generic[V]):
    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, V] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> V | None:
        found = self._entries.get(key)
        if found is not None:
            self._entries.move_to_end(key)
        return found

    def put(self, key: Hashable, value: V, limit: int) -> V:
        self._entries[key] = value
        while len(self._entries) > limit:
            self._entries.popitem(last=False)
        return value

    def discard(self, key: Hashable) -> None:
        self._entries.pop(key, None)
