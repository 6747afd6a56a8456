"""The sleeping waiters, indexed by their retry conditions and by the subjects that they watch."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from scheduler.cycle.supply import Supply, kept_of, supply
from scheduler.cycle.wait_list import WaitList
from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Ints
from scheduler.policy.order import FairPosition, Position, as_fair
from scheduler.policy.shares import share_in_queue
from scheduler.search.retry_conditions import LENT, Source, Wait

T = TypeVar("T", bound=Hashable)

_OFFERED_ALONE = 8  # Up to this many nodes get an offer each. More nodes share one offer.
_LOOK_AHEAD = 32  # Slots that an offer checks first, before it checks all the rest.


class Offer(Generic[T]):
    """New room, which is offered to one sleeping waiter after another while any of it is left."""

    def __init__(
        self, cell: Cell, source: Source, wait_list: WaitList[T], nodes: Sequence[Node]
    ) -> None:
        self._cell, self._source, self._list, self._nodes = cell, source, wait_list, nodes
        self._added, self._preempts_below = wait_list.added, wait_list.highest_preempts_below()
        slots = wait_list.served_by(nodes)
        if nodes and wait_list.has_gangs(slots):
            slots = wait_list.count_towards_gangs(slots, self._supply(), len(nodes))
        self._slots: Ints = slots

    def take(self) -> tuple[T, FairPosition] | None:
        """The next sleeping waiter whose retry condition the room still meets, with its place."""
        if not len(slots := self._slots):
            return None
        present, wait_list = self._supply(), self._list
        if self._cell.fair_quotas:
            met = wait_list.met_by(slots, present, self._added)
            first = wait_list.fairest(met)
            self._slots, met = met[met != first], met[met == first]
        elif len(met := wait_list.met_by(slots[:_LOOK_AHEAD], present, self._added)):
            self._slots = slots[slots[:_LOOK_AHEAD].tolist().index(met[0]) + 1 :]
        else:
            met = wait_list.met_by(slots[_LOOK_AHEAD:], present, self._added)
            self._slots = met[1:]
        if not (len(met) and (entry := wait_list.entries[met[0]])):
            return None
        waiter, condition, position = entry
        account_share = share_in_queue(self._cell, condition.account)
        return waiter, as_fair(position, condition.is_entitled, account_share)

    def takers(self) -> list[T]:
        """All the waiters whose retry conditions the room still meets."""
        met = self._list.met_by(self._slots, self._supply(), self._added)
        return [entry[0] for slot in met.tolist() if (entry := self._list.entries[slot])]

    def _supply(self) -> Supply:
        found = supply(self._cell, self._source, self._nodes, self._preempts_below)
        return found._replace(kept=kept_of(self._cell, self._source, self._nodes))


class UnschedulableQueue(Generic[T]):
    def __init__(self, cell: Cell) -> None:
        self.all: dict[T, tuple[Wait, list[int]]] = {}  # Each with its conditions' slots.
        self.lists: dict[Source, WaitList[T]] = {}
        self.watchers: dict[Hashable, dict[T, float]] = {}
        self._cell = cell

    def add(self, waiter: T, wait: Wait, position: Position) -> None:
        slots = []
        for condition in wait.conditions:
            if condition.source not in self.lists:
                self.lists[condition.source] = WaitList(self._cell)
            slots.append(self.lists[condition.source].add(waiter, condition, position))
        for subject, limit in wait.watches.items():
            self.watchers.setdefault(subject, {})[waiter] = limit
        self.all[waiter] = wait, slots

    def remove(self, waiter: T) -> bool:
        """Removes a waiter. Returns whether it was asleep."""
        if (found := self.all.pop(waiter, None)) is None:
            return False
        for condition, slot in zip(found[0].conditions, found[1], strict=True):
            self.lists[condition.source].remove(slot)
            if not self.lists[condition.source] and condition.source.name:
                del self.lists[condition.source]
        for subject in found[0].watches:
            del self.watchers[subject][waiter]
            if not self.watchers[subject]:
                del self.watchers[subject]
        return True

    def watching(self, fired: Mapping[Hashable, tuple[float, float]]) -> list[T]:
        """The waiters to wake for these fired subjects, each with its new and its old value.

        A watch wakes its waiter when the value falls from above the watch's limit to that limit or
        below.
        """
        found = []
        for subject in filter(self.watchers.__contains__, fired):
            now, before = fired[subject]
            found += [
                each for each, limit in self.watchers[subject].items() if now <= limit < before
            ]
        for source, wait_list in self.lists.items() if LENT in fired else ():
            found += wait_list.kept_by_guarantees() if source.kind in ("nodes", "pool") else ()
        return found

    def reopen(self, nodes: Sequence[Node]) -> None:
        """Checks again which retry conditions these nodes could meet, as they were redefined."""
        nodes = [node for node in nodes if self._cell.nodes.get(node.id) is node]
        for source, wait_list in self.lists.items():
            if nodes and wait_list and source.kind in ("nodes", "instance"):
                wait_list.reopen(nodes)

    def offers(self, source: Source, nodes: Sequence[Node]) -> Iterator[Offer[T]]:
        if wait_list := self.lists.get(source):
            is_few = 0 < len(nodes) <= _OFFERED_ALONE
            for part in [[node] for node in nodes] if is_few else [nodes]:
                found = supply(self._cell, source, part, wait_list.highest_preempts_below())
                if wait_list.may_be_met_by(found):
                    yield Offer(self._cell, source, wait_list, part)
