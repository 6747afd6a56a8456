"""The calls that a scheduler, a command or a client makes to Redis."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import chain
from typing import Any

import msgspec
from redis import exceptions

from scheduler.events.errors import printable
from scheduler.store import excerpt, journal, keys, slices, snapshot
from scheduler.store.commits import Commit, Write
from scheduler.store.connection import Connection
from scheduler.store.errors import Fenced, Refused, StoreAway, UnsafeRedis
from scheduler.store.line import open_line
from scheduler.store.scan import Hash, to_hash
from scheduler.store.sizes import SIZES, count
from scheduler.store.snapshot import Snapshot
from scheduler.store.usage import day_keys

LEASE_SECONDS = 3.0
_LEASE = int(LEASE_SECONDS * 1000)
_WAIT_MILLISECONDS = 1000
_SNAPSHOT_SECONDS = 120


@cache
def _script(name: str) -> tuple[str, str]:
    source = files(__package__).joinpath("lua", f"{name}.lua").read_bytes()
    return source.decode(), hashlib.sha1(source, usedforsecurity=False).hexdigest()


class Store:
    """One cell's keys. A method raises StoreAway when Redis cannot serve it, and may be retried."""

    def __init__(self, url: str, cell: str) -> None:
        self.prefix = keys.prefix(cell)
        self._connection = Connection(url, self.prefix + "meta")

    async def close(self) -> None:
        await self._connection.close()

    async def acquire(self, token: str, scheduler: str, incarnation: str) -> bool:
        """Takes the lease if it is free, or if its token starts with `scheduler`."""
        arguments = (token, scheduler, _LEASE, keys.FORMAT, incarnation)
        reply = await self._run("acquire", ("meta", "lease"), arguments)
        if reply[0] == b"newer_format":
            raise snapshot.newer_format(printable(reply[1].decode(errors="replace")))
        return bool(reply[0] == b"acquired")

    async def renew(self, token: str) -> int:
        """Extends the lease, and returns the number of the last batch that Redis has."""
        return int((await self._run("renew", ("meta", "lease", keys.JOURNAL), (token, _LEASE)))[1])

    async def resign(self, token: str) -> None:
        await self._run("renew", ("meta", "lease"), (token, 0))

    async def note(self, token: str, fields: Mapping[str, str]) -> None:
        """Sets fields of `meta` for the next leader. An empty value deletes its field."""
        await self._run("note", ("meta",), (token, *chain.from_iterable(fields.items())))

    async def commit(self, token: str, commit: Commit) -> bytes:
        """Returns the commit's record, from which `journal.writes_of` gives all that it wrote."""
        names, plan = commit.pack()
        reply = await self._run("commit", names, (token, commit.batch, plan, commit.outbox))
        if reply[0] == b"repeated":
            if records := await self.records(commit.batch, commit.batch):
                return records[0]
            raise Fenced(f"Redis has batch {commit.batch}, but no longer its record")
        if reply[0] == b"lost_keys":
            raise Fenced("Redis has lost keys of the cell, by eviction or by hand")
        if reply[0] == b"wrong_batch":
            raise Fenced(f"Redis is at batch {int(reply[1])}, not just before {commit.batch}")
        if reply[0] == b"refused":
            found = [
                (names[n - 1], subject.decode(), why.decode()) for n, subject, why in reply[1:]
            ]
            problems = [f"{key} {subject or 'instances'} {why}" for key, subject, why in found]
            requests = {
                name for key, subject, _ in found for name in commit.claimants(key, subject)
            }
            raise Refused(problems, requests)
        return journal.join_record(plan, reply[1])

    async def records(self, first: int, last: int) -> list[bytes] | None:
        """The records of these batches, or None unless the journal still has them all."""
        async with self._connection.use() as redis, open_line(redis) as line:
            try:
                return await journal.read_records(line, self.prefix, first, last)
            except journal.LostTrack:
                return None

    async def restore(self, token: str, step: int, writes: Sequence[Write], is_last: bool) -> None:
        """Writes one step of a restore. Nobody can read the cell from step 1 until the last."""
        numbers = {"meta": 1}
        numbered = [
            (command, numbers.setdefault(key, len(numbers) + 1), arguments)
            for command, key, arguments in writes
        ]
        packed = msgspec.msgpack.encode(numbered)
        reply = await self._run("restore", list(numbers), (token, step, int(is_last), packed))
        if reply[0] == b"wrong_step":
            raise Fenced("Redis has lost a part of the restore")

    async def key_names(self) -> list[str]:
        """The keys that the cell may have, except its lease. It needs no right to list keys."""
        names = [*keys.HASHES, *keys.HISTORY, keys.JOURNAL, *keys.LEDGER_INDEXES.values()]
        async with self._connection.use() as redis:
            for kind, index in keys.LEDGER_INDEXES.items():
                members: Any = await redis.smembers(self.prefix + index)
                names += [keys.ledger_key((kind, each.decode())) for each in members]
        return [*names, *day_keys(await self.field("meta", "history"))]

    async def await_replicas(self, token: str, batch: int, replicas: int) -> None:
        """Waits until so many replicas have a batch.

        It renews the lease first, because WAIT only waits for writes on its own connection.
        """
        async with self._connection.use() as redis:
            pipeline = redis.pipeline(transaction=False)
            names = (self.prefix + "meta", self.prefix + "lease")
            pipeline.eval(_script("renew")[0], 2, *names, token, str(_LEASE))
            pipeline.wait(replicas, _WAIT_MILLISECONDS)
            reply, reached = await pipeline.execute()
        if reply[0] != b"renewed" or int(reply[1]) < batch:
            raise Fenced(f"Redis no longer has batch {batch} from this scheduler")
        if reached < replicas:
            await self.close()  # This may be a primary that was replaced.
            raise StoreAway(
                f"{reached} of {replicas} Redis replicas have the last commit, so publishing "
                "waits; bring a replica back, or lower --wait-replicas"
            )

    async def trim(self, token: str, batch: int, published_offset: int) -> None:
        await self._run("trim", ("meta", "outbox"), (token, batch, published_offset))

    async def snapshot(
        self, outbox: bool = True, also: Sequence[str] = (), history: bool = False
    ) -> Snapshot:
        async with self._connection.use(_SNAPSHOT_SECONDS) as redis:
            return await slices.take(redis, self.prefix, outbox, also, history)

    async def excerpt(self, request: str) -> Snapshot | None:
        async with self._connection.use(_SNAPSHOT_SECONDS) as redis:
            return await excerpt.take(redis, self.prefix, request)

    async def has_leader(self) -> bool:
        async with self._connection.use() as redis:
            return bool(await redis.exists(self.prefix + "lease"))

    async def offsets(self) -> dict[str, int]:
        async with self._connection.use() as redis:
            stored: Any = await redis.hgetall(self.prefix + "offsets")
        return {key.decode(): int(offset) for key, offset in stored.items()}

    async def field(self, key: str, name: str) -> bytes | None:
        async with self._connection.use() as redis:
            value: Any = await redis.hget(self.prefix + key, name)
        return None if value is None else bytes(value)

    async def fields(self, key: str, names: Sequence[str]) -> list[bytes | None]:
        async with self._connection.use() as redis:
            values: Any = await redis.hmget(self.prefix + key, list(names))
        return list(values)

    async def hashes(self, names: Sequence[str]) -> list[Hash]:
        """Reads small hashes whole."""
        async with self._connection.use() as redis, open_line(redis) as line:
            found = await line.ask([("HGETALL", self.prefix + name) for name in names])
        return [*map(to_hash, found)]

    async def lengths(self, names: Sequence[str]) -> list[int] | None:
        """How many entries each of these hashes and sets has, if Redis's user may ask that."""
        sets = keys.LEDGER_INDEXES.values()
        commands = [("SCARD" if name in sets else "HLEN", self.prefix + name) for name in names]
        async with self._connection.use() as redis, open_line(redis) as line:
            try:
                return await line.ask(commands)
            except exceptions.ResponseError:
                return None

    async def check_settings(self) -> list[str]:
        """Returns warnings about Redis's settings. Raises UnsafeRedis if it may evict keys."""
        async with self._connection.use() as redis:
            try:
                info = await redis.info("memory") | await redis.info("persistence")
            except exceptions.NoPermissionError:
                return ["Redis's settings cannot be checked; allow its user INFO"]
            except exceptions.ResponseError:  # INFO may be renamed or disabled.
                return [
                    "Redis's settings cannot be checked without INFO; see that it has "
                    "maxmemory-policy noeviction, appendonly yes and appendfsync always"
                ]
        if (policy := info.get("maxmemory_policy", "noeviction")).startswith("allkeys"):
            raise UnsafeRedis(
                f"Redis may evict the cell's keys, since its maxmemory-policy is {policy}; "
                "set maxmemory-policy noeviction"
            )
        found = []
        if policy != "noeviction":  # The other policies evict only keys that expire.
            found.append(f"Redis may evict the lease ({policy}); set maxmemory-policy noeviction")
        if not info.get("aof_enabled"):
            found.append("Redis loses commits if it stops; set appendonly yes, appendfsync always")
        return found

    async def sizes(self) -> dict[str, int]:
        """How many entries each part of the cell has. See sizes.py."""
        if stored := await self.field("meta", SIZES):
            return msgspec.json.decode(stored, type=dict[str, int])
        return count(await self.snapshot())

    async def forget_sizes(self) -> None:
        """Has the next leader take the cell's keys as they are, and write them to the log."""
        await self.drop("meta", SIZES)

    async def depose(self) -> None:
        """Has the leader, if there is one, load the cell again."""
        await self.drop("meta", "owner")

    async def correct(self, ledger: str, changes: Sequence[str]) -> bool:
        """Corrects a ledger's fields, given as repair.lua takes them, unless one has changed."""
        if await self._run("repair", (ledger,), changes) != [b"repaired"]:
            return False  # The ledger may be gone, and must not be listed again.
        kind, _, name = ledger.partition(":")
        async with self._connection.use() as redis:
            await redis.sadd(self.prefix + keys.LEDGER_INDEXES[kind], name)
        return True

    async def drop(self, key: str, field: str | None) -> None:
        async with self._connection.use() as redis:
            if field is not None:
                await redis.hdel(self.prefix + key, field.encode(errors="surrogateescape"))
                return
            kind, _, name = key.partition(":")
            await redis.delete(self.prefix + key)
            await redis.srem(self.prefix + keys.LEDGER_INDEXES[kind], name)

    async def _run(self, name: str, names: Sequence[str], arguments: Sequence[Any]) -> list[Any]:
        prefixed = [self.prefix + each for each in names]
        reply = await self._connection.run(*_script(name), prefixed, *arguments)
        if reply[0] == b"not_owner":
            raise Fenced("another scheduler owns the cell, or Redis has lost it")
        return list(reply)
