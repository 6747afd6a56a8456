"""Gives I/O time to finish between steps that would otherwise run back to back.

A step blocks the event loop, and a fetch, a commit or a publish needs many iterations of that loop.
With only one iteration between two steps, each of those iterations would wait for a whole step.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from consumers.inbox import Inbox
from producers.relay import Relay

_PAUSE_EVERY = 0.015  # Seconds spent in steps between two pauses.
_LONG_STEP = 0.003  # After a shorter step, answers go out soon enough with no pause.
_LONGEST_WAIT = 0.05  # For Redis and Kafka, so that a slow server does not stop the engine.
_LONGEST_PAUSE = 0.01
_NAP = 0.001  # The shortest sleep that uvloop has.
_IDLE_CPU = 0.0003  # The event loop is idle if it uses less CPU time than this during a nap.


class Pacer:
    def __init__(
        self,
        inbox: Inbox,
        relay: Relay,
        await_commits: Callable[[], Awaitable[None]],
        cpu_time: Callable[[], float],
    ) -> None:
        self._inbox, self._relay = inbox, relay
        self._await_commits, self._cpu_time = await_commits, cpu_time
        self._worked = 0.0

    async def yield_to_io(self, seconds: float, has_read_requests: bool) -> None:
        """Returns when the next step may start, after one that took `seconds`."""
        self._worked += seconds
        # In a backlog of requests, commits overlap steps, and that answers the last one soonest.
        is_urgent = has_read_requests and not self._inbox.has_requests and seconds >= _LONG_STEP
        if is_urgent or self._worked >= _PAUSE_EVERY:
            self._worked = 0.0
            await _at_most(_LONGEST_WAIT, self._send_answers() if is_urgent else self._keep_up())
            await _at_most(_LONGEST_PAUSE, self._await_idle_loop())

    async def _send_answers(self) -> None:
        await self._await_commits()
        await self._relay.await_sent()

    async def _keep_up(self) -> None:
        """Keeps a backlog out of the outbox, since every later answer would be behind it."""
        await self._relay.await_sent(but=1)

    async def _await_idle_loop(self) -> None:
        """Waits until the other tasks have done what they can, or have fetched a request."""
        while True:
            before = self._cpu_time()
            await asyncio.sleep(_NAP)
            if self._inbox.has_requests or self._cpu_time() - before < _IDLE_CPU:
                return


async def _at_most(seconds: float, wait: Awaitable[None]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wait
