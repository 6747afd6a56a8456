"""Following the drain of one item until nobody holds it."""

import asyncio
import time
from collections.abc import AsyncIterable
from contextlib import suppress
from typing import Any

import msgspec
import typer

from allot.cli import stored_stopping
from allot.cli.common import Exit, note
from allot.cli.cordon_targets import ledger_of
from allot.cli.drain_reporter import LOOK_EVERY, DrainReporter
from allot.client.apply_result import last_committed
from allot.client.client import Client
from allot.common.tasks import race
from allot.common.transport import CellStore
from scheduler.events.durations import parse_time
from scheduler.events.outbound import Evicting, OutboundEvent, Placed, Released
from scheduler.model.item_status import ItemStatus
from scheduler.specs.nodes import ItemKey
from scheduler.store.documents import text
from scheduler.store.errors import StoreAway
from scheduler.store.keys import holder_field

_CATCH_UP_SECONDS = 5  # For the last moves to come through Kafka.


class ItemDrainProgress:
    """Drains an item, and follows its holders in Redis, since no `sync` covers a pool."""

    def __init__(
        self,
        client: Client,
        store: CellStore,
        drain: dict[str, Any],
        key: ItemKey,
        as_json: bool = False,
    ) -> None:
        self._reporter = DrainReporter(drain, as_json)
        self._client, self._store, self._drain, self._key = client, store, drain, key
        self._holding: set[str] = set()  # Instances, as in "train/0".
        self._gone: set[str] = set()  # Allocations.
        self._seen = (0, 0)  # The epoch and seq of the last event that was read.

    async def run(self) -> None:
        """Sends the drain, and returns once the item is idle. Exits 1 if the drain ends first."""
        async with self._client.follow() as events:
            self._seen = await last_committed(self._store)
            self._holding, _ = await self._holders()
            if not await self._reporter.send(self._client):
                note("no scheduler is running; the drain waits in Kafka until allot serve starts")
                raise typer.Exit(Exit.FAILED)
            self._reporter.begin(_requests(self._holding))
            await race(self._show_moves(events), self._await_idle())
        self._reporter.status("empty", f"{self._reporter.name} has no holder", [])

    async def _show_moves(self, events: AsyncIterable[OutboundEvent]) -> None:
        holding, gone = self._holding, self._gone
        async for event in events:
            self._seen = max(self._seen, (event.epoch, event.seq))
            if not isinstance(event, Placed | Released | Evicting):
                continue
            instance = f"{event.request}/{event.index}"
            has_begun = parse_time(event.time, "time") >= self._reporter.start
            if isinstance(event, Placed):
                is_shown = event.replaces in gone
                if self._holds(event):
                    holding.add(instance)
                else:
                    holding.discard(instance)
            else:
                is_shown = instance in holding
                if is_shown and isinstance(event, Released):
                    holding.discard(instance)
                    if has_begun:
                        gone.add(event.allocation)
            if has_begun and is_shown:
                self._reporter.event(event, f"[{len(gone)}/{len(gone) + len(holding)}] ")

    async def _await_idle(self) -> None:
        """Returns once the item has no holder. Meanwhile it prints what is left."""
        while True:
            with suppress(StoreAway):
                has_begun = time.time() >= self._reporter.start
                is_in_force = await self._is_in_force()
                left, stopping = await self._holders()
                await self._catch_up()
                if has_begun and not left:
                    await self._reporter.await_stopped(self._store, stopping, self._is_in_force)
                    await self._catch_up()
                    return
                if not is_in_force:
                    self._reporter.give_up()
                if has_begun:
                    await self._reporter.say_what_is_left(self._store, left & self._holding)
            await asyncio.sleep(LOOK_EVERY)

    async def _catch_up(self) -> None:
        """Waits briefly until `_show_moves` has read every event that Redis has committed."""
        latest, deadline = await last_committed(self._store), time.monotonic() + _CATCH_UP_SECONDS
        while latest[1] and self._seen < latest and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    def _holds(self, placed: Placed) -> bool:
        node, resource, item = self._key
        grant = (placed.grants if node else placed.pools).get(resource)
        return node in ("", placed.node) and grant is not None and item in grant.items

    async def _holders(self) -> tuple[set[str], set[str]]:
        """The instances that run on the item, and the allocations that are stopping on it."""
        key = self._key
        stored = await self._store.field(ledger_of(key), holder_field(key.resource, key.item))
        fields = {line.rpartition("=")[0] for line in (stored or b"").decode().split("\n") if line}
        stopping = set(filter(None, map(stored_stopping.allocation_of, fields)))
        return fields - set(map(stored_stopping.field_of, stopping)), stopping

    async def _is_in_force(self) -> bool:
        """Whether the item drains, or this drain is still to come."""
        stored = await self._store.field("item_cordons", text(self._key)) or b"{}"
        status = msgspec.json.decode(stored, type=ItemStatus)
        found = [each for each in status.planned if each.start_at == self._reporter.start]
        return any(each and each.mode == "draining" for each in [status.cordon, *found])


def _requests(instances: set[str]) -> list[str]:
    return [each.rpartition("/")[0] for each in instances]
