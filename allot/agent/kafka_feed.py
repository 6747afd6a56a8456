"""Choosing the Kafka topic on which an agent reads the events about its node."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from allot.agent.assignments import SYNC_AGAIN_AFTER
from allot.common.errors import Unavailable
from allot.common.kafka_transport import KafkaSubscription, reaching_kafka
from allot.common.settings import Settings
from allot.common.tasks import race
from allot.common.transport import Subscription
from consumers.broker import BrokerAway, Denied
from consumers.by_node import subscribe_to_node

log = structlog.get_logger()

_RETRY_DENIED_AFTER = 300.0

# Acts on a subscription's events, for as long as a condition holds.
Read = Callable[[Subscription, Callable[[], bool]], Awaitable[None]]


class KafkaFeed:
    def __init__(self, settings: Settings, node: str, read: Read) -> None:
        self._settings, self._node, self._read = settings, node, read
        self._latest: Subscription | None = None

    async def follow(self) -> None:
        """Reads the node's own partition while the scheduler writes there, or else all events."""
        while True:
            try:
                await self._follow_node_partition()
            except (BrokerAway, Unavailable) as error:
                is_denied = isinstance(error, Denied) or isinstance(error.__context__, Denied)
                pause = _RETRY_DENIED_AFTER if is_denied else SYNC_AGAIN_AFTER
                with reaching_kafka():
                    await race(
                        self._follow_whole_cell(str(error)), self._until_node_partition_opens(pause)
                    )

    async def _follow_node_partition(self) -> None:
        settings = self._settings
        async with subscribe_to_node(settings.broker, settings.topics, self._node) as own:
            why = "no scheduler has been seen to copy them by node"
            await race(self._follow_whole_cell(why), own.until_live())
            if self._latest:
                own.last = self._latest.last
            log.info("reading this node's events only", topic=settings.topics.by_node)
            self._latest = KafkaSubscription(own)
            await self._read(self._latest, lambda: own.is_live)

    async def _follow_whole_cell(self, why: str) -> None:
        async with self._settings.subscribe() as subscription:
            log.info("reading the whole cell's events", why=why)
            self._latest = subscription
            await self._read(subscription, lambda: True)

    async def _until_node_partition_opens(self, pause: float) -> None:
        settings = self._settings
        while True:
            await asyncio.sleep(pause)
            with suppress(BrokerAway):
                async with subscribe_to_node(settings.broker, settings.topics, self._node):
                    return
