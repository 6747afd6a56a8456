"""Reading only the keys about one request, which takes no longer in a large cell."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
from redis import exceptions
from redis.asyncio import Redis

from scheduler.specs.requests import parse_body
from scheduler.store.documents import AllocationDocument
from scheduler.store.entries import decode_request
from scheduler.store.keys import FORMAT, LEDGER_INDEXES, ledger_key
from scheduler.store.line import Line, open_line
from scheduler.store.scan import Hash, Scanner, to_hash
from scheduler.store.snapshot import Snapshot, of_keys

_MOST_INSTANCES = 2000  # A larger request is read with the whole cell, in slices.
_SMALL_KEYS = ("meta", "admissions", "planned", "item_cordons", "cleanups")
_FIELDS_AT_FIRST = 100
_SEARCHED_AT_ONCE = 5000


async def take(redis: Redis, prefix: str, name: str) -> Snapshot | None:
    """A snapshot with only this request, if it is open, and its stopping allocations.

    It has their nodes and pools, and every quota. Returns None where the whole cell must be read.
    """
    async with open_line(redis) as line:
        # The caller then reads the whole cell, which reports what is damaged or forbidden.
        with suppress(msgspec.DecodeError, ValueError, exceptions.ResponseError):
            return await _Excerpt(line, prefix).read(name)
    return None


class _Excerpt:
    def __init__(self, line: Line, prefix: str) -> None:
        self._line, self._prefix, self._scanner = line, prefix, Scanner(line.ask)
        self._keys: dict[str, Hash] = {}

    async def read(self, name: str) -> Snapshot | None:
        keys = self._keys
        await self._read_whole(_SMALL_KEYS)
        if keys["meta"].get(b"format") != b"%d" % FORMAT or b"restoring" in keys["meta"]:
            return None
        for key in ("waiting", "resolves", "reservations"):
            if await self._fields(key, [name]):
                return None
        keys["requests"], keys["allocations"] = await self._fields("requests", [name]), {}
        for value in keys["requests"].values():
            stored = decode_request(value)
            count = parse_body(bytes(stored.body)).spec.count
            if stored.service or count > _MOST_INSTANCES:
                return None
            fields = [f"{name}/{index}" for index in range(count)]
            keys["allocations"] = await self._fields("allocations", fields)
        await self._read_tenants()
        if b"" in keys["tenants"]:  # Stopping allocations count for the tenant with no name.
            keys["allocations"] |= await self._stopping(name)
        await self._read_holders([*map(_decode_allocation, keys["allocations"].values())])
        # If the request has changed meanwhile, the allocations may belong to its new body.
        return of_keys(keys) if await self._fields("requests", [name]) == keys["requests"] else None

    async def _read_tenants(self) -> None:
        names = await self._scanner.members(self._prefix + "tenants")
        await self._read_ledgers("tenant", [each.decode() for each in names])

    async def _read_holders(self, allocations: list[AllocationDocument]) -> None:
        await self._read_ledgers("node", {each.node for each in allocations})
        await self._read_ledgers("pool", {n for each in allocations for n in each.pools or ()})

    async def _read_ledgers(self, kind: str, names: Iterable[str]) -> None:
        names = list(names)
        self._keys[LEDGER_INDEXES[kind]] = {each.encode(): b"" for each in names}
        await self._read_whole([ledger_key((kind, each)) for each in names])

    async def _read_whole(self, keys: Iterable[str]) -> None:
        keys = list(keys)
        full_names = [self._prefix + key for key in keys]
        found = await self._scanner.hashes(full_names, _FIELDS_AT_FIRST, together=True)
        self._keys.update(zip(keys, found, strict=True))

    async def _fields(self, key: str, names: list[str]) -> Hash:
        fields = [each.encode() for each in names]
        if not fields:
            return {}
        (values,) = await self._line.ask([("HMGET", self._prefix + key, *fields)])
        return {field: value for field, value in zip(fields, values, strict=True) if value}

    async def _stopping(self, name: str) -> Hash:
        found: Hash = {}
        cursor, key = None, self._prefix + "allocations"
        while cursor != b"0":
            command = "HSCAN", key, cursor or 0, "MATCH", "/*", "COUNT", _SEARCHED_AT_ONCE
            ((cursor, page),) = await self._line.ask([command])
            for field, value in to_hash(page).items():
                if (terms := _decode_allocation(value).stopping) and terms.request == name:
                    found[field] = value
        return found


_decode_allocation = msgspec.json.Decoder(AllocationDocument).decode
