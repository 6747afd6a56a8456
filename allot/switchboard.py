"""One subscription to the placements topic, shared by all of a client's calls."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from allot.settings import Settings
from allot.tasks import cancel
from consumers.subscriber import subscribe
from scheduler.events.outbound import Assigned, OutboundEvent

Line = asyncio.Queue[OutboundEvent | Exception]
Subject = tuple[str, str | None]  # ("request", id) or ("node", id)


class Switchboard:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lines: dict[Subject, list[Line]] = {}
        self._task: asyncio.Task[None] | None = None
        self._subscribed = asyncio.Event()

    @asynccontextmanager
    async def listening(self, subject: Subject) -> AsyncIterator[Line]:
        """The line gets the subject's events from now on, or the error that ended them."""
        line: Line = asyncio.Queue()
        self._lines.setdefault(subject, []).append(line)
        try:
            if self._task is None or self._task.done():
                self._subscribed = asyncio.Event()
                self._task = asyncio.create_task(self._route(self._subscribed.set))
            await self._subscribed.wait()
            if self._task.done():
                await receive(line)
            yield line
        finally:
            self._lines[subject].remove(line)
            if not self._lines[subject]:
                del self._lines[subject]

    async def close(self) -> None:
        if self._task is not None:
            await cancel(self._task)

    async def _route(self, on_subscribed: Callable[[], None]) -> None:
        try:
            async with subscribe(self._settings.broker, self._settings.topics) as events:
                on_subscribed()
                async for event in events:
                    is_for_node = isinstance(event, Assigned)
                    name = event.node if isinstance(event, Assigned) else event.request
                    for line in self._lines.get(("node" if is_for_node else "request", name), ()):
                        line.put_nowait(event)
        except Exception as error:
            for lines in self._lines.values():
                for line in lines:
                    line.put_nowait(error)
        finally:
            on_subscribed()


async def receive(line: Line) -> OutboundEvent:
    if isinstance(received := await line.get(), Exception):
        raise received
    return received
