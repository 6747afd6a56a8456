"""The agent's events on their way to Kafka. In an outage only the latest of each kind is kept."""

import asyncio
from collections.abc import Mapping
from typing import Any

import structlog

from allot.common.errors import Forbidden
from allot.common.retrier import Retrier
from allot.common.transport import EventSender
from producers.encoding import EncodedEvent, encode
from scheduler.events.errors import InvalidEvent

log = structlog.get_logger()

# After a send, so that the reports of a stream of short tasks share their sends, and with that the
# scheduler's commits. A lone event does not wait.
_PAUSE = 0.01


class SendBuffer:
    def __init__(self, sender: EventSender, retrier: Retrier) -> None:
        self._sender, self._retrier = sender, retrier
        self._unsent: dict[tuple[str, bytes], EncodedEvent] = {}
        self._has_unsent = asyncio.Event()

    def send(self, event: Mapping[str, Any]) -> None:
        encoded = encode(event)
        self._unsent[event["type"], encoded.key] = encoded
        self._has_unsent.set()

    async def run(self) -> None:
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            await self._retrier.retry("send events", self.flush)
            await asyncio.sleep(_PAUSE)

    async def flush(self) -> None:
        sending = dict(self._unsent)
        # A replaced event keeps its place, and a `sync` must never overtake its `node`.
        in_order = sorted(sending, key=lambda key: key[0] != "node")
        await self._send([sending[key] for key in in_order])
        self._unsent = {k: v for k, v in self._unsent.items() if sending.get(k) is not v}

    async def _send(self, events: list[EncodedEvent]) -> None:
        """Drops an event that a gateway refuses, or it would hold up every later heartbeat."""
        try:
            await self._sender.send(events)
        except (Forbidden, InvalidEvent) as error:
            if len(events) == 1:
                log.error("the gateway refused an event", problem=str(error))
                return
            for each in events:
                await self._send([each])
