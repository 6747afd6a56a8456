"""Making what runs match what is assigned, and confirming that released work has stopped."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from allot.agent import deadlines
from allot.agent.driver import Driver, Work
from allot.agent.run import RESIZED, Run
from allot.agent.start_log import StartLog
from allot.common.tasks import cancel, race
from scheduler.events.outbound import Evicting, Grant, Placed, Released

Task = asyncio.Task[None]


class Supervisor:
    def __init__(
        self,
        driver: Driver,
        starts: StartLog,
        send: Callable[[dict[str, Any]], None],
        blocking_cleanups: Callable[[Placed], list[Task]] = lambda _: [],
    ) -> None:
        self._driver, self._starts, self._send = driver, starts, send
        self._blocking_cleanups = blocking_cleanups
        self._wanted: dict[str, Run] = {}
        self._tasks: dict[Run, Task] = {}
        self._to_confirm: set[str] = set()  # The scheduler keeps their grants until they stop.

    async def recover(self) -> list[Placed]:
        """Adopts the work of an earlier agent, and returns its allocations."""
        found = await self._driver.recover()
        for placed, work in found:
            if placed.allocation not in self._starts:
                await self._starts.add(placed.allocation)
            self._begin(placed, work)
        return [placed for placed, _ in found]

    def place(self, placed: Placed) -> None:
        if placed.allocation in self._wanted:
            self._update(placed)
        else:
            self._begin(placed, None)

    def update_times(self, placed: Placed) -> None:
        """Moves a known allocation's time limit or deadline."""
        if run := self._wanted.get(placed.allocation):
            run.set_times(deadlines.with_times_of(run.placed, placed))

    def evict(self, event: Evicting) -> None:
        if run := self._wanted.get(event.allocation):
            run.set_times(deadlines.with_deadline(run.placed, event.deadline))

    def release(self, event: Released) -> None:
        if run := self._wanted.pop(event.allocation, None):
            run.release(event.time)
        self._starts.discard(event.allocation)

    def confirm(self, allocation: str) -> None:
        """Sends a released allocation's `exited` as soon as none of its work is left."""
        if self.stopping(allocation):
            self._to_confirm.add(allocation)
        else:
            self._send({"type": "exited", "allocation": allocation, "ok": False})

    def stopping(self, allocation: str) -> list[Task]:
        """Returns the tasks that end once none of a released allocation's work is left."""
        return [task for run, task in self._tasks.items() if run.placed.allocation == allocation]

    def assign(self, everything: list[Placed], stopping: Iterable[str] = ()) -> None:
        """Runs exactly the allocations in `everything`, and confirms those in `stopping`."""
        listed = {each.allocation for each in everything}
        for allocation in self._wanted.keys() - listed:
            self._wanted.pop(allocation).release()
        self._starts.keep_only(listed)
        for allocation in stopping:
            self.confirm(allocation)
        # Known work comes first, since new work must wait for any that a resize stops.
        for placed in sorted(everything, key=lambda each: each.allocation not in self._wanted):
            self.place(placed)
        for run in self._wanted.values():
            run.send_report()

    def abandon(self) -> None:
        """Stops all work, and reports nothing more about it."""
        self._to_confirm.clear()
        while self._wanted:
            self._wanted.popitem()[1].release()

    async def close(self, stop_work: bool) -> None:
        if stop_work:
            for run in self._wanted.values():
                run.shut_down()
            self._to_confirm |= {run.placed.allocation for run in self._tasks if not run.is_wanted}
            await asyncio.gather(*self._tasks.values())
        await cancel(*self._tasks.values())
        self._tasks.clear()

    def _update(self, placed: Placed) -> None:
        """Gives a run its new grants, or ends it if its work cannot take them."""
        self.update_times(placed)
        run = self._wanted[placed.allocation]
        placed = deadlines.with_deadline(placed, run.placed.deadline)
        if run.has_exited or run.is_stopping:
            return
        is_resized = run.has_begun and _grants_without_labels(run.placed) != _grants_without_labels(
            placed
        )
        if not is_resized or (
            _items_and_shares(run.placed) == _items_and_shares(placed) and run.resize(placed)
        ):
            run.placed = placed
        else:
            run.abort(RESIZED)

    def _begin(self, placed: Placed, work: Work | None) -> None:
        run = self._wanted[placed.allocation] = Run(placed, work, self._send)
        before: list[Task] = []
        if work is None:
            before += [task for other, task in self._tasks.items() if self._blocks(other, placed)]
            before += self._blocking_cleanups(placed)
        self._tasks[run] = asyncio.create_task(self._supervise(run, before))

    def _blocks(self, other: Run, placed: Placed) -> bool:
        """Whether work that is stopping may still use something that `placed` was granted.

        That can happen only if the scheduler has forgotten the work, or has resized it.
        """
        if not other.is_stopping:
            return False
        if other.placed.allocation == placed.allocation:
            return True
        is_known_to_scheduler = other.placed.allocation in self._to_confirm
        pairs = ((other.placed.grants, placed.grants), (other.placed.pools, placed.pools))
        return any(_overlap(a, b, only_whole_items=is_known_to_scheduler) for a, b in pairs)

    async def _supervise(self, run: Run, before: list[Task]) -> None:
        if before:
            await race(asyncio.wait(before), run.until_stopping())
        await run.supervise(self._driver, self._starts)
        del self._tasks[run]
        if (allocation := run.placed.allocation) in self._to_confirm:
            self._to_confirm.remove(allocation)
            self.confirm(allocation)


def _grants_without_labels(placed: Placed) -> list[dict[str, Grant]]:
    return [
        {name: replace(grant, labels=None) for name, grant in grants.items()}
        for grants in (placed.grants, placed.pools)
    ]


def _items_and_shares(placed: Placed) -> list[dict[str, object]]:
    return [
        {name: (set(grant.items), grant.share) for name, grant in grants.items() if grant.items}
        for grants in (placed.grants, placed.pools)
    ]


def _overlap(a: Mapping[str, Grant], b: Mapping[str, Grant], only_whole_items: bool) -> bool:
    """Whether two sets of grants may share something. Two amounts of one resource always may."""
    for name in a.keys() & b.keys():
        has_same_item = bool(set(a[name].items) & set(b[name].items))
        if only_whole_items:
            if has_same_item and None in (a[name].share, b[name].share):
                return True
        elif has_same_item or (not a[name].items and a[name].kind != "ratio"):
            return True
    return False
