"""A real Scheduler whose every call to a server may be slow, lost, stalled or its last."""

import asyncio
from contextlib import asynccontextmanager, suppress
from functools import partial
from types import SimpleNamespace

from allot.server.commit_log.snapshot_process import take
from allot.server.ports import Dependencies, Options
from allot.server.scheduler import Scheduler
from consumers.broker import BrokerAway
from consumers.inbox import Chunk
from scheduler.store.errors import StoreAway
from tests.simulation.clock import now
from tests.simulation.watchdog import Watchdog
from tests.support.checker import Violation
from tests.support.rig import START


async def refuse_to_repair():
    """No fault here damages an entry, so only a wrong commit log can call for a repair."""
    raise Violation("the commit log gives a cell that is not whole")


class Process:
    def __init__(self, run, name, redis=None):
        self.run, self.random, self.kafka = run, run.random, run.kafka
        self.is_dead, self.stalled_until = False, 0.0
        self.latencies = [0.001, 0.001, 0.005, 0.05]
        on_kafka = self.on_kafka = partial(partial, self.call, run.kafka, BrokerAway)
        self.redis = redis = redis or run.redis
        on_redis = partial(partial, self.call, redis, StoreAway)
        calls = ("acquire", "renew", "note", "commit", "await_replicas", "trim", "fields")
        calls += ("records", "key_names", "restore", "snapshot", "lengths")
        store = self.store = SimpleNamespace(
            **{call: on_redis(getattr(redis, call)) for call in calls},
            hashes=on_redis(lambda names: [*map(redis.encoded, names)]),
            check_settings=on_redis(list),
            resign=on_redis(partial(redis.renew, seconds=0)),
        )
        commits = run.kafka.commits
        self.commit_log = SimpleNamespace(
            **{
                call: on_kafka(getattr(commits, call)) for call in ("span", "read", "delete_before")
            },
            append=self.append,
            close=partial(asyncio.sleep, 0),
        )
        log = SimpleNamespace(
            prepare=on_kafka(list),
            tail=on_kafka(run.kafka.tail),
            share_offsets=on_kafka(dict),
            publish=self.publish,
            announce_forever=asyncio.Event().wait,
            reader=self.reader,
            tenant_reader=self.tenant_reader,
            close=partial(asyncio.sleep, 0),
        )
        self.watchdog = Watchdog(self)
        deps = Dependencies(
            name=name,
            event_log=log,
            commit_log=self.commit_log,
            store=store,
            take_snapshot=on_redis(lambda: take(redis.snapshot(history=True))),
            repair=refuse_to_repair,
            now=lambda: START + now(),
            cpu_time=lambda: 0.0,
            unique=lambda: f"{name}.{next(run.names)}",
            watchdog=self.watchdog,
        )
        options = Options(
            run.options,
            wait_replicas=run.wait_replicas,
            batch_size=self.random.choice([1, 5, 1000]),
            snapshot_after=50_000,
        )
        self.scheduler = Scheduler(deps, options)
        self.task = asyncio.create_task(self.scheduler.run())

    def kill(self):
        self.is_dead = True
        self.task.cancel()

    async def call(self, server, away, effect, *arguments, **options):
        await self._travel(server, away, "request")
        result = effect(*arguments, **options)
        await self._travel(server, away, "reply")
        return result

    async def _travel(self, server, away, what):
        await asyncio.sleep(self.random.choice(self.latencies))
        if self.run.strikes(f"crash at a {what}", 0.002):
            self.kill()
        if self.run.strikes("stalled scheduler", 0.001):
            self.stalled_until = now() + self.random.choice([1, 5, 40])
        await asyncio.sleep(max(self.stalled_until - now(), 0))
        if self.is_dead:
            raise asyncio.CancelledError
        if now() < server.away_until or self.run.strikes(f"lost {what}", 0.01):
            raise away("no answer")

    async def append(self, header, value):
        """Appends to the commit log. A record may still arrive after its sender has given up."""
        if self.run.strikes("late record in the commit log", 0.005):
            delay = self.random.choice([0.01, 0.1, 5])
            asyncio.get_running_loop().call_later(delay, self.kafka.commits.append, header, value)
            raise BrokerAway("no answer")
        return await self.on_kafka(self.kafka.commits.append)(header, value)

    async def publish(self, records):
        """Publishes in two batches, so that a failure can leave only the first batch published."""
        cut = self.random.randrange(len(records))
        await self.on_kafka(self.kafka.publish)(records[:cut])
        if self.run.strikes("late repeat", 0.02):
            asyncio.get_running_loop().call_later(5, self.kafka.publish, records[:cut])
        return await self.on_kafka(self.kafka.publish)(records[cut:])

    def _partitions(self, of_tenants):
        every = self.kafka.partitions.items()
        return {key: records for key, records in every if (".requests." in key) == of_tenants}

    def tenant_reader(self, inbox, add):
        """A reader of tenant topics, which lags the main reader by up to a second.

        It draws no random number.
        """
        partitions = self._partitions(of_tenants=True)

        async def run():
            while True:
                await asyncio.sleep(
                    max(self.kafka.away_until, self.stalled_until, now() + 1) - now()
                )
                for key, records in partitions.items():
                    offset = inbox.fetched[key].offset if key in inbox.fetched else 0
                    if inbox.has_room_for(key[:-2]) and (part := records[offset : offset + 500]):
                        add(Chunk(key, part, offset + len(part)))

        async def ends():
            return {key: len(records) for key, records in partitions.items()}

        return SimpleNamespace(run=run, ends=ends)

    @asynccontextmanager
    async def reader(self, positions):
        partitions = self._partitions(of_tenants=False)
        offsets = {key: positions[key].offset if key in positions else 0 for key in partitions}

        def take():
            chunks = []
            for key, records in partitions.items():
                if part := records[offsets[key] : offsets[key] + self.random.choice([3, 500])]:
                    offsets[key] += len(part)
                    chunks.append(Chunk(key, part, offsets[key], 1 + (".requests:" in key)))
            return chunks

        async def fetch():
            is_away = now() < self.kafka.away_until  # A real fetch may be slow to notice.
            if is_away or all(offsets[key] == len(each) for key, each in partitions.items()):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.kafka.grown.wait(), 1)
            return [] if is_away else await self.on_kafka(take)()

        ends = self.on_kafka(lambda: {key: len(records) for key, records in partitions.items()})
        yield SimpleNamespace(fetch=fetch, ends=ends)
