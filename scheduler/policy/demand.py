"""What one search is for."""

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
from scheduler.specs.requests import Requirements


class Demand(Struct, gc=False):
    """A node is wanted for one instance of a request."""

    request: Request
    requirements: Requirements  # The request's, and for a resolve also its caller's needs.
    waiter: Waiter  # Whose turn in the queue it is: the request's own, or a resolve's.
    instances: int = 1  # How many more are wanted, this one included.
    within: Mask | None = None  # The only rows to try.
    replaces: Allocation | None = None  # Evicted for the search, whose result keeps what it can.
    may_stay: bool = False  # Whether `replaces` may be updated where it is.
    may_evict: bool = True  # False for a search that may not, whatever the request allows.
    until: float | None = None  # When `replaces` would end, while it is tried in place.
    beside_own: bool = False  # Whether it must leave the room that its waiter awaits from victims.
    entitlement: Entitlement | None = None  # As it was before a search that evicts in trials.
    behind: list[Reservation] | None = None  # Of the holds that came after it, as of then too.
    keeps_to_guarantee: bool = False  # Whether the guarantee of its cover binds it as a limit does.
    is_on_one_kind: bool = False  # Whether it is a result of `by_kind_of_node`.
    longest_notice: float = inf  # It takes no victim that would need longer to leave.
    lateness: float = 0.0  # By how many seconds its victims' notice puts its start off.
    avoids_bookings: bool = True  # Whether it leaves what is booked, while enough else is free.
    to_follow: int = 0  # How many members of its gang it must leave room for, within limits.
    minds_pauses: bool = True  # Those of suspect nodes. False asks whether it could ever fit.
    preferred: Mask | None = None  # The domains that `prefer_same` has chosen for its whole gang.

    @property
    def is_in_place(self) -> bool:
        return self.until is not None

    def entitled(self, cell: Cell) -> Entitlement:
        """What its tenant's guarantee does for it."""
        if not cell.guaranteed:
            return NO_ENTITLEMENT
        if self.entitlement is not None:
            return self.entitlement
        return entitlement(
            cell, self.request, self.waiter, self.requirements, beside_own=self.beside_own
        )

    def is_within_guarantee(self, cell: Cell) -> bool:
        """The `is_within` of `entitled`, which is all that its rank turns on."""
        if self.entitlement is not None or not cell.guaranteed:
            return self.entitled(cell).is_within
        if has_none_unused(cell, self.request, self.waiter):
            return False
        asked = cell, self.request, self.waiter, self.requirements
        return any(each.is_within for each in standings(*asked, beside_own=self.beside_own))

    def standings(self, cell: Cell) -> list[Standing]:
        """How the tenants whose guarantees it may use would stand, on the rows that it may take."""
        asked = cell, self.request, self.waiter, self.requirements
        return standings(*asked, beside_own=self.beside_own, rows=self.within)

    def confined_to(self, rows: Mask) -> "Demand":
        """The same demand, on those of its rows that are also among these."""
        return replace(self, within=rows if self.within is None else rows & self.within)

    def by_kind_of_node(self, cell: Cell) -> list["Demand"]:
        """The demand on each kind of node where a scoped guarantee does more for it, and itself."""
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
        """The demand with only the alternative and the kinds of node that it is reclaiming for.

        Anywhere else it might be borrowed. Its victims could then evict it, and so on for ever.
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
        """The searches to try once the least harmful victims would leave too late to be of use."""
        if self.lateness or not self.longest_notice:
            return []
        at_once, late = replace(self, longest_notice=0.0), replace(self, lateness=lateness)
        return [at_once, replace(late, longest_notice=lateness - LATENESS), late]

    def without_shedding(self, cell: Cell) -> "Demand":
        """The same demand, with no reclaim that would cost its covering tenant some work."""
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
        """The node of the lowest up-to-date instance, which settles the `same` labels' values."""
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
