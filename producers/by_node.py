"""Copying each event about a node to that node's partition of the by-node topic, if it exists.

docs/reference/events.md has the format, and consumers/by_node.py reads it.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import structlog
from aiokafka import TopicPartition

from consumers.broker import Broker, BrokerAway, Denied
from consumers.by_node import ALIVE_EVERY, alive_value
from consumers.partitioning import partition_for
from consumers.topics import partition_count
from producers.sender import ProducerRecord, Sender

log = structlog.get_logger()

_ASSIGNED = ("type", b"assigned")
_LOOK_AT_MOST_EVERY = 1.0


class NodeRouter:
    def __init__(self, broker: Broker, topic: str) -> None:
        self._broker, self._topic = broker, topic
        self._sender = Sender(broker)
        self._partitions = 0  # It is 0 while there is no topic that it may write to.
        self._writer, self._counts = b"", Counter[int]()
        self._has_synced = asyncio.Event()  # An agent syncs after it has made the topic.
        self._has_warned = False

    async def look_for_topic(self) -> None:
        """Starts or stops routing, by whether the topic exists. Raises BrokerAway."""
        if (partitions := await partition_count(self._broker, self._topic)) != self._partitions:
            self._start(partitions)

    async def route(self, records: Sequence[ProducerRecord]) -> None:
        """Copies those of these published records that name a node. Raises BrokerAway."""
        shares: dict[int, list[ProducerRecord]] = {}
        for _, value, headers in records:
            if headers[0] == _ASSIGNED:
                self._has_synced.set()
            if self._partitions and (node := dict(headers).get("node")) is not None:
                number = partition_for(node, self._partitions)
                shares.setdefault(number, []).append((node, value, self._position(number)))
        if shares:
            await self._send(shares)

    async def announce_forever(self) -> None:
        """Tells every partition's readers, now and then, that their events still come there."""
        while True:
            try:
                if self._has_synced.is_set():
                    self._has_synced.clear()
                    await self.look_for_topic()
                value, numbers = alive_value(self._partitions), range(self._partitions)
                await self._send({n: [(None, value, self._position(n))] for n in numbers})
                pause = _LOOK_AT_MOST_EVERY if self._partitions else 0
            except BrokerAway:  # The relay reports an outage.
                self._has_synced.set()  # So that it looks for the topic again.
                pause = _LOOK_AT_MOST_EVERY
            await asyncio.sleep(pause)
            with suppress(TimeoutError):
                async with asyncio.timeout(ALIVE_EVERY if self._partitions else None):
                    await self._has_synced.wait()

    async def close(self) -> None:
        await self._sender.close()
        self._start(0)

    def _start(self, partitions: int) -> None:
        """Restarts positions under a new writer id, which tells readers of a possible gap."""
        self._partitions = partitions
        self._writer, self._counts = secrets.token_hex(4).encode(), Counter()

    def _position(self, partition: int) -> list[tuple[str, bytes]]:
        self._counts[partition] += 1
        return [("position", b"%s/%d" % (self._writer, self._counts[partition]))]

    async def _send(self, shares: dict[int, list[ProducerRecord]]) -> None:
        sending = [self._sender.send(TopicPartition(self._topic, n), s) for n, s in shares.items()]
        try:
            await asyncio.gather(*sending)
        except Denied as error:
            self._start(0)
            if not self._has_warned:
                log.warning("cannot copy events by node; agents read them all", problem=str(error))
            self._has_warned = True
        except BrokerAway:
            self._has_synced.set()  # The topic may be gone.
            raise
