"""Finding a cell's tenant topics as they come and go, and choosing those that are read."""

import asyncio
import time
from contextlib import suppress
from typing import Any

import structlog
from aiokafka.admin import AIOKafkaAdminClient

from consumers.broker import Broker, BrokerAway
from consumers.gone_topics import GoneTopics
from consumers.inbox import Inbox
from consumers.topics import unsafe_settings
from scheduler.events.topics import Topics

log = structlog.get_logger()

MOST_PARTITIONS = 1000  # Of all tenant topics together. Every fetch names each of them.
_SHORTEST_PAUSE = 1.0
_LONGEST_PAUSE = 30.0
_REST = 100  # The pause is this many times the CPU of a look, which grows with Kafka's topics.


class TenantTopics:
    """Chooses the tenant topics to read. If there are too many, those read before come first."""

    def __init__(self, broker: Broker, topics: Topics, inbox: Inbox) -> None:
        self.chosen: dict[str, int] = {}  # With their numbers of partitions.
        self.has_looked = asyncio.Event()
        self.changed = asyncio.Event()
        self.look_now = asyncio.Event()  # For a reader to set, when it fails.
        self._broker, self._topics, self._known = broker, topics, inbox.fetched
        self._gone = GoneTopics(topics, inbox)
        self._left_out: dict[str, str] = {}  # With the reason for each.

    async def watch_forever(self) -> None:
        while True:
            try:
                async with self._broker.client(AIOKafkaAdminClient) as admin:
                    await self._watch(admin)
            except BrokerAway:  # The reader of the cell's own topics reports an outage.
                await asyncio.sleep(_SHORTEST_PAUSE / 4)

    async def _watch(self, admin: Any) -> None:
        costs = [0.0, 0.0]  # Of the last looks. Steps run during a look too, so the least counts.
        while True:
            self.look_now.clear()
            began = time.thread_time()
            async with self._broker.guard():
                listed = await admin.describe_topics()  # All of them, which creates none.
            costs = [*costs[-4:], time.thread_time() - began]
            partitions = {each["topic"]: each["partitions"] for each in listed}
            self._gone.look(partitions, time.monotonic())
            if new := self._choose(partitions):
                log.info("reading tenant topics", new=new[:20], count=len(self.chosen))
                for warning in await unsafe_settings(self._broker, new):
                    log.warning(warning)
            pause = min(max(_REST * min(costs), _SHORTEST_PAUSE), _LONGEST_PAUSE)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.look_now.wait(), pause)

    def _choose(self, listed: dict[str, list[Any]]) -> list[str]:
        """Sets `chosen`, warns once of each topic that it leaves out, and returns the new ones."""
        before, chosen, room = self.chosen, {}, MOST_PARTITIONS
        gone = "it was deleted, or this user may no longer see it"
        left_out = dict.fromkeys(before.keys() - listed.keys(), gone)
        names = [name for name in listed if name.startswith(self._topics.tenant_prefix)]
        for name in sorted(names, key=lambda n: (n not in before, f"{n}:0" not in self._known, n)):
            if problem := self._problem(name, listed[name], room):
                left_out[name] = problem
            else:
                chosen[name] = len(listed[name])
                room -= chosen[name]
        for name, problem in sorted(left_out.items() - self._left_out.items()):
            log.warning("not reading a tenant topic", topic=name, problem=problem)
        self.chosen, self._left_out = chosen, left_out
        self.has_looked.set()
        if chosen != before:
            self.changed.set()
        return [name for name in chosen if name not in before]

    def _problem(self, name: str, partitions: list[Any], room: int) -> str | None:
        try:
            self._topics.of_tenant(name.removeprefix(self._topics.tenant_prefix))
        except ValueError as error:
            return str(error)
        if not partitions or any(each["leader"] < 0 for each in partitions):
            return "a partition has no leader; bring back its replicas"
        if len(partitions) > room:
            return (
                f"a cell reads at most {MOST_PARTITIONS:,} partitions of tenant topics; "
                "delete some, or use another cell"
            )
        return None
