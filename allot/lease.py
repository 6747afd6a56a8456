"""Borrowing one instance: waiting for it, renewing it, noticing its loss, and giving it back."""

import asyncio
import math
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from allot.agent import deadlines
from allot.channel import Channel
from allot.errors import LeaseLost, NoAnswer, NotGranted, Unavailable
from allot.event_router import EventQueue, receive
from allot.keepalive import DEFAULT_TTL, RENEW_AFTER, KeepAlive, OnEvent, no_scheduler, now
from allot.reachable import reachable
from scheduler.events.durations import parse_ttl, show_duration
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.outbound import (
    Booked,
    Closed,
    Evicting,
    Grant,
    OutboundEvent,
    Pending,
    Placed,
    Rejected,
    Released,
)
from scheduler.events.reading import read_event

# Parts of the ttl, counted from the sending of the last renewal that is confirmed.
_LOST_AFTER, _GONE_AFTER = 0.8, 0.95
_EARLY = 0.25  # Seconds before a time limit or an eviction's deadline.
_CLOSING = ("finished", "failed", "time_limit", "released", "expired")  # `closed` follows these.


class Lease(KeepAlive):
    """One allocation, which `Client.lease` holds for the length of a block."""

    def __init__(
        self, channel: Channel, id: str | None, fields: Mapping[str, Any], on_event: OnEvent | None
    ) -> None:
        super().__init__(channel, on_event)
        self.notice: Evicting | None = None
        self.lost: LeaseLost | None = None
        self.is_given_back = False
        self._is_named = id is not None
        self._request = channel.encode(_request(id, fields))
        sent: Any = read_event(self._request.value, self._request.stream)
        self.id: str = sent.id
        self._token, self._ttl = sent.token, parse_ttl(sent.ttl) or DEFAULT_TTL
        self._placed: Placed | None = None
        self._released: Released | None = None
        self._waits_with: Pending | Booked | None = None
        self._failure: Exception | None = None  # What ends the wait.
        self._result: dict[str, Any] | None = None
        self._is_sent = self._is_answered = self._is_granted = self._is_closed = False
        self._is_leaving = False  # From then on, the end of its grant is no loss.
        self._confirmed_at, self._breaks = -math.inf, 0

    @property
    def placed(self) -> Placed:
        """The latest `placed` of its allocation."""
        if self._placed is None:
            raise NotGranted(f"{quote(self.id)} is not placed yet")
        return self._placed

    @property
    def node(self) -> str:
        return self.placed.node

    @property
    def grants(self) -> dict[str, Grant]:
        return self.placed.grants

    @property
    def pools(self) -> dict[str, Grant]:
        return self.placed.pools

    @property
    def env(self) -> dict[str, str]:
        """The variables that a driver would get."""
        from allot.agent.environment import of_placement

        return of_placement(self.placed)

    @property
    def seconds_left(self) -> float:
        """How long the work may go on if nothing more is heard. Each renewal raises it."""
        if self._released or self._is_closed:
            return 0.0
        return max(min(self._until(_GONE_AFTER), self._until_limit()), 0.0)

    def check(self) -> None:
        """Raises LeaseLost if the grant has ended, or may have."""
        if lost := self.lost or self._overdue():
            raise lost

    def set_result(self, code: int, message: str | None = None) -> None:
        """Sets what its `exited` will say. Any code but 0 fails the request."""
        result = {"code": code} | ({"message": message} if message else {})
        self._channel.encode({"type": "exited", "allocation": self.placed.allocation} | result)
        self._result = result

    async def wait_for_notice(self) -> Evicting:
        await self._wait(lambda: self.notice)
        assert self.notice
        return self.notice

    async def wait_for_loss(self) -> LeaseLost:
        await self._wait(lambda: self.lost)
        assert self.lost
        return self.lost

    async def wait_for_change(self) -> None:
        """Returns at the next event, renewal or loss."""
        await self._changed.wait()

    async def acquire(self, timeout: float | None, answer_timeout: float | None) -> None:
        """Sends the request and waits until it is placed. `give_back` must follow, in any case."""
        router = self._channel.router
        with reachable():
            events = await self._stack.enter_async_context(router.listening(("request", self.id)))
            self._is_sent, self._confirmed_at, self._breaks = True, now(), router.breaks
            self._start(self._listen(events))
            await self._channel.publish(self._request)
            self._start(self._renew())
            first = min(filter(None, (timeout, answer_timeout)), default=None)
            try:
                async with asyncio.timeout(timeout):
                    async with asyncio.timeout(first):
                        await self._wait(lambda: self._is_answered or self._failure)
                    await self._until_granted()
            except TimeoutError:
                raise NoAnswer(self._why_late(timeout if self._is_answered else first)) from None
        self._is_granted = True
        self._start(self._watch_clock())
        self._start(self._report({"type": "started"}))

    async def give_back(self, error: BaseException | None = None) -> None:
        """Reports how the work ended, and closes the request. Failing that, the ttl closes it."""
        if self._is_granted:
            self._lose(self._overdue())
        self._is_leaving = True
        async with self._stack:
            if self._is_granted and (result := self._result or self._result_of(error)):
                await self._briefly(self._report_exit(result))
            if self._is_sent:
                await self._briefly(self._release())
        self.is_given_back = self._is_closed or not self._is_answered

    async def _until_granted(self) -> None:
        while True:
            await self._wait(lambda: self._placed or self._failure)
            if self._failure:
                raise self._failure
            if self._until(_LOST_AFTER) > self._ttl * RENEW_AFTER:
                return
            # Renewals have lapsed, so this `placed` may be of a grant that has since expired.
            sent_at = now()
            try:
                if await self._channel.send_checked({"type": "renew", "id": self.id}, None):
                    self._confirmed_at = sent_at
            except Unavailable:
                await asyncio.sleep(1)

    async def _listen(self, events: EventQueue) -> None:
        try:
            while not self._is_closed:
                event = await receive(events)
                is_own = getattr(event, "token", None) == self._token
                # What comes before the first answer is about an earlier holder of the id.
                if is_own or (self._is_answered and not isinstance(event, Rejected)):
                    self._take(event)
                    self._announce(event)
        except Exception as error:
            self._failure = error
            self._lose(self._loss("unconfirmed", f"its events can no longer be read: {error!r}"))
            self._announce()

    def _take(self, event: OutboundEvent) -> None:
        self._is_answered = True
        if isinstance(event, Rejected):
            self._is_closed, self._failure = True, InvalidEvent("", event.error)
        elif isinstance(event, Closed):
            message = f"{quote(self.id)} closed as {event.reason} before it was granted"
            self._is_closed, self._failure = True, NotGranted(message, event.reason)
            self._lose(self._loss(event.reason))
        elif isinstance(event, Pending | Booked):
            self._waits_with = event
        elif isinstance(event, Placed) and event.index == 0 and self._placed is None:
            self._placed = event
        elif self._placed and getattr(event, "allocation", None) == self._placed.allocation:
            self._take_own(event)

    def _take_own(self, event: OutboundEvent) -> None:
        if isinstance(event, Placed):
            if self._is_granted and not _items(self.placed) <= _items(event):
                self._released = Released(self.id, 0, event.allocation, event.node, "replaced")
                self._lose(self._loss("replaced", "an update took some of its items"))
            self._placed = deadlines.with_deadline(event, self.placed.deadline)
        elif isinstance(event, Evicting):
            self.notice, self._placed = event, deadlines.with_deadline(self.placed, event.deadline)
        elif isinstance(event, Released) and self._is_granted:
            self._released = event
            self._lose(self._loss(event.reason, event.by and f"{event.reason} by {event.by}"))
        elif isinstance(event, Released):
            self._placed = self.notice = None

    async def _renew(self) -> None:
        """Renews until the request closes.

        A renewal is confirmed if Kafka has it before the ttl can have passed, since the scheduler
        reads all that was sent before it lets a ttl fire.
        """
        router, sent_at = self._channel.router, self._confirmed_at
        while True:
            await asyncio.sleep(sent_at + self._ttl * RENEW_AFTER - now())
            if self._is_closed or self._is_leaving or (self._is_granted and not self.seconds_left):
                return
            sent_at = now()
            with suppress(Unavailable):
                await self._channel.send({"type": "renew", "id": self.id})
                if self._until(_LOST_AFTER) > 0 and router.is_hearing and not self.lost:
                    self._confirmed_at = max(self._confirmed_at, sent_at)
                    self._announce()

    async def _watch_clock(self) -> None:
        while not (self.lost or self._is_leaving):
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._until(_LOST_AFTER), self._until_limit(), 1)):
                    await self.wait_for_change()
            self._lose(self._overdue())

    def _overdue(self) -> LeaseLost | None:
        if self._is_closed:
            return None
        if self._until_limit() <= 0:
            return self._loss(self.notice.reason if self.notice else "time_limit")
        if self._until(_LOST_AFTER) <= 0:
            ttl = show_duration(self._ttl)
            cure = "check Kafka, or give a longer ttl"
            return self._loss("unconfirmed", f"no renewal of its {ttl} ttl was confirmed; {cure}")
        if self._channel.router.breaks != self._breaks:
            return self._loss("unconfirmed", "the cell lost events, which may have ended it")
        return None

    def _until(self, part_of_ttl: float) -> float:
        return self._confirmed_at + self._ttl * part_of_ttl - now()

    def _until_limit(self) -> float:
        return deadlines.kill_at(self.placed) - _EARLY - time.time()

    def _loss(self, reason: str, detail: str | None = None) -> LeaseLost:
        return LeaseLost(f"{quote(self.id)} lost its grant: {detail or reason}", reason)

    def _lose(self, lost: LeaseLost | None) -> None:
        if lost and self._is_granted and not (self.lost or self._is_leaving):
            self.lost = lost
            self._announce()

    def _result_of(self, error: BaseException | None) -> dict[str, Any] | None:
        """The `exited` for a block that ended so. One that was interrupted has none."""
        if self.lost or not isinstance(error, Exception | None):
            return None
        return {"ok": False, "message": type(error).__name__} if error else {"code": 0}

    async def _report_exit(self, result: dict[str, Any]) -> None:
        if self._until_limit() <= 0:  # Stopped for its time, which the scheduler should name.
            await self._wait(lambda: self._released)
        if not self._released and await self._report({"type": "exited"} | result):
            await self._wait(lambda: self._released)

    async def _report(self, event: dict[str, Any]) -> bool:
        """Returns whether Kafka took it. A tenant may have no right to the nodes' topic."""
        try:
            await self._channel.send(event | {"allocation": self.placed.allocation})
        except Unavailable:
            return False
        return True

    async def _release(self) -> None:
        """Releases the id, unless it may be another's by now."""
        if self._released and self._released.reason in _CLOSING:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wait(lambda: self._is_closed), 1)
        if self._is_named:
            await self._wait(lambda: self._is_answered)
        if not self._is_closed and not (self._is_named and self._until(_GONE_AFTER) <= 0):
            await self._channel.send({"type": "release", "id": self.id, "token": self._token})
            await self._wait(lambda: self._is_closed or not self._is_answered)

    def _why_late(self, seconds: float | None) -> str:
        if isinstance(last := self._waits_with, Pending):
            return f"{quote(self.id)} was not placed in {seconds:g} s: {last.message}"
        if last:
            return f"{quote(self.id)} was not placed in {seconds:g} s: it starts at {last.start_at}"
        return no_scheduler(seconds)


@asynccontextmanager
async def interrupted_by_loss(lease: Lease) -> AsyncIterator[None]:
    """Cancels the block as soon as the lease is lost."""
    try:
        async with asyncio.timeout(None) as block:
            watcher = asyncio.create_task(_interrupt_at_loss(lease, block))
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if not block.expired():
            raise


async def _interrupt_at_loss(lease: Lease, block: asyncio.Timeout) -> None:
    await lease.wait_for_loss()
    block.reschedule(0)


def _request(id: str | None, fields: Mapping[str, Any]) -> dict[str, Any]:
    fixed = {"count": 1, "retries": 0, "create_only": True}
    cures = {
        "count": "a lease is one instance; ask for more of a resource, or submit a request",
        "retries": "a lease runs once; leave it out, and borrow again after a failure",
        "create_only": "a lease never takes over an open id; leave it out",
    }
    for name, value in fixed.items():
        if fields.get(name, value) != value:
            raise InvalidEvent(name, cures[name])
    given = {name: value for name, value in fields.items() if value is not None}
    name = f"lease-{secrets.token_hex(6)}" if id is None else id
    defaults = {"type": "allocate", "id": name, "ttl": DEFAULT_TTL, "token": secrets.token_hex(8)}
    return defaults | given | fixed


def _items(placed: Placed) -> set[tuple[str, str]]:
    grants = [*placed.grants.items(), *placed.pools.items()]
    return {(name, item) for name, grant in grants for item in grant.items}
