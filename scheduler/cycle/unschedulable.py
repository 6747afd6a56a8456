"""The waiters that sleep, found by what they lack and what they watch."""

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

_OFFERED_ALONE = 8  # Nodes that gain at once. More make one offer together.
_LOOK_AHEAD = 32


class Offer(Generic[T]):
    """New room, which goes to one sleeper after another, in order, for as long as any is left."""

    def __init__(
        self, cell: Cell, source: Source, listed: WaitList[T], nodes: Sequence[Node]
    ) -> None:
        self._cell, self._source, self._list, self._nodes = cell, source, listed, nodes
        self._added, self._preempts_below = listed.added, listed.highest_preempts_below()
        slots = listed.served_by(nodes)
        if nodes and listed.has_gangs(slots):
            slots = listed.count_towards_gangs(slots, self._supply(), len(nodes))
        self._slots: Ints = slots

    def take(self) -> tuple[T, FairPosition] | None:
        """The next sleeper whose lack the room still meets."""
        if not len(slots := self._slots):
            return None
        now, listed = self._supply(), self._list
        if self._cell.fair_quotas:
            met = listed.met_by(slots, now, self._added)
            first = listed.fairest(met)
            self._slots, met = met[met != first], met[met == first]
        elif len(met := listed.met_by(slots[:_LOOK_AHEAD], now, self._added)):
            self._slots = slots[slots[:_LOOK_AHEAD].tolist().index(met[0]) + 1 :]
        else:
            met = listed.met_by(slots[_LOOK_AHEAD:], now, self._added)
            self._slots = met[1:]
        if not (len(met) and (entry := listed.entries[met[0]])):
            return None
        waiter, condition, position = entry
        its_share = share_in_queue(self._cell, condition.account)
        return waiter, as_fair(position, condition.is_entitled, its_share)

    def takers(self) -> list[T]:
        """All that it could still go to."""
        met = self._list.met_by(self._slots, self._supply(), self._added)
        return [entry[0] for slot in met.tolist() if (entry := self._list.entries[slot])]

    def _supply(self) -> Supply:
        found = supply(self._cell, self._source, self._nodes, self._preempts_below)
        return found._replace(kept=kept_of(self._cell, self._source, self._nodes))


class UnschedulableQueue(Generic[T]):
    def __init__(self, cell: Cell) -> None:
        self.all: dict[T, tuple[Wait, list[int]]] = {}  # Each with the slots of its lacks.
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
        """Returns whether it slept."""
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
        """Those whose limit a subject's value has just fallen to, from the second of the pair."""
        found = []
        for subject in filter(self.watchers.__contains__, fired):
            now, before = fired[subject]
            found += [
                each for each, limit in self.watchers[subject].items() if now <= limit < before
            ]
        for source, listed in self.lists.items() if LENT in fired else ():
            found += listed.kept_by_guarantees() if source.kind in ("nodes", "pool") else ()
        return found

    def reopen(self, nodes: Sequence[Node]) -> None:
        """Has every lack of a node judge these again, since they were redefined."""
        nodes = [node for node in nodes if self._cell.nodes.get(node.id) is node]
        for source, listed in self.lists.items():
            if nodes and listed and source.kind in ("nodes", "instance"):
                listed.reopen(nodes)

    def offers(self, source: Source, nodes: Sequence[Node]) -> Iterator[Offer[T]]:
        if listed := self.lists.get(source):
            is_few = 0 < len(nodes) <= _OFFERED_ALONE
            for part in [[node] for node in nodes] if is_few else [nodes]:
                found = supply(self._cell, source, part, listed.highest_preempts_below())
                if listed.may_be_met_by(found):
                    yield Offer(self._cell, source, listed, part)
