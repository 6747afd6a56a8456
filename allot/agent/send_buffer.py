"""The agent's events on their way to Kafka or to a gateway."""

import asyncio
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import structlog

from allot.common.errors import Forbidden
from allot.common.retrier import Retrier
from allot.common.transport import EventSender
from producers.encoding import EncodedEvent, encode
from scheduler.events.errors import InvalidEvent

log = structlog.get_logger()

# An event may depend on the types before its own: all need the node to exist, work starts before it
# exits, and the answer to a `sync` should allow for everything that was reported.
_TYPES_IN_ORDER = ("node", "heartbeat", "links", "started", "exited", "cleaned", "sync")
# The pause after each send lets the reports of short tasks share a send, and so a commit of the
# scheduler. A lone event does not wait.
_PAUSE = 0.01


class SendBuffer:
    """Keeps the latest unsent event of each type and key, and sends them by `_TYPES_IN_ORDER`."""

    def __init__(self, sender: EventSender, retrier: Retrier) -> None:
        self._sender, self._retrier = sender, retrier
        self._unsent: dict[tuple[int, bytes], EncodedEvent] = {}
        self._has_unsent = asyncio.Event()

    def send(self, event: Mapping[str, Any]) -> None:
        encoded = encode(event)
        self._unsent[_TYPES_IN_ORDER.index(event["type"]), encoded.key] = encoded
        self._has_unsent.set()

    async def run(self) -> None:
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            await self._retrier.retry("send events", self.flush)
            await asyncio.sleep(_PAUSE)

    async def flush(self) -> None:
        sending = dict(self._unsent)
        await self._send([sending[key] for key in sorted(sending, key=itemgetter(0))])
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
