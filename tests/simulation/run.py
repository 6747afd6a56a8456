"""One seeded run: two schedulers, a contended workload, faults, and then calm.

python -m tests.simulation.run FIRST_SEED [COUNT] replays seeds, and names those that fail.
"""

import asyncio
import hashlib
import json
import sys
from collections import Counter
from itertools import count
from random import Random

import structlog

from allot.common.tasks import cancel, race
from allot.server.commit_log.reader import BrokenLog, read_contents, read_end
from allot.server.commit_log.records import frame_of
from allot.server.commit_log.restore import rebuild
from consumers.broker import DataLoss
from scheduler.events.durations import timestamp
from scheduler.model.options import EngineOptions
from tests.simulation.clock import VirtualLoop, now
from tests.simulation.poison import KINDS, planted
from tests.simulation.process import START, Process
from tests.simulation.promises import Promises
from tests.simulation.servers import Kafka, Redis, at_once
from tests.support.checker import require
from tests.support.loads.devices import DeviceLoad
from tests.support.loads.fair import FairLoad
from tests.support.loads.handovers import with_handovers
from tests.support.loads.maintenance import MaintenanceLoad
from tests.support.loads.mixed import MixedLoad
from tests.support.loads.plain import Load
from tests.support.loads.services import ServiceLoad
from tests.support.loads.teams import TeamLoad
from tests.support.loads.timed import BatchLoad, TimedLoad
from tests.support.usage import published_usage, stored_usage

EVENTS = 150
LOADS = (Load, TimedLoad, DeviceLoad, FairLoad, BatchLoad, ServiceLoad, MixedLoad)


class Run:
    def __init__(self, seed):
        self.random, self.faults = Random(seed), Counter()
        kind = LOADS[seed % len(LOADS)]
        kind = TeamLoad if seed % (2 * len(LOADS)) == len(LOADS) else kind
        kind = MaintenanceLoad if kind is Load and seed % 5 > 1 else kind
        reports = seed % 4 == 2 and kind is not BatchLoad  # A late handover moves a promise.
        self.load = (with_handovers(kind) if reports else kind)(self.random, lambda: START + now())
        self.options = EngineOptions(hold_after=30 if kind is Load else self.random.choice([0, 5]))
        self.promises = Promises()
        self.checker = self.load.checker
        self.kafka, self.redis = Kafka(self.checker), Redis()
        self.redis.after_commit = self.promises.read if kind is BatchLoad else len
        self.harshness = self.random.choice([0.3, 1, 3])
        self.odds = {}  # The odds of some faults, in place of their usual odds.
        if seed % 6 == 3:  # What both servers lose is gone, so Redis loses nothing here.
            self.odds = {"lost tail of the commit log": 0.03, "failover": 0, "emptied Redis": 0}
        self.sent, self.names = [], count()
        self.wait_replicas = seed % 2
        # With a second Redis, each scheduler has its own, as if one had been given the wrong URL.
        self.spare = Redis() if seed % 6 == 5 else None
        self.has_tenant_topics, self._of_ml = seed % 5 in (2, 4), set()
        self.poisons, self.stepping = [], None  # The watchdog of the step in progress.

    @property
    def digest(self):
        return hashlib.sha256(b"".join(self.kafka.placements)).hexdigest()[:12]

    @property
    def _newest(self):
        """The Redis whose scheduler wrote to the log last."""
        last = next(filter(None, map(frame_of, reversed(self.kafka.commits.records))), None)
        is_spare = self.spare and last and self.spare.lease[0] == last.writer
        return self.spare if is_spare else self.redis

    def strikes(self, fault, odds):
        is_struck = self.random.random() < self.odds.get(fault, odds) * self.harshness
        self.faults[fault] += is_struck
        return is_struck

    def play(self):
        with planted(self), asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(self._play())
        return self

    async def _play(self):
        await self._send(self.load.setting())
        await race(
            self._work(),
            self._beat(),
            self._disturb(),
            self._keep_one(self.redis),
            self._keep_one(self.spare or self.redis),
        )

    async def _work(self):
        for _ in range(EVENTS):
            await self._send([self.load.event()])
            if self.strikes("poisoned event", 0.003):
                await self._poison()
            await asyncio.sleep(self.random.choice([0, 0, 0.01, 0.3, 1]))
        await self._send(self.load.ending())
        self.harshness = 0
        await self._send([{"type": "sync", "id": "n0"}])  # A failover can undo the last trim.
        for _ in range(900):
            await asyncio.sleep(1)
            problems = [*self.checker.outstanding(self.sent), *self._newest.hashes["outbox"]]
            problems += [name for name in self.poisons if name not in self.checker.tokens]
            if not (problems := problems or self.load.unsettled()):
                break
        require(not problems, f"no convergence: {problems}")
        await asyncio.sleep(10)
        require(not self.checker.outstanding(self.sent), "it did not stay converged")
        self._check_set_aside()
        self._check_usage()
        await self._check_the_log()
        self.load.check()

    async def _poison(self):
        name = f"{self.random.choice(KINDS)}-{len(self.poisons)}"
        await self._send([])
        self.poisons.append(name)
        self.checker.bad_tokens.add(name)
        self.kafka.produce({"type": "allocate", "id": name, "token": name})

    def _check_set_aside(self):
        events = [e for e in map(json.loads, self.checker.values) if e.get("token") != "guest"]
        aside = {e["request"] for e in events if "parked" in e.values() or e["type"] == "rejected"}
        require(aside == set(self.poisons), f"set aside {aside}, and not {self.poisons}")

    def _check_usage(self):
        """Checks the stored usage against the published events.

        The use of running work is not stored yet, except up to its last update in place.
        """
        running = map(json.loads, self._newest.hashes["allocations"].values())
        until = {e["allocation"]: timestamp(e.get("resized_at") or e["placed_at"]) for e in running}
        events = map(json.loads, self.checker.values)
        events = [e for e in events if e["time"] < until.get(e.get("allocation"), "9")]
        events += [{"type": "released", "allocation": a, "time": at} for a, at in until.items()]
        days = [fields for key, fields in self._newest.hashes.items() if key.startswith("day:")]
        require(stored_usage(days, 1000) == published_usage(events), "the stored use differs")

    async def _check_the_log(self):
        """The log is bounded, and rebuilds what Redis has, key for key."""
        commits = self.kafka.commits
        head = (await read_end(at_once(commits))).head
        require(commits.first == head.start, "what is before the last snapshot is not deleted")
        require(head.bytes_since < 3 * head.snapshot_bytes + 200_000, "no snapshot bounds the log")
        for _ in range(100):  # A commit may be on its way.
            require(await self._recover(rebuilt := Redis()), "the log cannot rebuild the cell")
            if state_of(rebuilt) == state_of(self._newest):
                return
            await asyncio.sleep(0.37)
        require(False, "the log does not rebuild what Redis has")

    async def _recover(self, redis):
        """Rebuilds a Redis as `allot recover` does, but in no time. Returns whether it could."""
        commits = at_once(self.kafka.commits)
        try:
            contents = await read_contents(commits, await read_end(commits))
        except BrokenLog:
            return False
        redis.lease = ("", 0.0)
        redis.acquire("recover/1", "recover/", "other")
        require(await rebuild(at_once(redis), "recover/1", contents), "the sizes differ")
        redis.renew("recover/1", 0)
        redis.replicate()
        return True

    async def _send(self, events):
        await asyncio.sleep(max(self.kafka.away_until - now(), 0))
        for event in events:
            self._produce(event)
            self.sent += [event] * ("token" in event)
            if event["type"] == "allocate" and self.strikes("repeated request", 0.03):
                self._produce(event)

    def _produce(self, event):
        """With tenant topics, `ml` uses its own, and a guest tries to release what runs."""
        if not (self.has_tenant_topics and "token" in event):
            self.kafka.produce(event)
            return
        if event.get("tenant") == "ml":
            self._of_ml.add(event["id"])
        if event["id"] in self._of_ml:
            self.kafka.produce({k: v for k, v in event.items() if k != "tenant"}, "ml")
        else:
            self.kafka.produce(event)
        if self.checker.instances.get(event["id"]):
            self.checker.bad_tokens.add("guest")
            self.kafka.produce({"type": "release", "id": event["id"], "token": "guest"}, "guest")

    async def _beat(self):
        while True:
            await asyncio.sleep(self.load.ttl / 4)
            await self._send(self.load.heartbeats())

    async def _disturb(self):
        while True:
            await asyncio.sleep(self.random.random())
            for name, server in (("Kafka", self.kafka), ("Redis", self.redis)):
                if now() > server.away_until + 5 and self.strikes(f"{name} outage", 0.01):
                    server.away_until = now() + self.random.choice([0.5, 5, 60])
            if self.strikes("failover", 0.02):
                self.redis.fail_over()
            if self.random.random() < 0.2:
                self.redis.replicate()
            if self.strikes("emptied Redis", 0.003):
                self.redis.empty()
            if self.strikes("lost journal", 0.02):
                self.redis.journal.clear()
            if self.strikes("lost tail of the commit log", 0):
                self.kafka.commits.lose_tail(self.random.choice([1, 2, 20]))
                self.kafka.away_until = max(self.kafka.away_until, now() + 0.5)

    async def _keep_one(self, redis):
        """Keeps one scheduler running on this Redis, and starts another whenever it ends.

        A scheduler may end only by a crash, by a shutdown, or because its Redis lacks the cell.
        """
        while True:
            process = Process(self, f"s{next(self.names)}", redis)
            try:
                while not (await asyncio.wait([process.task], timeout=1))[0]:
                    if self.strikes("shutdown", 0.005):
                        process.scheduler.stop()
                if not process.is_dead:
                    process.task.result()
            except DataLoss as error:
                require("does not have the cell" in str(error), str(error))
                require(await self._recover(redis), "the log cannot rebuild the cell")
            finally:
                await cancel(process.task)
            faults = process.scheduler.status.reloads["EngineFault"]
            require(faults <= process.watchdog.hangs, "the engine raised")
            await asyncio.sleep(self.random.choice([0.1, 2, 30]))


def state_of(redis):
    meta = {k: v for k, v in redis.hashes["meta"].items() if k not in ("owner", "suspect", "hung")}
    return {key: fields for key, fields in redis.hashes.items() if fields} | {"meta": meta}


def main(first, seeds=1):
    # The default would print a cell's every object, as the locals of a traceback.
    plain = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    structlog.configure([plain])
    if seeds > 1:
        structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    faults, events, failed = Counter(), 0, []
    for seed in range(first, first + seeds):
        run = Run(seed)
        try:
            run.play()
        except Exception as error:
            print(f"seed {seed}: {error!r}", flush=True)
            failed.append(seed)
        faults, events = faults + run.faults, events + len(run.checker.values)
    print(*(f"{number:8,} {name}" for name, number in faults.most_common()), sep="\n")
    print(f"{seeds:,} seeds, {events:,} events, {faults.total():,} faults, {len(failed)} failed")
    print(f"digest {run.digest}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
