"""What a lease and a resolver share: background tasks, and waiting for a change of state."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any

from allot.client.channel import Channel
from allot.common.errors import Unavailable
from allot.common.tasks import cancel
from scheduler.events.outbound import OutboundEvent

DEFAULT_TTL = 30
RENEW_AFTER = 0.2  # As a fraction of the ttl.
CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # It runs on through a suspend.
_GIVE_BACK_WITHIN = 5.0  # Seconds, for each step of giving back.

OnEvent = Callable[[OutboundEvent], object]


def now() -> float:
    return time.clock_gettime(CLOCK)


def no_scheduler(seconds: float | None) -> str:
    return f"no answer in {seconds:g} s; check that allot serve runs on this cell"


class KeepAlive:
    """The base of `Lease` and `Resolver`. Closing its `_stack` ends the tasks that it started."""

    def __init__(self, channel: Channel, on_event: OnEvent | None) -> None:
        self._channel, self._on_event = channel, on_event
        self._changed = asyncio.Event()
        self._stack = AsyncExitStack()

    def _start(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(work)
        self._stack.push_async_callback(cancel, task)
        return task

    def _announce(self, event: OutboundEvent | None = None) -> None:
        """Wakes every `_wait`, and passes the event that caused the change to `on_event`."""
        self._changed.set()
        self._changed = asyncio.Event()
        if event and self._on_event:
            self._on_event(event)

    async def _wait(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def _briefly(self, step: Coroutine[Any, Any, object]) -> None:
        """Tries one step of giving back for up to 5 s. If it fails, the ttl closes the id."""
        with suppress(TimeoutError, Unavailable):
            await asyncio.wait_for(step, _GIVE_BACK_WITHIN)
