"""The agent's events on their way to Kafka. In an outage only the latest of each kind is kept."""

import asyncio
from collections.abc import Mapping
from typing import Any

from allot.troubles import Troubles
from producers.letters import Letter, seal
from producers.publisher import Publisher


class Outgoing:
    def __init__(self, publisher: Publisher, troubles: Troubles) -> None:
        self._publisher, self._troubles = publisher, troubles
        self._unsent: dict[tuple[str, bytes], Letter] = {}
        self._has_news = asyncio.Event()

    def send(self, event: Mapping[str, Any]) -> None:
        letter = seal(event)
        self._unsent[event["type"], letter.key] = letter
        self._has_news.set()

    async def run(self) -> None:
        while await self._has_news.wait():
            self._has_news.clear()
            await self._troubles.outlast("send to Kafka", self.flush)

    async def flush(self) -> None:
        sending = dict(self._unsent)
        await self._publisher.publish(list(sending.values()))
        self._unsent = {k: v for k, v in self._unsent.items() if sending.get(k) is not v}
