"""Following a drain until its node is empty."""

import asyncio
import time
from collections.abc import AsyncIterable
from typing import Any

import msgspec

from allot.cli import stored_stopping
from allot.cli.drain_reporter import LOOK_EVERY, DrainReporter
from allot.client.client import Client
from allot.common.tasks import race
from allot.common.transport import CellStore
from scheduler.events.durations import parse_time
from scheduler.events.outbound import Assigned, Evicting, OutboundEvent, Placed, Released
from scheduler.specs.nodes import CordonState
from scheduler.store.errors import StoreAway


class DrainProgress:
    """Drains a node, and prints what moves until the node is empty."""

    def __init__(
        self,
        client: Client,
        store: CellStore,
        drain: dict[str, Any],
        as_json: bool = False,
        prefix: str = "",
    ) -> None:
        self._reporter = DrainReporter(drain, as_json, prefix)
        self._client, self._store, self._drain, self._node = client, store, drain, drain["id"]
        self._running: set[str] = set()
        self._gone: set[str] = set()
        self._has_moved = False

    async def run(self) -> None:
        """Sends the drain, and returns once its work has stopped. Exits 1 if it ends first."""
        client, node = self._client, self._node
        async with client.follow() as events:
            there = await client.sync(node, timeout=10)
            self._running = {each.allocation for each in there}
            await self._reporter.send(client)
            self._reporter.begin([each.request for each in there])
            await race(self._show_moves(events), self._report_remaining())
        stopping = await stored_stopping.on_node(self._store, node)
        await self._reporter.await_stopped(self._store, stopping, self._is_in_force)
        self._reporter.status("empty", f"{node} is empty", [])

    async def _show_moves(self, events: AsyncIterable[OutboundEvent]) -> None:
        """Prints each move, and returns when an `assigned` shows that the node runs nothing."""
        running, gone = self._running, self._gone
        async for event in events:
            is_here = getattr(event, "node", None) == self._node
            has_begun = parse_time(event.time, "time") >= self._reporter.start
            if isinstance(event, Assigned):
                if is_here and has_begun and not (event.allocations or event.page):
                    return
                continue
            if isinstance(event, Placed) and is_here:
                running.add(event.allocation)
            elif isinstance(event, Released) and is_here:
                running.discard(event.allocation)
                if has_begun:
                    gone.add(event.allocation)
                self._has_moved = True
            is_leaving = is_here and isinstance(event, Released | Evicting)
            if has_begun and (is_leaving or (isinstance(event, Placed) and event.replaces in gone)):
                self._reporter.event(event, f"[{len(gone)}/{len(gone) + len(running)}] ")

    async def _report_remaining(self) -> None:
        """Prints what is left whenever that changes.

        It never returns. Its `sync` of an empty node makes `_show_moves` return instead.
        """
        left: list[Placed] = []
        while True:
            is_in_force, has_begun = await self._is_in_force(), time.time() >= self._reporter.start
            if has_begun and (self._has_moved or not (left and is_in_force)):
                self._has_moved = False
                left = await self._client.sync(self._node, timeout=None)
            if not is_in_force and (left or not has_begun):
                self._reporter.give_up()
            instances = [f"{each.request}/{each.index}" for each in left]
            await self._reporter.say_what_is_left(self._store, instances)
            await asyncio.sleep(LOOK_EVERY)

    async def _is_in_force(self) -> bool:
        """Whether the node drains, or this drain is still to come."""
        try:
            # In this order, a drain that begins between the two reads is not missed.
            planned = await self._store.field("planned", self._node) or b"[]"
            begun = await self._store.field("admissions", self._node)
        except StoreAway:
            return True
        found = msgspec.json.decode(planned, type=list[CordonState])
        found = [each for each in found if each.start_at == self._reporter.start]
        found += [msgspec.json.decode(begun, type=CordonState)] if begun else []
        return any(each.mode == "draining" for each in found)
