"""The client for ordinary code, with the calls of `Client`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from threading import Event, Thread, current_thread
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from allot.client.background import Background
from allot.client.client import Client
from allot.client.fields import Duration, LeaseFields, Timeout, in_seconds
from allot.client.following import EventStream
from allot.client.interrupts import Interruptible
from allot.client.keepalive import OnEvent
from allot.client.lease import Lease
from allot.client.resolver import Resolver
from allot.common.errors import LeaseInterrupt, LeaseLost
from scheduler.events.outbound import Evicting, Grant, OutboundEvent, Pending, Placed, Resolved

P = ParamSpec("P")
T = TypeVar("T")
_BLOCKS_STOP_WITHIN = 5.0  # Seconds, when the client is closed.


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["SyncClient", P], T]:
    @wraps(method)
    def call(self: "SyncClient", /, *arguments: P.args, **named: P.kwargs) -> T:
        return self._background.call(method(self._client, *arguments, **named))

    return call


class SyncClient:
    """`Client` without `await`, which runs every call of `Client` in a thread of its own.

        with allot.SyncClient() as client, client.lease(resources={"phone": 1}) as lease:
            subprocess.run(["./soak-test", lease.grants["phone"].items[0]], check=True)

    Threads may share one client, but a forked process needs its own.
    """

    def __init__(
        self,
        kafka: str | None = None,
        redis: str | None = None,
        cell: str | None = None,
        *,
        tenant_topic: str | None = None,
        user: str | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._client = Client(
            kafka, redis, cell, tenant_topic=tenant_topic, user=user, url=url, token=token
        )
        self._background = Background()
        # For each lease, the thread that runs its block, and an event that is set at its end.
        self._blocks: dict[Lease, tuple[Thread, Event]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the calls under way, and gives back any lease or resolver.

        The blocks of other threads' leases are interrupted first. The grant of a block that does
        not stop within 5 s is left to its ttl.
        """
        others = {
            lease: has_ended
            for lease, (thread, has_ended) in self._blocks.copy().items()
            if thread is not current_thread()
        }
        for lease in others:
            self._background.call(lease.revoke("its client was closed"))
        deadline = time.monotonic() + _BLOCKS_STOP_WITHIN
        for lease, has_ended in others.items():
            if not has_ended.wait(deadline - time.monotonic()):
                lease.abandon()
        self._blocks.clear()
        self._background.close(self._client.close)

    send = _blocking(Client.send)
    apply = _blocking(Client.apply)
    submit = _blocking(Client.submit)
    update = _blocking(Client.update)
    suspend = _blocking(Client.suspend)
    resume = _blocking(Client.resume)
    update_many = _blocking(Client.update_many)
    release_many = _blocking(Client.release_many)
    resolve = _blocking(Client.resolve)
    release = _blocking(Client.release)
    release_checked = _blocking(Client.release_checked)
    renew = _blocking(Client.renew)
    renew_checked = _blocking(Client.renew_checked)
    cordon = _blocking(Client.cordon)
    drain = _blocking(Client.drain)
    uncordon = _blocking(Client.uncordon)
    set_quota = _blocking(Client.set_quota)
    set_pool = _blocking(Client.set_pool)
    started = _blocking(Client.started)
    exited = _blocking(Client.exited)
    confirm = _blocking(Client.confirm)
    cleaned = _blocking(Client.cleaned)
    sync = _blocking(Client.sync)
    uncleaned = _blocking(Client.uncleaned)
    lookup = _blocking(Client.lookup)
    wait = _blocking(Client.wait)
    why = _blocking(Client.why)
    history = _blocking(Client.history)
    usage = _blocking(Client.usage)
    audit = _blocking(Client.audit)
    snapshot = _blocking(Client.snapshot)
    nodes = _blocking(Client.nodes)
    node = _blocking(Client.node)
    requests = _blocking(Client.requests)
    queue = _blocking(Client.queue)
    allocations = _blocking(Client.allocations)
    stopping = _blocking(Client.stopping)
    bookings = _blocking(Client.bookings)
    quotas = _blocking(Client.quotas)
    pools = _blocking(Client.pools)
    services = _blocking(Client.services)
    links = _blocking(Client.links)

    @contextmanager
    def lease(
        self,
        id: str | None = None,
        *,
        timeout: Timeout = None,
        answer_timeout: Timeout = 30,
        on_event: OnEvent | None = None,
        interrupt: bool = True,
        **fields: Unpack[LeaseFields],
    ) -> Iterator["SyncLease"]:
        """As `Client.lease`. A loss raises LeaseInterrupt in the block, and then LeaseLost."""
        borrowing = self._client.lease(
            id,
            timeout=timeout,
            answer_timeout=answer_timeout,
            on_event=on_event,
            interrupt=False,
            **fields,
        )
        has_ended = Event()
        with ExitStack() as stack:
            stack.callback(has_ended.set)
            lease = stack.enter_context(self._background.entered(borrowing))
            self._blocks[lease] = current_thread(), has_ended
            stack.callback(self._blocks.pop, lease, None)
            held = SyncLease(lease, self._background)
            if interrupt:
                block = Interruptible(LeaseInterrupt)
                held.on_loss(block.interrupt)
                stack.enter_context(block)
            yield held

    @contextmanager
    def resolver(
        self,
        service: str,
        *,
        node: str | None = None,
        site: str | None = None,
        id: str | None = None,
        perf: Mapping[str, float] | None = None,
        ttl: Duration | None = None,
        avoid: Sequence[str] | None = None,
        answer_timeout: Timeout = 30,
        on_event: OnEvent | None = None,
    ) -> Iterator["SyncResolver"]:
        """As `Client.resolver`."""
        resolving = self._client.resolver(
            service,
            node=node,
            site=site,
            id=id,
            perf=perf,
            ttl=ttl,
            avoid=avoid,
            answer_timeout=answer_timeout,
            on_event=on_event,
        )
        with self._background.entered(resolving) as resolver:
            yield SyncResolver(resolver, self._background)

    @contextmanager
    def follow(
        self, *, from_start: bool = False, snapshot: bool = False
    ) -> Iterator["SyncEventStream"]:
        """As `Client.follow`, for a plain `for`."""
        following = self._client.follow(from_start=from_start, snapshot=snapshot)
        with self._background.entered(following) as events:
            yield SyncEventStream(events, self._background)


class SyncEventStream:
    def __init__(self, events: EventStream, background: Background) -> None:
        self.snapshot = events.snapshot
        self._events, self._background = events, background
        self._ready: Iterator[OutboundEvent] = iter(())

    @property
    def has_missed(self) -> bool:
        return self._events.has_missed

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> OutboundEvent:
        while (event := next(self._ready, None)) is None:
            self._ready = iter(self._background.call(self._events.batch()))
        return event


class SyncLease:
    """A `Lease` that a thread renews, however long the block's own code takes.

    When the lease is lost, it raises LeaseInterrupt in the block, once. If the block is waiting for
    a process, in `subprocess.run` or in a `Popen`'s `wait` or `communicate`, that process and its
    descendants are killed. The `with` statement then confirms, and raises LeaseLost.

    - The main thread is interrupted at once, also in a sleep, a wait for a lock, or a socket call.
      This uses the signal `SIGRTMIN+7`, or `SIGURG` outside Linux.
    - Another thread is interrupted at once in a wait for a process, and otherwise at its next
      Python instruction, so any other blocking call returns first.
    - An asyncio task is cancelled at its `await`.
    - A long call into C is interrupted when it returns.

    The lease keeps renewing until the block has stopped, so a slow block delays the next holder and
    never shares with it. With `interrupt=False`, the block finds out by `check` or `on_loss`.
    """

    def __init__(self, lease: Lease, background: Background) -> None:
        self.id = lease.id
        self._lease, self._background = lease, background

    @property
    def placed(self) -> Placed:
        return self._lease.placed

    @property
    def node(self) -> str:
        return self._lease.node

    @property
    def grants(self) -> dict[str, Grant]:
        return self._lease.grants

    @property
    def pools(self) -> dict[str, Grant]:
        return self._lease.pools

    @property
    def fence(self) -> int:
        return self._lease.fence

    @property
    def env(self) -> dict[str, str]:
        return self._lease.env

    @property
    def notice(self) -> Evicting | None:
        return self._lease.notice

    @property
    def lost(self) -> LeaseLost | None:
        return self._lease.lost

    @property
    def seconds_left(self) -> float:
        return self._lease.seconds_left

    def check(self) -> None:
        """Raises LeaseLost if the grant has ended, or may have."""
        self._lease.check()

    def on_loss(self, call: Callable[[LeaseLost], object]) -> None:
        """Has the client's thread make this call once the lease is lost. It must not block."""
        self._background.call(self._lease.on_loss(call))

    def set_result(self, code: int, message: str | None = None) -> None:
        self._lease.set_result(code, message)

    def wait_for_notice(self, timeout: Timeout = None) -> Evicting | None:
        """Returns its `evicting` once there is one, or None after `timeout`."""
        return self._background.call(_within(self._lease.wait_for_notice(), timeout))

    def wait_for_loss(self, timeout: Timeout = None) -> LeaseLost | None:
        """Returns its LeaseLost once there is one, or None after `timeout`."""
        return self._background.call(_within(self._lease.wait_for_loss(), timeout))


class SyncResolver:
    """A `Resolver` that a thread keeps up to date, however long the block's own code takes."""

    def __init__(self, resolver: Resolver, background: Background) -> None:
        self.id = resolver.id
        self._resolver, self._background = resolver, background

    @property
    def resolved(self) -> Resolved | None:
        return self._resolver.resolved

    @property
    def pending(self) -> Pending | None:
        return self._resolver.pending

    @property
    def avoided(self) -> tuple[str, ...]:
        return self._resolver.avoided

    def wait(self, timeout: Timeout = None) -> Resolved:
        """Returns the present instance, at once if there is one. NoAnswer after `timeout`."""
        return self._background.call(self._resolver.wait(timeout))

    def avoid(self, broken: Resolved | None = None, *, timeout: Timeout = None) -> Resolved:
        """Reports an instance as broken, by default the present one, and waits for another."""
        return self._background.call(self._resolver.avoid(broken, timeout=timeout))


async def _within(waiting: Awaitable[T], timeout: Timeout) -> T | None:
    try:
        async with asyncio.timeout(in_seconds(timeout)):
            return await waiting
    except TimeoutError:
        return None
