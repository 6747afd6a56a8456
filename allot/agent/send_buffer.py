"""The agent's events on their way to Kafka. In an outage only the latest of each kind is kept."""

import asyncio
from collections.abc import Mapping
from typing import Any

from allot.common.retrier import Retrier
from producers.encoding import EncodedEvent, encode
from producers.publisher import Publisher


class SendBuffer:
    def __init__(self, publisher: Publisher, retrier: Retrier) -> None:
        self._publisher, self._retrier = publisher, retrier
        self._unsent: dict[tuple[str, bytes], EncodedEvent] = {}
        self._has_unsent = asyncio.Event()

    def send(self, event: Mapping[str, Any]) -> None:
        encoded = encode(event)
        self._unsent[event["type"], encoded.key] = encoded
        self._has_unsent.set()

    async def run(self) -> None:
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            await self._retrier.retry("send to Kafka", self.flush)

    async def flush(self) -> None:
        sending = dict(self._unsent)
        await self._publisher.publish(list(sending.values()))
        self._unsent = {k: v for k, v in self._unsent.items() if sending.get(k) is not v}
