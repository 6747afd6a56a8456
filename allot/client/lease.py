"""Borrowing one instance: waiting for it, renewing it, noticing its loss, and giving it back."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any, Self

from allot.agent import deadlines
from allot.client.channel import Channel
from allot.client.event_router import EventQueue, receive
from allot.client.keepalive import DEFAULT_TTL, RENEW_AFTER, KeepAlive, OnEvent, no_scheduler, now
from allot.client.reachable import reachable
from allot.client.tokens import new_token
from allot.common.errors import LeaseLost, NoAnswer, NotGranted, Unavailable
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

TOKEN_MARK = "lease-"  # Starts the token of each lease.
# Fractions of the ttl, counted from when the last confirmed renewal was sent. After the first the
# lease counts as lost, and by the second its work must have stopped.
_LOST_AFTER, _GONE_AFTER = 0.8, 0.95
_STOP_EARLY = 0.25  # Seconds before a time limit or an eviction's deadline.
_CLOSING = ("finished", "failed", "time_limit", "released", "expired")  # `closed` follows these.


class Lease(KeepAlive):
    """One allocation, which `Client.lease` holds for the length of a block.

    The scheduler gives its grants to nobody else until the lease confirms that the block has
    stopped, or stops renewing. So the lease renews until the block has ended, even after a loss.

    `id` is the request's id. `notice` is its `Evicting`, once it has one, and the block may go on
    until that deadline. `lost` is its LeaseLost, once it is lost.
    """

    def __init__(
        self, channel: Channel, event: Mapping[str, Any], on_event: OnEvent | None
    ) -> None:
        """Takes the event that asks for the allocation, which has a token of its own."""
        super().__init__(channel, on_event)
        self.notice: Evicting | None = None
        self.released: Released | None = None
        self.lost: LeaseLost | None = None
        self.is_given_back = False
        self._request = channel.encode(event)
        sent: Any = read_event(self._request.value, self._request.stream)
        self.id: str = sent.id
        self._token: str = sent.token  # The token in the scheduler's answers.
        self._owner_token: str | None = sent.token  # The token for renewals and the release.
        self._user: str | None = sent.user
        self._is_id_made_up = self.id == self._token
        self._ttl = parse_ttl(getattr(sent, "ttl", None)) or DEFAULT_TTL
        self._placed: Placed | None = None
        self._unconfirmed: set[str] = set()  # Allocations that the scheduler may be keeping.
        self._latest_wait: Pending | Booked | None = None
        self._failure: Exception | None = None  # The error that ends the wait for the grant.
        self._result: dict[str, Any] | None = None
        self._is_sent = self._is_answered = self._is_granted = self._is_closed = False
        self._is_leaving = False  # Once the block has ended, the grant's end is not a loss.
        self._is_abandoned = False
        self._confirmed_at, self._stop_by, self._breaks = -math.inf, math.inf, 0

    @property
    def placed(self) -> Placed:
        """The latest `placed` of its allocation."""
        if self._placed is None:
            raise NotGranted(f"{quote(self.id)} is not placed yet")
        return self._placed

    @property
    def node(self) -> str:
        """The id of its node."""
        return self.placed.node

    @property
    def grants(self) -> dict[str, Grant]:
        """What it holds on its node, by the resource's name."""
        return self.placed.grants

    @property
    def pools(self) -> dict[str, Grant]:
        """What it holds of the cell's pools, by the pool's name."""
        return self.placed.pools

    @property
    def fence(self) -> int:
        """A number that is higher than that of every earlier holder.

        A holder that is frozen for its whole `ttl` loses its grant, and may act once more when it
        wakes. A device or a store that checks the fence can refuse that holder:

            await db.execute(
                "UPDATE reports SET body = $1, fence = $2 WHERE name = 'daily' AND fence <= $2",
                report,
                lease.fence,
            )
        """
        return self.placed.fence

    @property
    def env(self) -> dict[str, str]:
        """The variables that a driver would get, except `ALLOT_PLACED_FILE`."""
        from allot.agent.environment import of_placement

        return of_placement(self.placed)

    @property
    def seconds_left(self) -> float:
        """How long the work may go on if nothing more is heard. Each renewal raises it."""
        if self.released or self._is_closed:
            return 0.0
        by_ttl, by_limit = self._seconds_until(_GONE_AFTER), self._seconds_until_limit()
        return max(min(by_ttl, by_limit, self._stop_by - now()), 0.0)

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
        """Returns its `evicting` once there is one."""
        await self._wait(lambda: self.notice)
        assert self.notice
        return self.notice

    async def wait_for_loss(self) -> LeaseLost:
        """Returns its LeaseLost once there is one."""
        await self._wait(lambda: self.lost)
        assert self.lost
        return self.lost

    async def wait_for_change(self) -> None:
        """Returns at the next event, renewal or loss."""
        await self._changed.wait()

    @asynccontextmanager
    async def held(
        self, timeout: float | None, answer_timeout: float | None, *, interrupt: bool
    ) -> AsyncIterator[Self]:
        """Waits for the grant, and gives it back once the block has ended, however it ends."""
        failure = None
        try:
            await self._acquire(timeout, answer_timeout)
            async with _interrupted_by_loss(self) if interrupt else nullcontext():
                yield self
        except BaseException as error:
            failure = error
            raise
        finally:
            await self._give_back(failure)
        if self.lost:
            raise self.lost

    async def on_loss(self, call: Callable[[LeaseLost], object]) -> None:
        """Arranges for `call` to be called once the lease is lost."""

        async def watch() -> None:
            call(await self.wait_for_loss())

        self._start(watch())

    async def revoke(self, why: str) -> None:
        """Ends the lease from this side, which interrupts its block."""
        self._lose(self._loss("released", why))

    def abandon(self) -> None:
        """Leaves the grant to its ttl, since the block has not stopped and nothing may confirm."""
        self._is_abandoned = True

    async def _acquire(self, timeout: float | None, answer_timeout: float | None) -> None:
        router = self._channel.router
        with reachable():
            events = await self._stack.enter_async_context(router.listening(("request", self.id)))
            await self._prepare()
            self._is_sent, self._confirmed_at, self._breaks = True, now(), router.breaks
            self._start(self._listen(events))
            await self._channel.publish(self._request)
            self._start(self._renew())
            limits = [each for each in (timeout, answer_timeout) if each is not None]
            first = min(limits, default=None)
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

    async def _prepare(self) -> None:
        """Runs once the lease listens, and before it sends anything."""

    async def _give_back(self, error: BaseException | None) -> None:
        """Reports how the work ended, and closes the request. Failing that, the ttl closes it."""
        if self._is_granted:
            self._lose(self._overdue())
        self._is_leaving = True
        async with self._stack:
            if self._is_abandoned or not self._is_sent:
                return
            if self._is_granted and (result := self._result_of(error)):
                await self._briefly(self._report_exit(result))
            await self._briefly(self._release())

    async def _until_granted(self) -> None:
        while True:
            await self._wait(lambda: self._placed or self._failure)
            if self._failure:
                raise self._failure
            if self._seconds_until(_LOST_AFTER) > self._ttl * RENEW_AFTER:
                return
            # Renewals have lapsed, so this `placed` may be of a grant that has since expired.
            sent_at = now()
            try:
                if await self._is_still_open():
                    self._confirmed_at = sent_at
                elif not self._failure:
                    self._failure = self._not_granted("expired")
            except Unavailable:
                await asyncio.sleep(1)

    async def _is_still_open(self) -> bool:
        """Renews the request, and returns whether it is open once earlier events are read."""
        try:
            return await self._channel.send_checked(self._as_owner("renew"), None)
        except InvalidEvent:  # The id is another holder's by now.
            return False

    async def _listen(self, events: EventQueue) -> None:
        try:
            while not self._is_closed:
                if self._concerns(event := await receive(events)):
                    self._take(event)
                    self._announce(event)
        except Exception as error:
            self._failure = error
            self._lose(self._loss("unconfirmed", f"its events can no longer be read: {error!r}"))
            self._announce()

    def _concerns(self, event: OutboundEvent) -> bool:
        """Whether an event is about this lease, and not about an earlier holder of its id."""
        is_own = getattr(event, "token", None) == self._token
        return is_own or (self._is_answered and not isinstance(event, Rejected))

    def _take(self, event: OutboundEvent) -> None:
        """Updates the lease's state from an event about its request."""
        self._is_answered = True
        if isinstance(event, Placed):
            self._unconfirmed.add(event.allocation)
        elif isinstance(event, Released) and not event.handover:
            self._unconfirmed.discard(event.allocation)
        if isinstance(event, Rejected):
            self._is_closed, self._failure = True, InvalidEvent("", event.error)
            self._lose(self._loss("unconfirmed", f"a renewal was rejected: {event.error}"))
        elif isinstance(event, Closed):
            self._is_closed, self._failure = True, self._not_granted(event.reason)
            self._lose(self._loss(event.reason))
        elif isinstance(event, Pending | Booked):
            self._latest_wait = event
        elif isinstance(event, Placed) and event.index == 0 and self._placed is None:
            self._placed = event
        elif self._placed and getattr(event, "allocation", None) == self._placed.allocation:
            self._take_own(event)

    def _take_own(self, event: OutboundEvent) -> None:
        """Updates the lease's state from an event about the allocation that it holds."""
        if isinstance(event, Placed):
            self._placed = deadlines.with_deadline(event, self.placed.deadline)
        elif isinstance(event, Evicting):
            self.notice, self._placed = event, deadlines.with_deadline(self.placed, event.deadline)
        elif isinstance(event, Released):
            self.released, self._failure = event, self._not_granted(event.reason)
            self._lose(self._loss(event.reason, _cause(event)))

    async def _renew(self) -> None:
        """Renews until the block has ended, since that keeps the grant even of a closed request.

        A renewal is confirmed if Kafka has it before the ttl can have passed, since the scheduler
        reads all that was sent before it lets a ttl fire.
        """
        router, sent_at = self._channel.router, self._confirmed_at
        while True:
            await asyncio.sleep(sent_at + self._ttl * RENEW_AFTER - now())
            if self._is_leaving:
                return
            sent_at = now()
            with suppress(Unavailable):
                await self._channel.send(self._as_owner("renew"))
                if self._seconds_until(_LOST_AFTER) > 0 and router.is_hearing:
                    self._confirmed_at = max(self._confirmed_at, sent_at)
                    self._announce()

    def _as_owner(self, kind: str) -> dict[str, Any]:
        event = {"type": kind, "id": self.id, "token": self._owner_token, "user": self._user}
        return {name: value for name, value in event.items() if value is not None}

    async def _watch_clock(self) -> None:
        """Marks the lease as lost once its time limit comes or its renewals lapse."""
        while not (self.lost or self._is_leaving):
            pause = min(self._seconds_until(_LOST_AFTER), self._seconds_until_limit(), 1)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self.wait_for_change()
            self._lose(self._overdue())

    def _overdue(self) -> LeaseLost | None:
        """Returns the loss that the clock or missed events imply, or None if there is none."""
        if self._is_closed:
            return None
        if self._seconds_until_limit() <= 0:
            notice = self.notice
            return self._loss(notice.reason, _cause(notice)) if notice else self._loss("time_limit")
        if self._seconds_until(_LOST_AFTER) <= 0:
            ttl = show_duration(self._ttl)
            cure = "check Kafka or the gateway, or give a longer ttl"
            return self._loss("unconfirmed", f"no renewal of its {ttl} ttl was confirmed; {cure}")
        if self._channel.router.breaks != self._breaks:
            return self._loss("unconfirmed", "the cell lost events, which may have ended it")
        return None

    def _seconds_until(self, part_of_ttl: float) -> float:
        """The seconds until this fraction of the ttl has passed since the last renewal."""
        return self._confirmed_at + self._ttl * part_of_ttl - now()

    def _seconds_until_limit(self) -> float:
        return deadlines.kill_at(self.placed) - _STOP_EARLY - time.time()

    def _loss(self, reason: str, detail: str | None = None) -> LeaseLost:
        return LeaseLost(f"{quote(self.id)} lost its grant: {detail or reason}", reason)

    def _not_granted(self, reason: str) -> NotGranted:
        return NotGranted(f"{quote(self.id)} ended as {reason} before its grant was used", reason)

    def _lose(self, lost: LeaseLost | None) -> None:
        """Records the first loss, if it comes while the block runs."""
        if lost and self._is_granted and not (self.lost or self._is_leaving):
            self.lost, self._stop_by = lost, now() + self.seconds_left
            self._announce()

    def _result_of(self, error: BaseException | None) -> dict[str, Any] | None:
        """Returns the fields of the block's `exited`, or None if its own program cancelled it."""
        if self.lost:
            return {"message": "the lease was lost"} | (self._result or {}) | {"ok": False}
        if self._result:
            return self._result
        if not isinstance(error, Exception | None):
            return None
        return {"ok": False, "message": type(error).__name__} if error else {"code": 0}

    async def _report_exit(self, result: dict[str, Any]) -> None:
        if self._seconds_until_limit() <= 0 and not self.notice:
            # It stopped just before its time limit, which the scheduler should name as the reason.
            await self._wait(lambda: self.released or self._is_closed)
        if not self.released and await self._report({"type": "exited"} | result):
            await self._wait(lambda: self.released or self._is_closed)

    async def _report(self, event: dict[str, Any]) -> bool:
        """Sends `started` or `exited`, and returns whether Kafka took it.

        A tenant may have no right to write to the nodes' topic.
        """
        try:
            await self._channel.send({"allocation": self.placed.allocation} | event)
        except Unavailable:
            return False
        return True

    async def _release(self) -> None:
        """Confirms that the work has stopped, and closes the request.

        A `release` would also close a later request with this id, unless that is a lock. So it is
        sent only while the id is known to be this lease's, or if there is no other way to confirm.
        """
        if not self._is_answered and self._is_id_made_up:
            await self._channel.send(self._as_owner("release"))
            return
        await self._wait(lambda: self._is_answered)
        if self.released and self.released.reason in _CLOSING:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wait(lambda: self._is_closed), 1)
        if not self._is_closed and self._seconds_until(_GONE_AFTER) <= 0:
            self._is_closed = not await self._is_still_open() or self._is_closed
        if not (self._is_closed and await self._confirm_by_allocation()):
            await self._channel.send(self._as_owner("release"))
            await self._wait(lambda: self._is_closed)
        self.is_given_back = True

    async def _confirm_by_allocation(self) -> bool:
        """Sends an `exited` for each unconfirmed allocation. Returns whether Kafka took all."""
        for allocation in sorted(self._unconfirmed):
            if not await self._report({"type": "exited", "allocation": allocation, "ok": False}):
                return False
        return True

    def _why_late(self, seconds: float | None) -> str:
        if isinstance(last := self._latest_wait, Pending):
            return f"{quote(self.id)} was not placed in {seconds:g} s: {last.message}"
        if last:
            return f"{quote(self.id)} was not placed in {seconds:g} s: it starts at {last.start_at}"
        return no_scheduler(seconds)


@asynccontextmanager
async def _interrupted_by_loss(lease: Lease) -> AsyncIterator[None]:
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


def request_for(id: str | None, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The `allocate` of a lease. Its token is new, so that it is a new run of its id."""
    fixed = {"count": 1, "retries": 0, "create_only": True, "holder": "client", "force": False}
    cures = {
        "count": "a lease is one instance; ask for more of a resource, or submit a request",
        "retries": "a lease runs once; leave it out, and borrow again after a failure",
        "create_only": "a lease never takes over an open id; leave it out",
        "force": "a lease never takes over an open id; leave it out, or release that id first",
        "holder": "a lease runs the work itself; leave it out, or submit a request",
    }
    given = {name: value for name, value in fields.items() if value is not None}
    for name, value in fixed.items():
        if given.get(name, value) != value:
            raise InvalidEvent(name, cures[name])
    if "token" in given:
        raise InvalidEvent("token", "each lease makes a new one; leave it out")
    token = TOKEN_MARK + new_token()
    name = token if id is None else id
    return {"type": "allocate", "id": name, "ttl": DEFAULT_TTL, "token": token} | given | fixed


def _cause(event: Evicting | Released) -> str:
    return f"{event.reason} by {event.by}" if event.by else event.reason
