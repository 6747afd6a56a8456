"""The client and the printing that the demo's sections share. Every event shown is real."""

import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from allot.cli import formatting, output, quota_report, why_report
from allot.client.client import Client
from allot.common.settings import Settings
from allot.views.tenants import Tenants
from allot.views.why import why
from scheduler.events.outbound import OutboundEvent
from scheduler.model.cell import Cell
from scheduler.store.restore import restore_to_read


class DemoSession:
    def __init__(
        self, folder: Path, settings: Settings, client: Client, events: AsyncIterator[OutboundEvent]
    ) -> None:
        self.folder, self.settings, self.client = folder, settings, client
        self._events = events

    def heading(self, title: str) -> None:
        output.say("", f"== {title}")

    def say(self, text: str) -> None:
        output.say(text)

    async def show_until(self, kind: type, request: str) -> Any:
        """Prints published events up to the request's next of this kind, and returns that one."""
        return await self.show_until_true(
            lambda event: isinstance(event, kind) and getattr(event, "request", None) == request
        )

    async def show_until_true(self, is_last: Callable[[OutboundEvent], bool]) -> Any:
        while True:
            event = await anext(self._events)
            output.say(f"    {formatting.event(event)}")
            if is_last(event):
                return event

    async def show_forecast(self, name: str) -> None:
        """Prints what `allot why` says of a waiting request's start."""
        cell = await self._stored()
        if waiting := why(cell, cell.requests[name], time.time()).waiting:
            output.say(*[f"    {line}" for line in why_report.forecast(name, waiting)])

    async def show_quotas(self, *names: str) -> None:
        """Prints what `allot quotas` says of these tenants."""
        tenants = Tenants(await self._stored(), time.time())
        lines = quota_report.quotas([tenants.view(name) for name in names])
        output.say(*[f"    {line}".rstrip() for line in lines])

    async def allocate(self, name: str, kind: type, **fields: Any) -> Any:
        await self.client.send({"type": "allocate", "id": name, **fields})
        return await self.show_until(kind, name)

    async def _stored(self) -> Cell:
        store = self.settings.store()
        try:
            return restore_to_read(await store.snapshot(outbox=False))[0]
        finally:
            await store.close()
