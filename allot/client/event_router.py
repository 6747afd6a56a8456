"""One subscription to the published events, shared by all of a client's calls."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from allot.common.settings import Settings
from allot.common.tasks import cancel
from allot.common.transport import Subscription
from scheduler.events.outbound import Assigned, OutboundEvent, Rejected
from scheduler.events.topics import tenant_of

EventQueue = asyncio.Queue[OutboundEvent | Exception]
Subject = tuple[str, str | None]  # ("request", id) or ("node", id)


class EventRouter:
    """Hands each published event to the calls that wait on its request or node."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._queues: dict[Subject, list[EventQueue]] = {}
        self._task: asyncio.Task[None] | None = None
        self._subscribed = asyncio.Event()
        self._subscription: Subscription | None = None

    @property
    def breaks(self) -> int:
        """How often events may have been missed."""
        return self._subscription.breaks if self._subscription else 0

    @property
    def is_hearing(self) -> bool:
        return self._subscription is not None and self._subscription.is_hearing

    @asynccontextmanager
    async def listening(self, *subjects: Subject) -> AsyncIterator[EventQueue]:
        """Yields a queue of the subjects' events from now on, or the error that ended them."""
        queue: EventQueue = asyncio.Queue()
        for subject in subjects:
            self._queues.setdefault(subject, []).append(queue)
        try:
            if self._task is None or self._task.done():
                self._subscribed = asyncio.Event()
                self._task = asyncio.create_task(self._route(self._subscribed.set))
            await self._subscribed.wait()
            if self._task.done():
                await receive(queue)
            yield queue
        finally:
            for subject in subjects:
                self._queues[subject].remove(queue)
                if not self._queues[subject]:
                    del self._queues[subject]

    async def close(self) -> None:
        if self._task is not None:
            await cancel(self._task)

    async def _route(self, on_subscribed: Callable[[], None]) -> None:
        try:
            async with self._settings.subscribe() as subscription:
                self._subscription = subscription
                on_subscribed()
                while True:
                    for event in await subscription.poll():
                        self._deliver(event)
        except Exception as error:
            for queues in self._queues.values():
                for queue in queues:
                    queue.put_nowait(error)
        finally:
            on_subscribed()

    def _deliver(self, event: OutboundEvent) -> None:
        if isinstance(event, Rejected) and self._is_from_another_tenant(event):
            return
        subject = (
            ("node", event.node) if isinstance(event, Assigned) else ("request", event.request)
        )
        for queue in self._queues.get(subject, ()):
            queue.put_nowait(event)

    def _is_from_another_tenant(self, rejected: Rejected) -> bool:
        """Whether the rejected record came from another tenant, who may have copied a token."""
        return tenant_of(rejected.topic) not in (None, self._settings.tenant_topic)


async def receive(queue: EventQueue) -> OutboundEvent:
    if isinstance(received := await queue.get(), Exception):
        raise received
    return received
