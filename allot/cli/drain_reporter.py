"""The part of `drain --wait` that nodes and items share: sending, and printing progress."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, NoReturn

import typer

from allot.cli import drain_waits, formatting, output, stored_stopping, times
from allot.cli.common import Exit, note
from allot.client.client import Client
from allot.common.transport import CellStore
from scheduler.events.durations import parse_time
from scheduler.events.outbound import OutboundEvent
from scheduler.store.errors import StoreAway

LOOK_EVERY = 0.25  # No event says that a drain has begun or ended.
_SUBJECT = ("id", "resource", "item", "pool")


class DrainReporter:
    """Prints the progress of one `drain` event, as lines of text or of JSON."""

    def __init__(self, drain: dict[str, Any], as_json: bool, prefix: str = "") -> None:
        self.name = formatting.subject_of_event(drain)
        self.start = parse_time(drain["start_at"], "start_at") if "start_at" in drain else 0.0
        self._drain, self._as_json, self._prefix = drain, as_json, prefix
        self._last_message = ""

    async def send(self, client: Client) -> bool:
        """Sends the drain, and returns whether a scheduler has read it. Exits 4 if rejected."""
        applied = await client.apply([self._drain])
        if applied.rejected:
            self.event(applied.rejected[0])
            raise typer.Exit(Exit.REJECTED)
        return applied.is_served

    def begin(self, requests: Collection[str]) -> None:
        """Says when the drain starts, or else how many allocations have to leave."""
        if self.start > time.time():
            start = times.show(self._drain["start_at"])
            self.status("planned", f"{self.name} drains from {start}; waiting until then")
        else:
            verb = "finish" if self._drain.get("let_finish") else "move or finish"
            self.status("draining", f"draining {self.name}: {len(requests):,} to {verb}", requests)

    async def say_what_is_left(self, store: CellStore, instances: Collection[str]) -> None:
        """Prints what instances such as "train/0" wait for, unless that has not changed."""
        let_finish = bool(self._drain.get("let_finish"))
        waiting = await drain_waits.describe(store, instances, let_finish=let_finish)
        if waiting and waiting != self._last_message:
            self._last_message = waiting
            self.status("waiting", waiting, [each.rpartition("/")[0] for each in instances])

    async def await_stopped(
        self,
        store: CellStore,
        allocations: Iterable[str],
        is_in_force: Callable[[], Awaitable[bool]],
    ) -> None:
        """Returns once these allocations are confirmed. Exits 1 if the drain ends first."""
        left, said = sorted(allocations), ""
        while True:
            with suppress(StoreAway):
                is_draining, found = await is_in_force(), await stored_stopping.read(store, left)
                if not found:
                    return
                if not is_draining:
                    self.give_up()
                left = [each.allocation for each in found]
                names = output.listing([each.describe() for each in found], 5)
                if said != (text := f"waiting for released work to stop: {names}"):
                    self.status("stopping", said := text, [each.request for each in found])
            await asyncio.sleep(LOOK_EVERY)

    def give_up(self) -> NoReturn:
        note(f"the drain of {self.name} is over or cancelled, and did not empty it")
        raise typer.Exit(Exit.FAILED)

    def status(self, status: str, text: str, left: Iterable[str] | None = None) -> None:
        """Prints a status. `left` has the request of each allocation that is still there."""
        if not self._as_json:
            output.say(self._prefix + text)
            return
        view = {name: self._drain[name] for name in _SUBJECT if name in self._drain}
        names = None if left is None else list(left)
        view |= {} if names is None else {"left": len(names), "requests": sorted(set(names))}
        output.say_json({"type": "drain", "status": status, "message": text} | view, compact=True)

    def event(self, event: OutboundEvent, prefix: str = "") -> None:
        if self._as_json:
            output.say_json(event, compact=True)
        else:
            output.say(self._prefix + prefix + formatting.event(event))
