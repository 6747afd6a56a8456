"""The demand, which says what one search is looking for."""

from math import inf

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Request, Waiter
from scheduler.model.instances import EVICTING, MIGRATING, OUTDATED
from scheduler.model.table import Mask
from scheduler.model.timeline import EVICTION, LATENESS, Reservation
from scheduler.policy.footprints import kinds_of_nodes
from scheduler.policy.guarantees import (
    NO_ENTITLEMENT,
    Entitlement,
    Standing,
    entitlement,
    has_none_unused,
    standings,
)
from scheduler.specs.network import PathGrant
from scheduler.specs.requests import Requirements


class Demand(Struct, gc=False):
    """The need for a node for one instance of a request, with the terms of the search."""

    request: Request
    requirements: Requirements  # For a resolve, they include the caller's network need.
    waiter: Waiter  # The request or the resolve whose turn it is.
    instances: int = 1  # How many more instances are wanted, this one included.
    within: Mask | None = None  # The only rows to try.
    # The allocation to update or move. The caller evicts it in a trial, and the new placement
    # keeps as many of its grants as it can.
    replaces: Allocation | None = None
    may_stay: bool = False  # Whether `replaces` may be updated where it is.
    may_evict: bool = True  # False forbids evictions, whatever the request allows.
    until: float | None = None  # When `replaces` would end. Set only for an update in place.
    # Whether the room that the waiter awaits from victims is for its other instances.
    beside_own: bool = False
    # The entitlement, and the holds whose turn comes after the waiter's. Both are fixed before
    # a search that evicts in trials, so that the trials cannot change the demand's rank.
    entitlement: Entitlement | None = None
    behind: list[Reservation] | None = None
    keeps_to_guarantee: bool = False  # Whether the guarantee of its cover acts as a limit.
    is_on_one_kind: bool = False  # Whether it is a result of `by_kind_of_node`.
    longest_notice: float = inf  # No victim may need more seconds than this to leave.
    lateness: float = 0.0  # By how many seconds the victims' notice delays the start.
    avoids_bookings: bool = True  # Whether to leave booked room alone while enough else is free.
    to_follow: int = 0  # How many later members of the gang must still fit within the limits.
    minds_pauses: bool = True  # False ignores suspect nodes' pauses, to see if it could ever fit.
    preferred: Mask | None = None  # The domains that `prefer_same` has chosen for its whole gang.
    brought: tuple[PathGrant, ...] = ()  # What a successor's caller has reserved already.

    @property
    def is_in_place(self) -> bool:
        return self.until is not None

    def entitled(self, cell: Cell) -> Entitlement:
        """The demand's entitlement under the guarantees of its tenant and the ancestors."""
        if not cell.guaranteed:
            return NO_ENTITLEMENT
        if self.entitlement is not None:
            return self.entitlement
        return entitlement(
            cell, self.request, self.waiter, self.requirements, beside_own=self.beside_own
        )

    def is_within_guarantee(self, cell: Cell) -> bool:
        """A quicker way to get `entitled(cell).is_within`, for the demand's rank."""
        if self.entitlement is not None or not cell.guaranteed:
            return self.entitled(cell).is_within
        if has_none_unused(cell, self.request, self.waiter):
            return False
        asked = cell, self.request, self.waiter, self.requirements
        return any(each.is_within for each in standings(*asked, beside_own=self.beside_own))

    def standings(self, cell: Cell) -> list[Standing]:
        """The standing of each tenant whose guarantee the demand may use on its rows."""
        asked = cell, self.request, self.waiter, self.requirements
        return standings(*asked, beside_own=self.beside_own, rows=self.within)

    def confined_to(self, rows: Mask) -> "Demand":
        """A copy of the demand that may use only those of its rows that are in `rows`."""
        return replace(self, within=rows if self.within is None else rows & self.within)

    def by_kind_of_node(self, cell: Cell) -> list["Demand"]:
        """A demand for each kind of node on which a scoped guarantee would cover it differently.

        The demand for all nodes comes last.
        """
        if not cell.guaranteed_scopes or self.is_on_one_kind:
            return [self]
        found, asked = [], (cell, self.request, self.waiter, self.requirements)
        for rows in kinds_of_nodes(cell, self.requirements):
            there = entitlement(*asked, beside_own=self.beside_own, rows=rows)
            if there.is_covered and there != self.entitled(cell):
                found.append(replace(self.confined_to(rows), entitlement=there))
        return [replace(each, is_on_one_kind=True) for each in (*found, self)]

    def searches_for_victims(self, cell: Cell) -> list["Demand"]:
        """The searches to try in turn. Call it on the result of `reservations.for_trials`.

        A reclaim must leave the covering tenant within its guarantee. If that would cost the tenant
        some of its work, the demand first tries what its priority alone allows. A demand that was
        promised a start takes only victims that leave by then, and others only once it is late.
        """
        searches = []
        for each in self.by_kind_of_node(cell):
            found = each.entitled(cell)
            if found.may_reclaim and found.must_shed and not each.keeps_to_guarantee:
                searches.append(each.without_shedding(cell))
                searches.append(each.with_shedding(cell))
            else:
                searches.append(each)
        if not ((held := cell.timelines.holds.get(self.waiter)) and held[0].is_sure):
            return searches
        left = max(held[0].start - cell.now, 0.0)
        in_time = [replace(each, longest_notice=min(left, cell.max_grace)) for each in searches]
        return in_time if left else [*in_time, *searches]

    def kept_to_its_reclaim(self, cell: Cell) -> "Demand | None":
        """The demand, confined to the kinds of node on which its waiter is reclaiming room.

        It is None if the reclaim is for another alternative. Anywhere else the instance might be
        borrowed. Its victims could then evict it, and so on for ever.
        """
        rooms = () if self.beside_own else cell.timelines.kept_for(self.waiter, EVICTION)
        if not any(each.is_guaranteed for each in rooms):
            return self
        rows = [r.node.row for r in rooms if r.alternative == self.requirements.alternative]
        if not (rows and cell.guaranteed_scopes):
            return self if rows else None
        kinds = [each for each in kinds_of_nodes(cell, self.requirements) if each[rows].any()]
        return self.confined_to(np.logical_or.reduce(kinds)) if kinds else self

    def if_too_late(self, lateness: float) -> list["Demand"]:
        """The searches to try if the least costly victims would leave too late."""
        if self.lateness or not self.longest_notice:
            return []
        at_once, late = replace(self, longest_notice=0.0), replace(self, lateness=lateness)
        return [at_once, replace(late, longest_notice=lateness - LATENESS), late]

    def without_shedding(self, cell: Cell) -> "Demand":
        """The demand, with no right to reclaim if that would evict work under its cover."""
        found = self.entitled(cell)
        return (
            replace(self, entitlement=found._replace(may_reclaim=False))
            if found.must_shed
            else self
        )

    def with_shedding(self, cell: Cell) -> "Demand":
        """The same demand as a reclaim, which has to leave its cover within its guarantee."""
        found = self.entitled(cell)._replace(may_reclaim=True)
        return replace(self, entitlement=found, keeps_to_guarantee=True)

    @property
    def anchor(self) -> Node | None:
        """The node of the first up-to-date instance, which fixes the `same` labels' values."""
        running, index = self.request.allocations, 0
        by_state = self.request.instances.by_state
        if EVICTING in by_state:  # Their state does not tell whether they are up to date.
            latest = (a for a in self.request.placed() if a.revision == self.request.revision)
            return next((each.node for each in latest), None)
        others = [indexes for state, indexes in by_state.items() if state is not MIGRATING]
        if len(running) <= self.request.instances.count(OUTDATED):
            return None
        while (first := running.get(index)) is None or first.revision != self.request.revision:
            index = max([index + 1, *[each.stop_of(index) for each in others]])
        return first.node
