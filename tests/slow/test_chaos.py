"""Real faults under load, judged by the same checker as the simulation."""

import json
import os
import signal
import time
from collections import Counter
from itertools import cycle
from random import Random

from redis import Redis

from allot.common.settings import Settings
from allot.local.process import free_port
from allot.local.servers import KafkaServer
from tests.support.cell import LiveCell, eventually
from tests.support.loads.mixed import MixedLoad
from tests.support.losses import lose_tail
from tests.support.proxy import Proxy
from tests.support.storm import Storm

ROUNDS = int(os.environ.get("CHAOS_ROUNDS", "12"))
PAUSE = 0.03  # Between events, so that jobs last long enough to meet their limits.


class Faults:
    """Each method is one fault. `spell` is how long it lasts, not a wait for anything."""

    def __init__(self, cell, storm, kafka, redis, proxies):
        self.cell, self.storm, self.kafka, self.redis, self.proxies = (
            cell,
            storm,
            kafka,
            redis,
            proxies,
        )
        self.random, self.direct = (
            Random(0),
            Redis.from_url(redis.server.url, decode_responses=True),
        )
        self._outputs = cycle([cell.topics.commits, cell.topics.placements])
        self.schedulers = [cell.serve(), cell.serve(until="standing by")]

    def spell(self):
        time.sleep(self.random.choice([0, 0.2, 1, 4]))

    def leader(self):
        owner = self.direct.hget(self.cell.prefix + "meta", "owner")
        return next(each for each in self.schedulers if f"/{each.pid}/" in owner)

    def kill_the_leader(self):
        (leader := self.leader()).kill()
        leader.start()

    def shut_down_the_leader(self):
        (leader := self.leader()).stop()
        assert leader.exit_code == 0
        leader.start()

    def stall_the_leader(self):
        (leader := self.leader()).send(signal.SIGSTOP)
        self.random.choice([self.spell, self.storm.await_service])()
        leader.send(signal.SIGCONT)

    def kill_redis(self):
        self._bounce(self.redis.server)

    def kill_kafka(self):
        self._bounce(self.kafka)

    def lose_the_tail_of_kafka(self):
        """Each input topic loses records that were read, and one of the other two loses some."""
        topics = self.cell.topics
        names = [*topics.inputs.values(), next(self._outputs)]
        with self.storm.paused():
            self.kafka.kill()
            lose_tail(self.kafka, [f"{name}-0" for name in names if "config" not in name], 3)
            self.kafka.start()
            self.kafka.wait()
            vars(self.cell).pop("producer")  # Kafka no longer knows its last batches.

    def turn_redis_back(self):
        self.redis.back_up(self.direct)
        self.storm.await_events(self.random.choice([1, 100]))
        self.redis.replace()

    def empty_redis(self):
        self.redis.replace(by_backup=False)
        eventually(lambda: [each.exit_code for each in self.schedulers] == [1, 1])
        self.cell.run("recover")
        for each in self.schedulers:
            each.start()

    def cut_off_kafka(self):
        self._cut(self.proxies[0])

    def cut_off_redis(self):
        self._cut(self.proxies[1])

    def fill_redis(self):
        leader = self.leader()
        seen = leader.output.count("out of memory")
        self.direct.config_set("maxmemory", 1)
        eventually(lambda: leader.output.count("out of memory") > seen)
        self.spell()
        self.direct.config_set("maxmemory", 0)

    def _bounce(self, server):
        server.kill()
        self.spell()
        server.start()
        server.wait()

    def _cut(self, proxy):
        proxy.cut()
        self.spell()
        proxy.is_cut = False


def report(storm, dealt):
    checker = storm.checker
    print(f"\n{dealt.total()} faults: {dict(dealt)}")
    print(
        f"{len(storm.sent):,} requests, {len(checker.values):,} events, {checker.repeats:,} repeats"
    )
    print(dict(ends_of(checker)))


def ends_of(checker):
    """How many allocations ended for each reason."""
    events = map(json.loads, checker.values)
    return Counter(each["reason"] for each in events if each["type"] == "released")


def test_faults_of_every_kind(launch, own_redis, tmp_path, capsys):
    port, redis = free_port(), own_redis
    proxies = Proxy(port), Proxy(redis.server.port)
    settings = Settings(
        f"127.0.0.1:{proxies[0].port}", f"redis://127.0.0.1:{proxies[1].port}", "chaos"
    )
    advertised = {"advertised.listeners": f"PLAINTEXT://{settings.kafka}"}
    kafka, dealt = launch(KafkaServer(tmp_path / "kafka", port, advertised)), Counter()
    kinds = [name for name in vars(Faults) if name[0] != "_" and name not in ("spell", "leader")]
    with LiveCell(settings, tmp_path) as cell:
        storm = Storm(cell, MixedLoad, PAUSE)
        faults = Faults(cell, storm, kafka, redis, proxies)
        with storm:
            for kind in faults.random.sample(kinds * ROUNDS, len(kinds) * ROUNDS):
                storm.await_events(100)
                getattr(faults, kind)()
                dealt[kind] += 1
                storm.await_service()
                assert [each.exit_code for each in faults.schedulers] == [None, None]
            storm.finish()
        logs = "".join(each.log.read_text() for each in faults.schedulers)
    assert '"level": "error"' not in logs
    for proxy in proxies:
        proxy.close()
    with capsys.disabled():
        report(storm, dealt)


def test_sentinel_failovers(sentinel, with_redis, capsys):
    """With default settings, so each failover may lose commits that were published."""
    cell, dealt = with_redis(sentinel.url), Counter()
    for until in ('"leading"', "standing by"):
        cell.serve(until=until)
    with Storm(cell, MixedLoad, PAUSE) as storm:
        for number in range(max(ROUNDS * 2 // 3, 2)):
            storm.await_events(100)
            sentinel.fail_over(by_killing=(is_crash := number % 2 == 0))
            dealt["killed primary" if is_crash else "planned failover"] += 1
            storm.await_service()
        storm.finish()
    assert [each.exit_code for each in cell.processes] == [None, None]
    with capsys.disabled():
        report(storm, dealt)
