"""Finds changes that would place a waiter, and verifies each by the rules that a search uses.

An amount to ask for is rounded down, and a limit to raise is never rounded down. Dropping a
resource is not offered. The following cases get only unverified hints, because their outcome
depends on choices that a search makes one by one:

- a gang with `max_skew`, a `match`, a scoped limit, or a need of another request;
- a scoped limit or a guarantee to raise, a pool of items to grow, and a path to measure;
- a further change to a request whose update is under way.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.explain import limits
from scheduler.explain.histogram import NearestMiss
from scheduler.explain.rivals import Rivals
from scheduler.explain.smaller import smaller_claims
from scheduler.model.entities import Allocation, Node, Resolve
from scheduler.model.transaction import Transaction
from scheduler.policy import capacity, pools, quotas, scopes
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, Remedy
from scheduler.policy.pipeline import Pipeline
from scheduler.specs.requests import Requirements

MOST_CHANGES = 4  # In one piece of advice.


class Advice(NamedTuple):
    text: str
    nodes: int  # On how many nodes an instance would then fit.
    instances: int  # How many of the waiting instances it would place.


class _Option(NamedTuple):
    remedies: Sequence[Remedy]
    node: Node | None = None  # The node on which an operator's remedies take effect.
    waived: frozenset[str] = frozenset()  # The filters that those remedies make pass there.
    is_own: bool = True  # Whether it changes only this waiter, so that no other gains by it.


class Adviser:
    """Advises one waiter. Use it inside the trial that `next_demand` opens."""

    def __init__(
        self,
        tx: Transaction,
        pipeline: Pipeline,
        demand: Demand,
        replaced: Sequence[Allocation],
        rivals: Rivals,
        wanted: int,
    ) -> None:
        self._tx, self._cell, self._pipeline = tx, tx.cell, pipeline
        self._demand, self._replaced, self._rivals = demand, replaced, rivals
        self._wanted = max(wanted, demand.instances)

    def for_miss(self, miss: NearestMiss) -> list[Advice]:
        """Advice that makes the miss's node pass. Any that raises no limit comes first."""
        found = miss.needed()
        remedies = list(found.values())
        if len(remedies) > MOST_CHANGES or not all(each.can_be_tried for each in remedies):
            return []
        waived = frozenset([each.name for each, remedy in found.items() if remedy.waives])
        is_own = all(map(self._is_own, remedies))
        return list(self._try(_Option(remedies, miss.node, waived, is_own)))

    def others(self) -> Iterator[Advice]:
        """Advice to raise limits, to ask for less, to shorten `run_for` or to shrink the gang."""
        demand, is_own = self._demand, self._demand.request.service is None
        yield from self._try(_Option(()))
        smaller = limits.smaller_asks(self._cell, demand, self._replaced)
        for remedy in chain(smaller, limits.shorter_runs(self._cell, demand)):
            yield from self._try(_Option([remedy], is_own=is_own))
        if demand.instances > 1:
            for remedy in smaller_claims(self._pipeline, demand):
                yield from self._try(_Option([remedy]))
            yield from self._smaller_gang()

    def _is_own(self, remedy: Remedy) -> bool:
        if remedy.change is None:
            return False
        if isinstance(self._demand.waiter, Resolve):  # A caller can change only its own need.
            wanted = self._demand.requirements
            return remedy.change(wanted).network[-1] != wanted.network[-1]
        return self._demand.request.service is None

    def _smaller_gang(self) -> Iterator[Advice]:
        if not self._replaced and self._demand.instances == self._demand.request.body.spec.count:
            nodes, room = self._room(self._demand, _Option(()))
            if 0 < (count := self._allowed(self._demand, room)) < self._demand.instances:
                yield Advice(f"lower count to {count}", nodes, self._wanted)

    def _try(self, option: _Option) -> Iterator[Advice]:
        """Tries the option as it is, and then with raised limits.

        Limits are raised for all the waiting instances, and also for only the next one or gang.
        """
        if (demand := self._changed(option)) is None:
            return
        remedies, size, alike = option.remedies, self._demand.instances, self._rivals.alike
        texts = [each.text for each in remedies] + limits.more_instances(demand)
        is_alone = not self._rivals.has_others
        # A change to the cell or its limits serves the equal instances that are ahead first.
        ahead = 0 if option.is_own else alike
        found: list[tuple[int, list[str]]] = []
        released = [request for remedy in remedies for request in remedy.releases]
        with self._tx.trial(without={each: None for r in released for each in r.placed()}):
            self._tx.assume_clean([key for remedy in remedies for key in remedy.opens])
            nodes, room = self._room(demand, option)
            placed = self._allowed(demand, min(room, ahead + self._wanted)) - ahead
            if texts and placed >= size and (option.is_own or is_alone):
                found.append((placed, texts))
            for count in dict.fromkeys([min(room - alike, self._wanted), size]):
                is_of_use = max(placed + 1, size) <= count <= room - alike
                if is_of_use and is_alone and not (alike and any(c.change for c in remedies)):
                    raised = limits.raises(self._cell, demand, count + alike, self._replaced)
                    if raised:
                        found.append((count, texts + raised))
        for count, steps in found:
            yield Advice(" and ".join(dict.fromkeys(steps)), nodes, count)

    def _changed(self, option: _Option) -> Demand | None:
        """The demand after the remedies, or None if their effect cannot be verified."""
        demand, wanted = self._demand, self._demand.requirements
        for remedy in option.remedies:
            wanted = remedy.change(wanted) if remedy.change else wanted
        if self._is_unsure(option, wanted):
            return None
        changed = replace(demand, requirements=wanted)
        if wanted.priority != demand.requirements.priority:
            changed.waiter = replace(demand.waiter, priority=wanted.priority)
        return changed

    def _is_unsure(self, option: _Option, wanted: Requirements) -> bool:
        request, waiter = self._demand.request, self._demand.waiter
        is_changed, service = wanted is not self._demand.requirements, request.service
        for each in [other for remedy in option.remedies for other in remedy.releases]:
            if each is request or each.service or any(map(self._cell.to_clean, each.placed())):
                return True
        if option.waived and wanted.has_max_skew:
            return True  # The node may add a value of the label, which changes the skew.
        if service is None:  # A second change would restart an update that is under way.
            return is_changed and bool(self._replaced or request.unsettled) and not request.is_gang
        if is_changed and waiter.standing:  # A change ends a caller's hold.
            return True
        if option.is_own and option.remedies and service.may_start:
            return False
        is_replacing = is_changed and service.spec.replace_on_change and request.allocations
        return bool(is_replacing or self._rivals.alike or self._rivals.has_others)

    def _room(self, demand: Demand, option: _Option) -> tuple[int, int]:
        """On how many nodes an instance fits, and how many are sure to fit together."""
        cell, wanted, filters = self._cell, demand.requirements, self._pipeline.filters(demand)
        slots = capacity.slots(cell, demand, [f for f in filters if f.name not in option.waived])
        for each in [f for f in filters if f.name in option.waived]:
            is_open = each.mask().copy()
            is_open[[option.node.row] if option.node else []] = True
            slots *= is_open
        if self._forces_a_move(demand, filters):
            return 0, 0
        room = capacity.together(cell, demand, filters, slots)
        is_greedy = bool(wanted.ties) or wanted.varies or scopes.apply(cell, wanted)
        is_greedy = is_greedy or any(claim.parts for claim in wanted.all_claims)
        is_greedy = is_greedy or any(each.order_matters for each in filters)
        is_greedy = is_greedy or any(not need.end.is_fixed for need in wanted.network)
        is_greedy = is_greedy or len(wanted.reserving) > 1 or bool(cell.items.planned)
        is_update = self._replaced and not demand.request.is_gang
        return int(np.count_nonzero(slots)), min(room, 1) if is_greedy or is_update else room

    def _forces_a_move(self, demand: Demand, filters: Sequence[Filter]) -> bool:
        """Whether a running instance would have to leave its node after the change."""
        request, is_same = demand.request, demand.requirements is self._demand.requirements
        if is_same or request.service or not request.allocations:
            return False
        running = self._cell.groups.own_counts(request) > 0
        fixed = [each for each in filters if not (each.admits_only or each.evictions_help)]
        masks = [each.mask() for each in fixed]
        # Its node may have lost what it holds.
        masks += [each.mask_when_empty() for each in filters if each.evictions_help]
        return any((running & ~mask).any() for mask in masks)

    def _allowed(self, demand: Demand, most: int) -> int:
        """How many instances the quota and the pools allow, up to `most`."""
        is_over = partial(self._is_over, demand)
        if not (most and is_over(most)):
            return most
        return 0 if is_over(1) else bisect_left(range(1, most), True, key=is_over)

    def _is_over(self, demand: Demand, count: int) -> bool:
        asked = self._cell, demand, count, self._replaced
        return bool(quotas.excess(*asked) or pools.lacking(*asked))
