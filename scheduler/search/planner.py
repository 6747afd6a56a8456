"""The one planner: where an instance goes and what it gets, for any request, gang or resolve."""

from collections.abc import Sequence
from heapq import nlargest
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model.entities import Allocation, Node, Placement, Victim, items_of
from scheduler.model.item_status import Cleanup
from scheduler.model.transaction import Transaction
from scheduler.policy import eviction, grants, pools, quotas, reservations, scopes, stranding
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import Evictor
from scheduler.policy.pipeline import Pipeline, Profile
from scheduler.resources import matching
from scheduler.resources.allocator import Allocator
from scheduler.resources.resize import grant_of, grows
from scheduler.search.budget import Budget
from scheduler.search.preemption import Preemptor, last_to_leave
from scheduler.search.selector import NodeSelector
from scheduler.specs.claims import Grant
from scheduler.specs.network import PathGrant

_CLEANUPS_TRIED = 16


class Plan(Struct, gc=False):
    """A placement, and what must be evicted first."""

    placement: Placement
    instances: int = 1  # How many of the wanted instances can have this same placement.
    victims: Sequence[Victim] = ()
    is_in_place: bool = False  # Whether it updates the allocation that the demand replaces.


class Planner:
    def __init__(self, tx: Transaction, pipeline: Pipeline, budget: Budget) -> None:
        self.tx, self.pipeline, self.budget = tx, pipeline, budget
        self.selector = NodeSelector(pipeline)
        self._cell = tx.cell
        self.preemptor = Preemptor(tx, pipeline, self.selector, budget)
        self.room = self.preemptor.room

    def plan(self, demand: Demand, most: int = 1) -> Plan | None:
        """The best plan for one instance, or for up to `most` that would get the same placement.

        The caller has evicted `demand.replaces`, in a trial. The cell is left as it was.
        A search for victims raises Interrupted when the budget runs out.
        """
        return self._without_preemption(demand, most) or self._with_victims(demand)

    def plan_first(self, alternatives: Sequence[Demand], most: int = 1) -> Plan | None:
        """`plan`, for the first alternative that fits without victims, or else with victims."""
        for demand in alternatives:
            if plan := self._without_preemption(demand, most):
                return plan
        for demand in alternatives:
            if plan := self._with_victims(demand):
                return plan
        return None

    def alternative_of(self, alternatives: Sequence[Demand], old: Allocation) -> Demand | None:
        """The alternative under which an update first tries to keep the evicted `old` in place.

        It is an alternative that `old` meets as it stands, or else the one with the index that
        `old` was placed under. So reordering the alternatives, or adding one, restarts nothing.
        """
        own = [
            d for d in alternatives if d.requirements.alternative == old.requirements.alternative
        ]
        if own and len(alternatives) == 1:
            return own[0]
        met = (each for each in (*own, *alternatives) if self._is_met_by(each, old))
        return next(chain(met, own), None)

    def in_place(self, demand: Demand, old: Allocation) -> Plan | None:
        """A plan that updates the evicted `old` on its node.

        On a node that takes no new work, such as a cordoned one, no grant may grow.
        """
        cell, node = self._cell, old.node
        demand = replace(
            demand, replaces=old, until=old.ends_after_update(demand.requirements, cell.now)
        )
        if quotas.excess(cell, demand, 1, (old,)):
            return None
        if (found := grants.choose(cell, demand, node, old.ranked_by)) is None:
            return None
        # Only a release cleans an item or stops its holder, so an update must keep such items.
        to_keep = {*old.items} if old.confirmer else dict(cell.to_clean(old)).keys()
        if not to_keep <= {*items_of(node, found.grants, found.pools)}:
            return None
        if old.confirmer and _gives_up_a_share(old, found):
            return None
        is_longer = reservations.is_longer(cell, demand, old)
        is_growing = any(grows(each, grant_of(old.grants, each.resource)) for each in found.grants)
        for each in self.pipeline.filters(demand):
            is_asked = is_growing or not each.admits_only or (is_longer and each.is_timed)
            if is_asked and not (each.judges_grants or each.passes(node)):
                return None
        found.paths = self._paths(demand, node)
        return Plan(found, is_in_place=True)

    def once_clean(self, demand: Demand) -> Placement | None:
        """A placement that would fit once the items of the latest cleanups are clean."""
        cell = self._cell
        if not cell.items.cleanups:
            return None
        latest = nlargest(_CLEANUPS_TRIED, cell.items.cleanups.values(), key=_serial_of)
        keys = {key for each in latest for key, _ in each.items if not cell.cordon_of(key)}
        self.budget.owed += 4 + len(keys) + len(cell.items.cleanups) // 64
        stopping = [cell.allocations.get(each.placed.allocation) for each in latest]
        with self.tx.trial(without=[each for each in stopping if each and each.notice]):
            self.tx.assume_clean(keys)
            plan = self._without_preemption(demand)
        found = plan.placement if plan else None
        return (
            found if found and keys & {*items_of(found.node, found.grants, found.pools)} else None
        )

    def is_only_longer(self, demand: Demand, old: Allocation) -> bool:
        """Whether an update of the evicted `old` asks for nothing new but a longer `run_for`."""
        if old.ends_after_update(demand.requirements, self._cell.now) <= old.ends_at:
            return False
        return self._is_met_by(demand, old)

    def _is_met_by(self, demand: Demand, old: Allocation) -> bool:
        """Whether the node and the grants of the evicted `old` meet a demand, `run_for` aside."""
        wanted, node = demand.requirements, old.node
        claims = (wanted.claims, node, old.grants), (wanted.pools, self._cell.pools, old.pools)
        for asked, of, held in claims:
            if [each.resource for each in asked] != [each.resource for each in held]:
                return False
            kept = Allocator(asked).rechoose(of, held)
            if kept is None or not all(map(Grant.is_like, kept, held)):
                return False
        live = grants.live(self._cell, wanted, node)
        if not matching.are_met_by(wanted.matches, old.grants + old.pools, live):
            return False
        others = [f for f in self.pipeline.filters(demand) if not f.judges_grants]
        return all(each.admits_only or each.passes(node) for each in others)

    def _without_preemption(self, demand: Demand, most: int = 1) -> Plan | None:
        """A plan with no victims. An update stays on its node if it can, unless the node drains."""
        cell, here = self._cell, None
        if demand.may_stay and (old := demand.replaces):
            here = self.in_place(demand, old)
            # An update that only asks for more time must not restart the instance elsewhere.
            if not old.is_drained and (here or self.is_only_longer(demand, old)):
                return here
        if demand.waiter.standing:
            if (confined := demand.kept_to_its_reclaim(cell)) is None:
                return here
            demand = confined
        return self._on_the_best_node(demand, most) or here

    def _on_the_best_node(self, demand: Demand, most: int) -> Plan | None:
        cell = self._cell
        if (shared := self._within_limits(demand)) is None:
            return None
        profile = self.pipeline.profile(demand.requirements)
        node, strategy, ranked_by = self.selector.select(demand, profile)
        if node is None:
            return None
        timelines, plain = cell.timelines.by_owner, Placement(node, (), shared, ranked_by)
        plain.alternative = demand.requirements.alternative
        if demand.requirements.network:
            plain.paths = self._paths(demand, node)
        if not (
            demand.requirements.matches or (node in timelines and timelines[node].reservations)
        ):
            plain.grants = strategy.grants(node)
            if not grants.needs_care(cell, demand, plain):
                if most > 1 and profile.traits.allows_runs and strategy.favours_full:
                    return Plan(plain, self._run_length(demand, profile, plain, most))
                return Plan(plain)
        if (placement := grants.choose(cell, demand, node, ranked_by, plain.grants)) is None:
            return None
        placement.paths = plain.paths
        return Plan(placement)

    def _paths(self, demand: Demand, node: Node) -> tuple[PathGrant, ...]:
        """The instance's own bandwidth. A caller reserves its own when it is bound."""
        own = [need for need in demand.requirements.reserving if not need.inbound]
        return self._cell.paths.grants(own, node)

    def _with_victims(self, demand: Demand) -> Plan | None:
        if not demand.may_evict:
            return None
        for search in reservations.for_trials(self._cell, demand).searches_for_victims(self._cell):
            before = self.budget.left
            if plan := self._search_for_victims(search):
                return self._as_a_reclaim(search, plan) or plan
            self.budget.defer_since(before)
        return None

    def _search_for_victims(self, demand: Demand) -> Plan | None:
        if not Evictor(self._cell, demand).could_evict:
            return None
        if demand.may_stay and demand.replaces and self.is_only_longer(demand, demand.replaces):
            return None
        # Each trial has the quota's timeline walked again.
        top = self._cell.tree.lineage(demand.requirements.tenant)[-1]
        timeline = self._cell.timelines.of(("tenant", top))
        if timeline.reservations and quotas.limits(self._cell, demand.requirements):
            self.budget.owed += len(timeline.ending) // 16
        too_late = 0.0
        for victims in self.preemptor.options(
            demand, lambda: bool(self._without_preemption(demand))
        ):
            if plan := self._after_evicting(demand, victims):
                return plan
            too_late = max(too_late, eviction.lateness(self._cell, victims))
        searches = demand.if_too_late(too_late) if too_late else []
        return next(filter(None, map(self._search_for_victims, searches)), None)

    def _after_evicting(self, demand: Demand, victims: list[Victim]) -> Plan | None:
        """The best plan once these victims have left. Room that needs no handover comes first."""
        demand = replace(demand, lateness=eviction.lateness(self._cell, victims))
        with self.tx.trial(without=(evicted := eviction.members(*victims))):
            plan = self._without_preemption(demand)
            if plan and (unconfirmed := [each for each in evicted if each.confirmer]):
                self.tx.assume_stopping(unconfirmed)
                plan = self._without_preemption(demand) or plan
        return plan and Plan(plan.placement, 1, victims, plan.is_in_place)

    def _as_a_reclaim(self, demand: Demand, plan: Plan) -> Plan | None:
        """A plan with fewer victims, if the plan's victims turn its preemption into a reclaim.

        A reclaim may wait for more of the work that has notice already.
        """
        cell = self._cell
        if demand.keeps_to_guarantee or not (
            cell.timelines.noticed and demand.entitled(cell).must_shed
        ):
            return None
        reclaim = demand.with_shedding(cell)
        evictor = Evictor(cell, reclaim)
        victims = list(dict.fromkeys([*last_to_leave(evictor), *plan.victims]))
        late = replace(reclaim, lateness=eviction.lateness(cell, victims))
        self.preemptor.cut_down(victims, evictor, lambda: bool(self._without_preemption(late)))
        has_spared = not all(each in victims or eviction.is_leaving(each) for each in plan.victims)
        return self._after_evicting(reclaim, victims) if has_spared else None

    def _within_limits(self, demand: Demand) -> tuple[Grant, ...] | None:
        """One instance's pool grants, or None if the quota or a pool does not allow it."""
        old = demand.replaces
        if quotas.excess(self._cell, demand, 1, (old,) if old else ()):
            return None
        return pools.grants(self._cell, demand) if demand.requirements.pools else ()

    def _run_length(self, demand: Demand, profile: Profile, placement: Placement, most: int) -> int:
        """How many instances in a row get this placement, as each makes the node rank higher."""
        cell, requirements = self._cell, demand.requirements
        # A late booking's first instance may need notice of its run limit before the next one is
        # placed.
        most = 1 if placement.node.id in cell.suspects or requirements.is_booking else most
        for each in profile.on_room:
            most = min(most, each.run_length(placement.node))
        if requirements.pools:
            most = min(most, Allocator(requirements.pools).equal_grants(cell.pools))
            if pools.lacking(cell, demand, most):
                return 1
        if scopes.apply(cell, requirements) and scopes.exceeded(cell, demand, placement, most):
            return 1
        if cell.guaranteed and cell.timelines.held:  # Only covered instances may pass a hold.
            return 1
        is_charged = cell.guaranteed and not requirements.preemptible
        if is_charged and stranding.would_strand(cell, requirements.claims, placement.node):
            return 1
        return 1 if quotas.excess(cell, demand, most) else most


def _serial_of(cleanup: Cleanup) -> int:
    """The serial of the allocation that ended, which gives the same order after a restart."""
    return int(cleanup.placed.allocation.rpartition("-")[2])


def _gives_up_a_share(old: Allocation, new: Placement) -> bool:
    pairs = (old.grants, new.grants), (old.pools, new.pools)
    return any(
        grows(each, grant_of(after, each.resource))
        for before, after in pairs
        for each in before
        if each.items
    )
