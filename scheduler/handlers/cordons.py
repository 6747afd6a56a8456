"""Cordons and drains, which may begin and end by themselves."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from scheduler.actions.allocations import Allocations
from scheduler.actions.bookings import Bookings
from scheduler.events import limits
from scheduler.events.durations import show_time
from scheduler.events.errors import InvalidEvent
from scheduler.model import edits
from scheduler.model.entities import Allocation
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.queue.queue import Queue
from scheduler.queue.updates import Updates
from scheduler.queue.wakeups import Wakeups
from scheduler.search.retry_conditions import Source
from scheduler.specs.nodes import CordonState, ItemCordon, ItemKey, Subject


@dataclass
class Cordons:
    tx: Transaction
    queue: Queue
    wakeups: Wakeups
    timers: Timers
    allocations: Allocations
    bookings: Bookings
    updates: Updates

    def set(self, cordon: CordonState, item: ItemKey | None = None) -> None:
        """Cordons, drains or uncordons a node or an item, now or later.

        One that begins now replaces those that have begun. A planned one replaces any with the same
        `start_at`.
        `uncordon` ends those that have begun, and if there are none, those that are planned.
        """
        subject: Subject = item or cordon.id
        now, others = self.tx.now, self.tx.cell.closures(subject)
        if cordon.ends <= now:
            raise InvalidEvent("until", f"{show_time(cordon.ends)} has passed; give a later time")
        later = [each for each in others if each.begins > now]
        if cordon.mode == "ready":
            self._apply(subject, later if len(later) < len(others) else [])
            return
        if cordon.begins > now:
            same = [each for each in later if each.begins == cordon.begins]
            if len(later) - len(same) >= limits.PLANNED_CORDONS:
                most = f"{limits.PLANNED_CORDONS} cordons and drains planned"
                problem = f"the {'item' if item else 'node'} has {most}"
                raise InvalidEvent("start_at", f"{problem}; plan this one once another is over")
            serial = same[0].serial if same else self.tx.cell.serial
            kept = [each for each in others if each not in same]
            self._apply(subject, [*kept, replace(cordon, serial=serial)])
            return
        if cordon.start_at is None and (cordon.until is not None or cordon.let_finish):
            cordon = replace(cordon, start_at=now)  # Its deadline is then a moment too.
        self.timers.cancel(Timer.DRAIN_DEADLINE, subject)
        # A drain for a while does not reopen a node that is cordoned for longer.
        is_drain = cordon.mode == "draining"
        longer = [c for c in others if is_drain and c.mode == "cordoned" and c.ends > cordon.ends]
        self._apply(subject, [*dict.fromkeys([*later, *longer]), cordon])

    def set_for_item(self, command: ItemCordon) -> None:
        cordoned, is_more = self.tx.cell.items.cordoned, command.state.mode != "ready"
        if is_more and len(cordoned) >= limits.CORDONED_ITEMS and command.key not in cordoned:
            problem = f"the cell has {len(cordoned):,} cordoned items"
            raise InvalidEvent("item", f"{problem}; uncordon some, or cordon whole nodes")
        self.set(command.state, command.key)

    def close_for_good(self, item: ItemKey, reason: str) -> None:
        """Cordons an item, unless it has a cordon with no end already. A drain goes on."""
        others = self.tx.cell.closures(item)
        if not any(each.until is None and each.begins <= self.tx.now for each in others):
            kept = [c for c in others if c.mode == "draining" or c.begins > self.tx.now]
            self._apply(item, [*kept, CordonState(item.node, "cordoned", None, reason=reason)])

    def forget(self, node: str) -> None:
        """Ends those of a node and its items."""
        self._apply(node, [])
        for key, _ in list(self.tx.cell.items.on(node)):
            self._apply(key, [])

    def time_passed(self, subject: Subject) -> None:
        """Begins and ends what is due, and ends the work whose time is up."""
        self._end_work(subject)
        self._apply(subject, self.tx.cell.closures(subject))

    def deadline_passed(self, subject: Subject) -> None:
        self.allocations.requeue(self.tx.cell.holders(subject), "drained")

    def changed(self, subject: Subject) -> None:
        """Acts on a node or an item that has opened or closed."""
        cell, name = self.tx.cell, subject.node if isinstance(subject, ItemKey) else subject
        if node := cell.nodes.get(name):
            self.wakeups.node_changed(node)
            self.bookings.recheck(node)
        elif isinstance(subject, ItemKey) and not name and cell.resource_of(subject):
            self.wakeups.limit_changed(Source("pool", subject.resource))
            self.bookings.recheck(("pool", subject.resource))

    def _apply(self, subject: Subject, cordons: list[CordonState]) -> None:
        """Puts the strongest of those that have begun into effect."""
        cell, now = self.tx.cell, self.tx.now
        cordons = sorted([each for each in cordons if each.ends > now], key=lambda c: c.begins)
        begun = [each for each in cordons if each.begins <= now]
        strongest = max(begun[::-1], key=lambda c: (c.mode == "draining", c.ends), default=None)
        planned = [each for each in cordons if each is not strongest]
        before = cell.cordon_of(subject)
        if (strongest, planned) != (before, cell.closures(subject)[bool(before) :]):
            edits.set_cordons(self.tx, subject, strongest, planned)
            if bool(before and before.moves_work) != bool(strongest and strongest.moves_work):
                self.tx.reassess(holders := cell.holders(subject))
                for allocation in holders:
                    self.updates.look_again(allocation)
                    self.queue.push(allocation.request)
            self.changed(subject)
        counted = strongest.deadline if strongest and strongest.start_at is None else None
        if counted is None or strongest is not before:
            self.timers.set(Timer.DRAIN_DEADLINE, subject, counted)
        moments = [t for each in cordons for t in (each.begins, each.ends) if now < t < inf]
        for moment, each in self._ends(subject):
            moments.append(moment if each.notice else moment - cell.grace_of(each.request))
        if moments:
            self.timers.at(Timer.CORDON, subject, min(moments))
        else:
            self.timers.cancel(Timer.CORDON, subject)

    def _end_work(self, subject: Subject) -> None:
        cell, heard = self.tx.cell, self.timers.heard_until
        for moment, each in list(self._ends(subject)):
            if cell.allocations.get(each.id) is not each:
                continue
            if moment <= heard:
                self.allocations.requeue([each], "drained")
            elif moment - cell.grace_of(each.request) <= heard:
                self.allocations.end_with_notice([each], "drained", None, moment)

    def _ends(self, subject: Subject) -> Iterator[tuple[float, Allocation]]:
        """Each time at which a drain ends an allocation.

        That is its deadline, and its start for work that came after it was planned.
        """
        for drain in self.tx.cell.closures(subject):
            deadline = self.timers.due_at(Timer.DRAIN_DEADLINE, subject)
            if drain.start_at is not None:
                deadline = inf if drain.deadline is None else drain.start_at + drain.deadline
            for each in self.tx.cell.holders(subject) if drain.mode == "draining" else ():
                is_late = drain.serial is not None and each.serial > drain.serial
                moment = drain.begins if is_late and not each.is_pinned else deadline
                if moment < min(each.leaves_at, drain.ends) and (each.placed_at or 0) < drain.ends:
                    yield moment, each
