"""The end of a cleanup: its node's report, or the lack of one."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from scheduler.actions.evictions import Evictions
from scheduler.events import inbound
from scheduler.events.durations import show_duration
from scheduler.handlers.cordons import Cordons
from scheduler.model import edits
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.specs.nodes import ItemKey


@dataclass
class Cleanups:
    tx: Transaction
    timers: Timers
    cordons: Cordons
    evictions: Evictions

    def cleaned(self, event: inbound.Cleaned) -> None:
        if cleanup := self.tx.cell.items.cleanups.get(event.allocation):
            problem = "failed" + (f": {event.reason}" if event.reason else "")
            self._end(event.allocation, dict(cleanup.items), None if event.ok else problem)

    def timed_out(self, subject: tuple[str, float]) -> None:
        allocation, timeout = subject
        late = [key for key, own in self.tx.cell.items.cleanups[allocation].items if own == timeout]
        self._end(allocation, late, f"was not reported in {show_duration(timeout)}")

    def forget(self, node: str) -> None:
        """Stops waiting for the items of a node that is removed."""
        items = self.tx.cell.items
        for allocation in sorted({name for _, status in items.on(node) for name in status.dirty}):
            own = [key for key, _ in items.cleanups[allocation].items if key.node]
            self._end(allocation, own, None)

    def _end(self, allocation: str, keys: Collection[ItemKey], problem: str | None) -> None:
        """Stops waiting for these items. With a `problem`, they are cordoned."""
        cleanup = self.tx.cell.items.cleanups[allocation]
        for key in keys if problem else ():
            reason = f"the cleanup after {cleanup.placed.request} {problem}"
            self.cordons.close_for_good(key, reason)
        rest = tuple([each for each in cleanup.items if each[0] not in keys])
        edits.set_cleanup(self.tx, allocation, replace(cleanup, items=rest) if rest else None)
        for timeout in {each[1] for each in cleanup.items} - {each[1] for each in rest}:
            self.timers.cancel(Timer.CLEANUP, (allocation, timeout))
        for key in {each[:2]: each for each in keys}.values():
            self.cordons.changed(key)
        self.evictions.left(allocation)
