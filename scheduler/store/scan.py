"""Reading hashes and sets of any size, in slices that each take Redis a few milliseconds."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from redis import exceptions

from scheduler.store.line import Command

SLICE_BYTES = 1 << 20
_STRING_BYTES = 64  # Finding a string costs Redis far more than copying a short one.
_MOST_KEYS = 256
_WHOLE = {"HSCAN": "HGETALL", "SSCAN": "SMEMBERS"}

Hash = dict[bytes, bytes]
Ask = Callable[[Sequence[Command]], Awaitable[list[Any]]]


def to_hash(flat: list[bytes]) -> Hash:
    return dict(zip(flat[::2], flat[1::2], strict=True))


class Scanner:
    """Reads keys in slices. A field that changes meanwhile may come back old, new or not at all."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self.refused: set[str] = set()  # Where a scan is not allowed, each key is read whole.

    async def hashes(self, keys: Sequence[str], fields: int, together: bool) -> list[Hash]:
        """Reads hashes. `fields` is how many fields to ask for before their sizes are known.

        With `together`, a slice has as many keys as the sizes of the earlier ones allow.
        """
        return [*map(to_hash, await self._read("HSCAN", keys, fields, together))]

    async def members(self, key: str) -> list[bytes]:
        """A set's members, in Redis's order. Sorting them could put large ledgers side by side."""
        (found,) = await self._read("SSCAN", [key], _MOST_KEYS, together=False)
        return list(dict.fromkeys(found))

    async def _read(
        self, scan: str, keys: Sequence[str], count: int, together: bool
    ) -> list[list[bytes]]:
        found: list[list[bytes]] = []
        width = 1
        while group := keys[len(found) : len(found) + width]:
            pages = await self._first_pages(scan, group, count)
            if together:
                width = min(_next_size(width, sum(_cost(page) for _, page in pages)), _MOST_KEYS)
            for key, (cursor, page) in zip(group, pages, strict=True):
                found.append(await self._finish(scan, key, cursor, page, count))
        return found

    async def _first_pages(self, scan: str, keys: Sequence[str], count: int) -> list[Any]:
        if scan not in self.refused:
            try:
                return await self._ask([(scan, key, 0, "COUNT", count) for key in keys])
            except exceptions.ResponseError as error:
                if not _is_forbidden(error):
                    raise
                self.refused.add(scan)
        return [(b"0", page) for page in await self._ask([(_WHOLE[scan], key) for key in keys])]

    async def _finish(
        self, scan: str, key: str, cursor: bytes, page: list[bytes], count: int
    ) -> list[bytes]:
        found = [*page]
        while cursor != b"0":
            if page:  # An empty page says nothing about sizes.
                count = _next_size(count, _cost(page))
            ((cursor, page),) = await self._ask([(scan, key, cursor, "COUNT", count)])
            found += page
        return found


def _cost(page: list[bytes]) -> int:
    return sum(map(len, page)) + _STRING_BYTES * len(page)


def _next_size(size: int, cost: int) -> int:
    """How much to ask for next. It at most doubles, as a small sample can miss large values."""
    return max(1, min(2 * size, size * SLICE_BYTES // max(cost, 1), SLICE_BYTES // _STRING_BYTES))


def _is_forbidden(error: exceptions.ResponseError) -> bool:
    return isinstance(error, exceptions.NoPermissionError) or "unknown command" in str(error)
