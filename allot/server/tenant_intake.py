"""Fetches input from tenant topics. It has its own reader, so that no tenant can stop the cell."""

import asyncio
import time
from collections.abc import Callable

import structlog

from allot.common.tasks import race
from consumers.broker import Broker
from consumers.inbox import Chunk, Inbox, topic_of
from consumers.tenant_reader import TenantReader, open_tenant_reader
from consumers.tenant_topics import TenantTopics
from scheduler.events.topics import Topics

log = structlog.get_logger()

_PATIENCE = 10.0  # How long timers wait for a tenant topic that gives nothing.
_PAUSE = 0.25
_LONGEST_GAP = 1.0  # Between two probes. A longer one is the scheduler's own delay.


class TenantIntake:
    def __init__(
        self, broker: Broker, topics: Topics, inbox: Inbox, add: Callable[[Chunk], None]
    ) -> None:
        self._broker, self._inbox, self._add = broker, inbox, add
        self._topics = TenantTopics(broker, topics, inbox)
        self._denied: set[str] = set()
        self._is_asked = asyncio.Event()
        self._answer: asyncio.Future[dict[str, int]] = asyncio.Future()
        self._problem = "Kafka does not list its topics"  # Why the last read failed.
        self._is_given_up = False
        self._stuck: dict[tuple[str, int], float] = {}  # Seconds stuck, by partition and offset.
        self._probed_at = time.monotonic()

    async def run(self) -> None:
        await race(self._topics.watch_forever(), self._read_forever())

    async def ends(self) -> dict[str, int]:
        """The end offsets of the partitions that can be read. Timers wait only for those."""
        if self._topics.has_looked.is_set() and not self._topics.chosen:
            return {}
        answer = self._answer = asyncio.Future[dict[str, int]]()
        self._is_asked.set()
        if not self._is_given_up:
            await asyncio.wait([answer], timeout=_PATIENCE)
            if answer.done():
                return self._without_stuck(answer.result())
            log.warning("cannot read tenant topics; timers go on", problem=self._problem)
            self._is_given_up = True
        return {}

    async def _read_forever(self) -> None:
        topics = self._topics
        await topics.has_looked.wait()
        while True:
            topics.changed.clear()
            self._denied.intersection_update(topics.chosen)
            try:
                await race(self._read(topics.chosen), topics.changed.wait())
            except Exception as error:  # aiokafka raises all kinds as topics vanish under it.
                self._problem = str(error) or repr(error)
                topics.look_now.set()
                await asyncio.sleep(_PAUSE)

    async def _read(self, topics: dict[str, int]) -> None:
        if not topics:
            await self._answer_forever(None)
        async with open_tenant_reader(
            self._broker, topics, self._inbox, self._add, self._denied
        ) as reader:
            await race(reader.read_forever(), self._answer_forever(reader))

    async def _answer_forever(self, reader: TenantReader | None) -> None:
        """Answers each call of `ends`. If this reader fails first, the next reader answers."""
        while await self._is_asked.wait():
            answer = self._answer
            answer.set_result(await reader.ends() if reader else {})
            if answer is self._answer:
                self._is_asked.clear()
            if self._is_given_up:
                log.info("can read tenant topics again")
                self._is_given_up = False

    def _without_stuck(self, ends: dict[str, int]) -> dict[str, int]:
        """Leaves out the partitions that have records, and have long delivered none."""
        inbox, now, before = self._inbox, time.monotonic(), self._stuck
        gap, self._probed_at, self._stuck = min(now - self._probed_at, _LONGEST_GAP), now, {}
        for key, end in list(ends.items()):
            offset = inbox.fetched[key].offset if key in inbox.fetched else 0
            if end > offset and inbox.has_room_for(topic_of(key)):
                waited = before.get((key, offset), 0.0)
                self._stuck[key, offset] = waited + gap
                if waited + gap > _PATIENCE:
                    del ends[key]
                    if waited <= _PATIENCE:
                        log.warning(
                            "a tenant topic has records that it does not deliver, so timers go "
                            "on without them; look for an open transaction",
                            partition=key,
                        )
        return ends
