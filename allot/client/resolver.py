"""Keeping one resolve open: renewing it, following its answer, and avoiding broken instances."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from allot.client.channel import Channel
from allot.client.event_router import EventQueue, receive
from allot.client.fields import Timeout, in_seconds
from allot.client.keepalive import DEFAULT_TTL, RENEW_AFTER, KeepAlive, OnEvent, no_scheduler, now
from allot.client.tokens import new_token
from allot.common.errors import NoAnswer, NotGranted, Unavailable
from allot.common.tasks import cancel
from scheduler.events.durations import parse_ttl
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.outbound import Closed, OutboundEvent, Pending, Rejected, Released, Resolved
from scheduler.events.reading import read_event

_MOST_AVOIDED = 64
_LOOK_EVERY = 1.0  # Seconds between looks for missed events, and between tries to send.


class Resolver(KeepAlive):
    """One resolve, which `Client.resolver` keeps open for the length of a block.

    `id` is the resolve's id. `resolved` is the instance to call now, and is None from when that
    instance is released or avoided until the next answer. Meanwhile `pending` says why, once the
    scheduler has. Ask before each call, since the answer changes.

    While Kafka or the scheduler is away, the last answer stands, and a resolve that expired
    meanwhile is opened again. If someone else releases the id, or sends a resolve with it, the
    resolver ends and `wait` raises NotGranted.
    """

    def __init__(
        self, channel: Channel, event: Mapping[str, Any], on_event: OnEvent | None
    ) -> None:
        super().__init__(channel, on_event)
        self.resolved: Resolved | None = None
        self.pending: Pending | None = None
        self._event = {"ttl": DEFAULT_TTL, **event, "token": new_token()}
        encoded = channel.encode(self._event)
        sent: Any = read_event(encoded.value, encoded.stream)
        self.id: str = sent.id
        self._owner, self._token = f"service:{sent.service}", sent.token
        self._ttl = parse_ttl(sent.ttl) or DEFAULT_TTL
        self._avoided: tuple[str, ...] = tuple(dict.fromkeys(sent.avoid))
        self._failure: Exception | None = None  # The error that has ended the resolver for good.
        self._sender: asyncio.Task[object] | None = None
        self._is_sent = self._is_answered = self._is_closed = self._must_ask = False

    @property
    def avoided(self) -> tuple[str, ...]:
        """The latest 64 allocations that it avoids, the latest last."""
        return self._avoided

    async def wait(self, timeout: Timeout = None) -> Resolved:
        """Returns the present instance, at once if there is one. NoAnswer after `timeout`.

        The resolve stays open after a timeout.
        """
        seconds = in_seconds(timeout)
        try:
            async with asyncio.timeout(seconds):
                await self._wait(lambda: self.resolved or self._failure)
        except TimeoutError:
            why = self.pending.message if self.pending else "the scheduler has yet to say why"
            raise NoAnswer(f"{quote(self.id)} has no instance after {seconds:g} s: {why}") from None
        if self._failure:
            raise self._failure.with_traceback(None)
        assert self.resolved
        return self.resolved

    async def avoid(self, broken: Resolved | None = None, *, timeout: Timeout = None) -> Resolved:
        """Reports an instance as broken, by default the present one, and waits for another.

        Concurrent calls should each give the one that they used, so that a late report does not
        fall on its successor.
        """
        if not isinstance(broken, Resolved | None):
            raise TypeError("broken: give the Resolved that wait() returned, or nothing")
        if (broken := broken or self.resolved) and broken.allocation not in self._avoided:
            self._avoided = (*self._avoided, broken.allocation)[-_MOST_AVOIDED:]
            if self.resolved and self.resolved.allocation == broken.allocation:
                self.resolved = None
            self._must_ask = True
            self._announce()
        return await self.wait(timeout)

    async def open(self, timeout: float | None) -> None:
        """Sends the resolve and waits for its first answer. `close` must follow, in any case."""
        # An instance's end is published under its service's id, and not under its callers'.
        listening = self._channel.router.listening(("request", self.id), ("request", self._owner))
        self._start(self._listen(await self._stack.enter_async_context(listening)))
        self._is_sent, breaks = True, self._channel.router.breaks
        await self._ask()
        self._sender = self._start(self._keep_open(breaks))
        try:
            async with asyncio.timeout(timeout):
                await self._wait(lambda: self._is_answered or self._failure)
        except TimeoutError:
            raise NoAnswer(no_scheduler(timeout)) from None
        if self._failure:
            raise self._failure

    async def close(self) -> None:
        """Releases the resolve. Failing that, the ttl closes it."""
        self._fail(NotGranted(f"{quote(self.id)} was released as its block ended", "released"))
        async with self._stack:
            if self._sender:
                await cancel(self._sender)  # So that nothing reopens it behind the release.
            if self._is_sent and not self._is_closed:
                await self._briefly(self._release())

    async def _ask(self) -> None:
        await self._channel.send(self._event | {"avoid": list(self._avoided)})

    async def _release(self) -> None:
        await self._channel.send({"type": "release", "id": self.id, "token": self._token})
        await self._wait(lambda: self._is_closed or not self._is_answered)

    async def _keep_open(self, breaks: int) -> None:
        """Renews the resolve, and sends it again if it changed, expired or missed events.

        Only this task sends, so an older `avoid` never overtakes a newer one.
        """
        router, renewed_at = self._channel.router, now()
        while not self._failure:
            due = renewed_at + self._ttl * RENEW_AFTER
            with suppress(TimeoutError):
                async with asyncio.timeout(min(due - now(), _LOOK_EVERY)):
                    await self._wait(lambda: self._must_ask)
            asks = self._must_ask or router.breaks != breaks
            if self._failure or not (asks or now() >= due):
                continue
            self._must_ask, breaks, renewed_at = False, router.breaks, now()
            try:
                await (
                    self._ask() if asks else self._channel.send({"type": "renew", "id": self.id})
                )
            except Unavailable:
                self._must_ask |= asks
                await asyncio.sleep(min(self._ttl * RENEW_AFTER, _LOOK_EVERY))

    async def _listen(self, events: EventQueue) -> None:
        try:
            while not self._is_closed:
                if self._take(event := await receive(events)):
                    self._announce(event)
        except Exception as error:
            self._fail(error)

    def _take(self, event: OutboundEvent) -> bool:
        """Acts on an event, and returns whether it was about this resolve or its instance."""
        if isinstance(event, Released):
            if is_ours := bool(self.resolved and self.resolved.allocation == event.allocation):
                self.resolved = None
            return is_ours
        if (
            not isinstance(event, Resolved | Pending | Closed | Rejected)
            or event.request != self.id
        ):
            return False
        is_own = event.token == self._token
        # What comes before the first answer is about an earlier holder of the id.
        if not is_own and (isinstance(event, Rejected) or not self._is_answered):
            return False
        self._is_answered = True
        if isinstance(event, Rejected):
            self._end(InvalidEvent("", event.error))
        elif isinstance(event, Closed):
            self._take_close(event)
        elif not is_own:
            problem = "was taken over by another caller; give each an id of its own"
            self._end(NotGranted(f"{quote(self.id)} {problem}", "replaced"))
        elif isinstance(event, Pending):
            self.resolved, self.pending = None, event
        elif self._failure or event.allocation in self._avoided:  # It was sent before our `avoid`.
            self.resolved = None
        else:
            self.resolved, self.pending = event, None
        return True

    def _take_close(self, event: Closed) -> None:
        if event.reason == "expired":
            self.resolved, self.pending, self._must_ask = None, None, True
        else:
            self._end(NotGranted(f"{quote(self.id)} was closed as {event.reason}", event.reason))

    def _end(self, failure: Exception) -> None:
        """Stops for good, with nothing left to release."""
        self._is_closed = True
        self._fail(failure)

    def _fail(self, failure: Exception) -> None:
        self.resolved, self.pending, self._failure = None, None, self._failure or failure
        self._announce()
