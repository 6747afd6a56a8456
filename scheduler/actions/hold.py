"""One hold, and the rules for when it has to be planned again."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from math import inf
from typing import NamedTuple

import numpy as np

from scheduler.actions.context import Context
from scheduler.actions.hold_news import HoldNews
from scheduler.model.entities import Allocation, Node, Resolve, Waiter
from scheduler.model.table import Ints
from scheduler.model.timeline import BOOKING, HOLD, PAUSED, Owner, Reservation
from scheduler.policy import quotas, reservations
from scheduler.policy.competition import Interest
from scheduler.policy.guarantees import is_entitled_to
from scheduler.specs.requests import Requirements

_LARGE = 16  # Reservations. A larger hold looks for a sooner start only after a pause.
_PAUSE_PER_RESERVATION = 0.05
_PAUSE_AFTER_LINKS = 1.0
_MOST_DOUBLINGS = 30


class _Nodes(NamedTuple):
    """The nodes of some reservations."""

    kept: Sequence[Reservation]
    nodes: set[Node]
    rows: Ints

    @staticmethod
    def of(kept: Sequence[Reservation]) -> "_Nodes":
        rows = np.array([each.node.row for each in kept if each.keeps_node], dtype=np.int64)
        return _Nodes(kept, {each.node for each in kept}, rows)


class Hold:
    def __init__(self, ctx: Context, waiter: Waiter, requirements: Requirements) -> None:
        self._ctx, self._tx, self._cell = ctx, ctx.tx, ctx.cell
        self.waiter = waiter
        self.requirements = requirements  # Those of the alternative that the hold is for.
        self.interest = Interest.of(ctx.pipeline, requirements)
        self.could_ever_fit = False  # In an empty cell, as of the last plan.
        self.is_stale = False
        self.may_switch = False  # Whether its alternative is to be chosen again.
        self.upset_by = ""  # The first change since the last plan that could delay a promise.
        # The held nodes that work has left. A large hold chooses its grants there again.
        self.left_from: dict[Node, None] = {}
        self._nodes = _Nodes.of(())
        self.notice_at = -inf  # When work on its nodes next needs notice, to keep its promise.

    @property
    def kept(self) -> Sequence[Reservation]:
        return self._cell.timelines.holds.get(self.waiter, ())

    @property
    def rows(self) -> Ints:
        """The rows of the nodes on which the hold keeps room."""
        return self._held_nodes().rows

    @property
    def precedence(self) -> float:
        return reservations.precedence(self.kept[0])

    def note_planned(self) -> None:
        self.is_stale, self.upset_by, self.left_from = False, "", {}
        self.notice_at, self.may_switch = -inf, False
        if self.waiter.replan_at is not None:
            self._tx.edit(self.waiter).replan_at = None

    # Following time

    @property
    def next_due(self) -> float:
        """When the hold needs a review, even if nothing changes."""
        first, due = self.kept[0], min(self.waiter.replan_at or inf, self.notice_at)
        if not first.is_sure:
            return min(due, self._changes_at)
        return min(due, first.start) if first.start > self._ctx.timers.heard_until else due

    @property
    def is_due(self) -> bool:
        """Whether the promised start has come."""
        first = self.kept[0]
        has_come = first.is_sure and first.start <= self._ctx.timers.heard_until
        return has_come and not self.awaits_a_timer

    @property
    def awaits_a_timer(self) -> bool:
        """Whether the hold counts on work whose end is due, but whose timer has yet to fire."""
        timelines, now = self._cell.timelines, self._tx.now
        owners = {owner for each in self.kept for owner in timelines.owners_of(each)}
        return any(
            each.leaves_at > self._ctx.timers.heard_until
            for owner in owners
            for each in takewhile(lambda a: a.leaves_at <= now, timelines.of(owner).ending)
        )

    def follow_time(self) -> None:
        waiter, first, now = self.waiter, self.kept[0], self._tx.now
        self.is_stale |= (waiter.replan_at or inf) <= now
        if first.is_sure or self._changes_at > self._ctx.timers.heard_until:
            return
        self.is_stale = True
        if first.purpose is HOLD:
            self._tx.edit(waiter).hold_from = now + self._length
            waiter.times_given_way += 1
            self.may_switch = True

    @property
    def _changes_at(self) -> float:
        """When a hold with no promise next pauses, or returns from its pause."""
        if self.kept[0].purpose is PAUSED:
            return self.waiter.hold_from
        return max(self.waiter.hold_from, self.kept[0].start) + self._length

    @property
    def _length(self) -> float:
        """How long the hold lasts. It doubles after each pause, to outlast any work that ends."""
        doublings = min(self.waiter.times_given_way, _MOST_DOUBLINGS)
        return max(self._ctx.options.hold_for, 1.0) * (1 << doublings)

    # Following changes

    def follow(self, news: HoldNews) -> None:
        self.is_stale |= news.has_new_terms
        if news.owners:
            self.note_altered(news.owners, is_redefined=bool(news.redefined))
        if news.has_new_links:
            self._note_links_changed()
        for placed in news.placed:
            if placed.first.request is not self.waiter:
                self._note_placed(placed.first, is_by_a_holder=placed.had_a_hold)
        for allocation in news.leaving:
            if not self.is_stale:
                self._note_leaving(allocation)

    def _upset(self, cause: str) -> None:
        self.is_stale, self.upset_by = True, self.upset_by or cause

    def _note_placed(self, allocation: Allocation, *, is_by_a_holder: bool) -> None:
        """Follows other work that has been placed, which the hold may not have bound."""
        is_on_its_node = self._keeps(allocation.node)
        if is_on_its_node and allocation.request.requirements.grace:
            self.notice_at = -inf
        may_pass = is_by_a_holder or self._cell.fair_quotas
        is_bound = allocation.request.priority <= self.waiter.priority and not may_pass
        if not is_bound and (is_on_its_node or self._shares_a_limit(allocation)):
            self._upset(f"{allocation.request.id}, which ranks higher, took some of its room")
        self._follow_entitlement(allocation)

    def _note_leaving(self, allocation: Allocation) -> None:
        """Follows work that has ended, has got notice, or has become easier to evict."""
        self._follow_entitlement(allocation)
        if not (self._frees_a_node(allocation) or self._shares_a_limit(allocation)):
            return
        if len(self.kept) <= _LARGE:
            self.is_stale = True
            return
        self._replan_within(len(self.kept) * _PAUSE_PER_RESERVATION)
        if self._keeps(allocation.node):
            self.left_from[allocation.node] = None

    def _frees_a_node(self, allocation: Allocation) -> bool:
        """Whether the holder could use the room that an allocation leaves on its node."""
        wanted, node = self.requirements, allocation.node
        if not self.kept[0].keeps_node:
            return False  # The holder waits for a limit first.
        frees_room = any(each.resource in wanted.usage for each in allocation.grants)
        frees_room |= bool(wanted.max_per_node or wanted.spread)
        return frees_room and (self.interest.nodes[node.row] or self._keeps(node))

    def note_altered(self, altered: Collection[Owner], *, is_redefined: bool) -> None:
        """Follows nodes, pools and quotas whose definition or reservations have changed."""
        wanted, before = self.requirements, self.interest
        if is_redefined:
            self.interest = Interest.of(self._ctx.pipeline, wanted)
            if self._cell.guaranteed and not wanted.preemptible:
                self.is_stale = True  # Any node or quota bears on what is guaranteed to nobody.
        has_limits = before.limits or self.interest.limits or wanted.tenant in self._cell.scoped
        for name in self._cell.tree.lineage(wanted.tenant) if has_limits else ():
            if ("tenant", name) in altered:
                self._upset(self._what_changed(("tenant", name), "its tenant's quota"))
        for name in [each.resource for each in wanted.pools if ("pool", each.resource) in altered]:
            self._upset(self._what_changed(("pool", name), f"the pool {name}"))
        for node in [each for each in altered if isinstance(each, Node)]:
            if self._keeps(node):
                self._upset(self._what_changed(node, f"its node {node.id}"))
            self.is_stale |= bool(self.interest.nodes[node.row])

    def _note_links_changed(self) -> None:
        """Has the hold planned again: now if a held node's path no longer serves, or else soon."""
        needs = list(self.requirements.network)
        if isinstance(self.waiter, Resolve):
            needs.append(self._cell.services[self.waiter.query.service].need_of(self.waiter.query))
        needs = [need for need in needs if need.perf.is_hard]
        paths, nodes = self._cell.paths, self._cell.nodes
        kept = [each.node for each in self.kept if needs and nodes.get(each.node.id) is each.node]
        self.is_stale |= not all(paths.meets(need, node) for need in needs for node in kept)
        if needs:  # Another node may serve now.
            self._replan_within(_PAUSE_AFTER_LINKS)

    def _replan_within(self, seconds: float) -> None:
        if self.waiter.replan_at is None:
            self._tx.edit(self.waiter).replan_at = self._cell.now + seconds

    def _what_changed(self, owner: Owner, name: str) -> str:
        for each in self._cell.timelines.of(owner).reservations:
            if each.purpose is not BOOKING and reservations.precedence(each) > self.precedence:
                return f"some of its room is kept for {each.waiter.id}, which ranks higher"
        return f"{name} has changed, or is lost"

    def _follow_entitlement(self, allocation: Allocation) -> None:
        if self._cell.guaranteed and self._is_related(allocation):
            is_entitled = is_entitled_to(self._cell, self.waiter, self.requirements)
            self.is_stale |= self.kept[0].is_guaranteed != is_entitled

    def _is_related(self, allocation: Allocation) -> bool:
        """Whether an allocation's tenant is the holder's, or shares an ancestor with it."""
        other = allocation.request.requirements.tenant
        return self._cell.tree.are_related(other, self.requirements.tenant)

    def _shares_a_limit(self, allocation: Allocation) -> bool:
        if not ((limits := self.interest.limits) or self._cell.scoped):
            return False
        for grant in allocation.pools:
            if ("", grant.resource) in limits:
                return True
        if not self._is_related(allocation):
            return False
        tenant, bound = self.requirements.tenant, quotas.limits(self._cell, self.requirements)
        return tenant in self._cell.scoped or any(each.form in limits for each in bound)

    def _keeps(self, node: Node) -> bool:
        return node in self._held_nodes().nodes

    def _held_nodes(self) -> _Nodes:
        if (kept := self.kept) is not self._nodes.kept:
            self._nodes = _Nodes.of(kept)
        return self._nodes
