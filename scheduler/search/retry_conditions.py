"""What a failed search lacked, so that the search is repeated only when that has changed."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from math import inf
from operator import and_
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from scheduler.model.accounting import counted
from scheduler.model.accounts import Account
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node
from scheduler.model.table import Mask
from scheduler.policy import capacity, footprints, guarantees, quotas, scopes
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import Evictor
from scheduler.policy.filter import Filter, GroupRoom, Retry
from scheduler.policy.filters import stranding
from scheduler.policy.filters.bandwidth import lacking_links
from scheduler.policy.filters.scopes import could_free
from scheduler.policy.pipeline import Profile
from scheduler.policy.reservations import for_trials, uninterrupted_for
from scheduler.policy.rules import Dependency, Watches
from scheduler.resources.resize import grant_of
from scheduler.search.gang_room import room_in_domains
from scheduler.search.limits import ShortLimit, may_be_cured, short_limits
from scheduler.search.planner import Planner
from scheduler.specs.claims import Claim
from scheduler.specs.network import MBPS
from scheduler.specs.quotas import Limit

Need = Claim | GroupRoom | Limit
# The tests that a redefined node must pass. Equal tests have equal keys.
Judges = Sequence[tuple[Hashable, Callable[[Node], bool]]]
ANY_AMOUNT = -(2**63)


class Source(NamedTuple):
    """Where room can come from."""

    # "nodes"; a "tenant" or a "pool"; what is "unguaranteed"; a "link", by its slot;
    # or a service's running "instance", or permission to "start" one.
    kind: str
    name: str = ""


NODES, UNGUARANTEED = Source("nodes"), Source("unguaranteed")
LENT = "lent"  # The subject that fires when covered work may have become borrowed.
# Each is paired with a resource. ENDS_EARLY fires when work frees the resource before its run
# limit, and ENDS_AT_LAST when work with no run limit frees it.
ENDS_EARLY, ENDS_AT_LAST = "ends early", "ends at last"


class RetryCondition(Struct):
    """Room in one source, without which the search would fail again."""

    source: Source
    needs: Sequence[tuple[Need, int]] = ()  # The least room, for claims of each form.
    preempts_below: float = -inf  # What is held below this priority counts as room.
    nodes: Mask | None = None  # The only rows that could serve, until they are redefined.
    judges: Judges = ()
    missing: int = 0  # For a gang, how many more members need room.
    # For how long the room must be clear of holds, and for how long of bookings and drains.
    lasts: tuple[float, float] = (0.0, 0.0)
    reclaims: bool = False  # Whether what other tenants have borrowed counts as room too.
    # For the order in a cell that shares fairly. The waiter may no longer be entitled.
    account: Account = Account("")
    is_entitled: bool = False


class Wait(Struct):
    """A waiter is tried again when one of its conditions is met, or one of its watches fires."""

    conditions: list[RetryCondition] = []
    watches: dict[Hashable, float] = {}

    @staticmethod
    def for_any(waits: Iterable["Wait"]) -> "Wait":
        """A wait that ends as soon as one of these waits would."""
        found = Wait()
        for each in waits:
            found.extend(each)
        return found

    def watch(self, watches: Watches) -> None:
        for subject, limit in watches.items():
            if self.watches.setdefault(subject, limit) != limit:  # Then any change may matter.
                self.watches[Dependency.PATHS] = 0

    def extend(self, other: "Wait") -> None:
        self.conditions += other.conditions
        self.watch(other.watches)


class Diagnosis(NamedTuple):
    """Why a search failed, as far as cheap bounds can tell."""

    short: list[ShortLimit]
    incurable: ShortLimit | None = None  # One of `short` that no evictions could cure.
    has_room: bool = False  # Whether the bounds leave room, so that the cause lies elsewhere.
    certain: Sequence[Filter] = ()  # The filters that the bounds used, besides the local ones.
    missing: int = 0
    others: Sequence[Filter] = ()  # All the filters that are not local.


def diagnose(
    planner: Planner, demand: Demand, replaced: Sequence[Allocation], size: int
) -> Diagnosis:
    """Finds why `size` instances do not fit together. `replaced` are evicted, in a trial."""
    cell = planner.tx.cell
    short = short_limits(cell, demand, size, replaced)
    for each in short:
        if not may_be_cured(cell, [each]):
            return Diagnosis(short, each, _depends_on_the_instance(cell, each, replaced))
    profile = planner.pipeline.profile(demand.requirements)
    others = profile.rules(demand)[0]
    if size > 1:
        room, is_skewed = room_in_domains(planner, demand)
        missing = 0 if is_skewed else max(size - int(room.max()), 0)
        certain = capacity.in_any_order(others)
        return Diagnosis(short, None, not missing, certain, missing, others)
    certain = [each for each in others if not each.spans_nodes]
    if not (Evictor(cell, demand).could_evict or planner.selector.scores(profile).best()):
        return Diagnosis(short, None, False, certain, 0, others)
    is_open = planner.room.open_nodes(demand, profile.local + certain)
    if not replaced and is_open.any():  # No eviction or order of instances changes these either.
        certain += (fixed := [f for f in others if f.spans_nodes and not f.evictions_help])
        is_open = cell.table.all_of([is_open, *[each.mask() for each in fixed]])
    return Diagnosis(short, None, bool(is_open.any()), certain, 0, others)


def wait_for(planner: Planner, demand: Demand, replaced: Sequence[Allocation], size: int) -> Wait:
    """What `size` instances lack together. `replaced` are evicted, in a trial."""
    wait, demand = Wait(), for_trials(planner.tx.cell, demand)  # So its rank is worked out once.
    for each in demand.by_kind_of_node(planner.tx.cell):
        wait.extend(_as_entitled(planner.tx.cell, each, _wait_for(planner, each, replaced, size)))
    if not (replaced or demand.waiter.standing or demand.requirements.is_booking):
        for condition in wait.conditions:
            condition.lasts = (
                demand.requirements.run_for or inf,
                uninterrupted_for(planner.tx.cell, demand.requirements),
            )
    if (cell := planner.tx.cell).guaranteed or scopes.apply(cell, demand.requirements):
        wait.conditions += [
            _with_replaced_running(cell, replaced, c)
            for c in _tenant_conditions(cell, demand, size)
        ]
    if cell.guaranteed_scopes and demand.requirements.tenant in cell.guaranteed_tenants:
        wait.watch({Dependency.NODE: 0})  # New labels may bring a node into a guarantee's scope.
    if cell.guaranteed and not demand.requirements.preemptible:
        _add_stranding(planner, demand, wait, is_plain=size == 1 and not replaced)
    wait.conditions += [
        RetryCondition(Source("pool", c.resource)) for c in demand.requirements.matched_pools
    ]
    if demand.requirements.network:
        is_for_one = not demand.requirements.reserving or (size == 1 and not replaced)
        wait.extend(
            wait_for_links(cell, demand, is_for_one=is_for_one, evictor=Evictor(cell, demand))
        )
    return wait


def wait_for_links(
    cell: Cell, demand: Demand, *, is_for_one: bool, evictor: Evictor | None = None
) -> Wait:
    """The wait for bandwidth. It has exact amounts only if it `is_for_one` new instance."""
    may_evict = evictor is not None and evictor.could_evict
    # Work that it may evict can still be placed while it sleeps.
    preempts_below = evictor.preempts_below if evictor else -inf
    links, watches = lacking_links(cell, demand, is_for_one=is_for_one, may_evict=may_evict)
    conditions = [
        RetryCondition(Source("link", str(slot)), [(Claim(MBPS, 1), least)], preempts_below)
        for slot, least in links
    ]
    return Wait(conditions, dict(watches))


def _as_entitled(cell: Cell, demand: Demand, wait: Wait) -> Wait:
    """Adds the demand's entitlement to a wait. It may be higher than its request's entitlement."""
    found = demand.entitled(cell)
    for condition in wait.conditions if found.is_within else ():
        condition.is_entitled = True
    if found.cover and found.must_shed and cell.tree.parent(found.cover):
        # If other work fills that guarantee, an ancestor may cover the demand and let it reclaim.
        wait.watch({("cover", found.cover): 0})
    return wait


def _tenant_conditions(cell: Cell, demand: Demand, size: int) -> Iterator[RetryCondition]:
    """Conditions on room in the tenant's guarantees and scoped limits.

    With room in a guarantee, the demand may reclaim, and may pass holds.
    """
    wanted = demand.requirements
    for rows in [None, *footprints.kinds_of_nodes(cell, wanted)] if cell.guaranteed else ():
        for standing in replace(demand, within=rows).standings(cell):
            for guarantee, over in standing.excess.items():
                if over > 0:
                    yield from _guarantee_conditions(cell, demand, guarantee, over)
    for claim in wanted.claims + wanted.pools:
        for scope in scopes.binding(cell, demand, claim, size):
            needs = [(scope, quotas.left(cell, scope) + min(claim.least, 1))]
            is_plain = not (could_free(cell, demand) or cell.timelines.of(scope).reservations)
            below = Evictor(cell, demand).preempts_below_under(scope.tenant)
            yield RetryCondition(Source("tenant", scope.tenant), needs if is_plain else [], below)
            if scope.non_preemptible:
                yield RetryCondition(UNGUARANTEED)


def _with_replaced_running(
    cell: Cell, replaced: Sequence[Allocation], found: RetryCondition
) -> RetryCondition:
    """A condition that was found without the `replaced`, for the cell in which they still run."""
    needs = [
        (limit, least - sum([counted(cell, limit, each) for each in replaced]))
        for limit, least in found.needs
        if isinstance(limit, Limit)
    ]
    return replace(found, needs=needs)


def _lineage_conditions(cell: Cell, tenant: str) -> list[RetryCondition]:
    """Conditions on any gain of a tenant or an ancestor, which may free room in a guarantee."""
    sources = [Source("tenant", each) for each in cell.tree.lineage(tenant)]
    return [RetryCondition(each, is_entitled=bool(cell.guaranteed)) for each in sources]


def _is_shared(cell: Cell, limit: ShortLimit) -> bool:
    """Whether other tenants may hold part of a limit. Their work may cease to be covered."""
    return isinstance(limit.of, Claim) or cell.tree.has_children(limit.of.tenant)


def _add_stranding(planner: Planner, demand: Demand, wait: Wait, *, is_plain: bool) -> None:
    """Adds the conditions for the nodes where the demand would strand too much."""
    cell, wanted = planner.tx.cell, demand.requirements
    # A search may be refused whether or not it may evict, and the stricter filter covers both.
    filters = planner.pipeline.filters(replace(demand, may_evict=False))
    if not (short := stranding.among(filters)):
        return
    for condition in wait.conditions:
        condition.missing = 0  # Room for one member on a node that charges less may be enough.
    for each in short:
        refused = each.charges[~each.mask()] if is_plain else ()
        needs = [(Claim(each.resource, 1), int(np.min(refused)))] if len(refused) else []
        wait.conditions.append(RetryCondition(UNGUARANTEED, needs))
    if wanted.tenant in cell.guaranteed_tenants:  # The instance may come to be covered.
        wait.conditions += _lineage_conditions(cell, wanted.tenant)


def _guarantee_conditions(
    cell: Cell, demand: Demand, guarantee: Limit, over: int
) -> Iterator[RetryCondition]:
    """Conditions on room in a guarantee, with which a waiter ranks higher or may evict more."""
    wanted, source = demand.requirements, Source("tenant", guarantee.tenant)
    needs = [(guarantee, guarantees.unused(cell, guarantee) + over)]
    lower = guarantees.held_by_lower_work(cell, wanted, guarantee)
    # The waiter may evict lower work under its cover, even work that is placed while it sleeps.
    sheds_below = wanted.priority if wanted.preempt and lower < over else -inf
    yield RetryCondition(source, needs, sheds_below, is_entitled=True)
    entitlement = demand.entitled(cell)
    is_its_cover = entitlement.cover == guarantee.tenant
    # With a scope or child tenants, `may_reclaim` rests on a bound, and the reclaim may still fail.
    is_plain = not (guarantee.where or cell.tree.has_children(guarantee.tenant))
    if not wanted.preempt or (is_plain and is_its_cover and entitlement.may_reclaim):
        return
    if (guarantee.tenant, guarantee.resource) in cell.timelines.awaited:
        yield RetryCondition(source)  # Awaited room becomes work that the waiter might evict.
        return
    if not lower:
        return
    borrows = guarantees.most_borrowed(cell, guarantee.tenant, guarantee.resource)
    if not is_plain or (borrows and not is_its_cover):
        # Borrowed work takes no room from the waiter, so no amount can serve as a threshold.
        yield RetryCondition(source)


def _wait_for(planner: Planner, demand: Demand, replaced: Sequence[Allocation], size: int) -> Wait:
    short, incurable, has_room, certain, missing, others = diagnose(planner, demand, replaced, size)
    cell, evictor = planner.tx.cell, Evictor(planner.tx.cell, demand)
    wait = Wait(watches={LENT: 0} if cell.guaranteed and evictor.could_evict else {})
    if incurable:
        conditions = _limit_conditions(demand, incurable, size, replaced)
        return Wait(conditions, wait.watches if _is_shared(cell, incurable) else {})
    profile = planner.pipeline.profile(demand.requirements)
    claims = demand.requirements.claims
    needs: list[tuple[Need, int]] = [(claim, claim.amount) for claim in claims]
    may_evict, is_one_new = evictor.could_evict, size == 1 and not replaced
    if may_evict and evictor.spared:
        wait.watch({Dependency.HOLD: 0})
    retries: dict[Filter, Retry] = {}
    for each in others:
        # With no room anywhere, the other filters and the limits do not matter yet.
        if not (has_room or each in certain):
            continue
        retry = each.retry(demand, may_evict=may_evict)
        if retry.need and is_one_new:
            needs.append(retry.need)
            continue
        wait.watch(retry.watches)
        if each in certain or (is_one_new and not may_evict):
            retries[each] = retry
    if wait.watches.get(LENT) is not None and not (short or _is_protected(planner, demand)):
        del wait.watches[LENT]
    wait.conditions.append(
        RetryCondition(
            NODES,
            needs,
            evictor.priority,
            _could_serve(profile, retries.values()),
            _judges(profile, retries),
            missing if claims and all(claim.divides_room for claim in claims) else 0,
            reclaims=evictor.reclaims,
        )
    )
    for limit in short if has_room else ():
        wait.conditions += _limit_conditions(demand, limit, size, replaced)
    return wait


def _is_protected(planner: Planner, demand: Demand) -> bool:
    """Whether guarantees may be what keeps the demand from evicting."""
    local = planner.pipeline.profile(demand.requirements).local
    return bool(planner.room.open_but_for_guarantees(demand, local).any())


def wait_for_window(planner: Planner, demand: Demand) -> Wait:
    """The wait of a booking with no window: for a node or limit to change, or work to end.

    Work with no run limit is in the way only of a booking that is in line, or that a promise keeps
    out of line.
    """
    wait, wanted = doubts(planner, demand), demand.requirements
    wait.watches.pop(Dependency.HOLD, None)
    wait.watch({Dependency.NODE: 0})
    start, timelines = wanted.start_at or 0.0, planner.tx.cell.timelines
    has_promises = any(each[0].is_sure for each in timelines.holds.values())
    for claim in wanted.claims:
        wait.watch({(ENDS_EARLY, claim.resource): start})
        if has_promises or timelines.in_line(demand.waiter):
            wait.watch({(ENDS_AT_LAST, claim.resource): start})
    return wait


def doubts(planner: Planner, demand: Demand) -> Wait:
    """A wait for every change that could help, except new room on a node.

    It is for a failure whose cause is not known.
    """
    requirements, wait = demand.requirements, Wait()
    for rule in planner.pipeline.profile(requirements).rules(demand)[0]:
        wait.watch(rule.retry(demand, may_evict=True).watches)
    cell, limits = planner.tx.cell, quotas.limits(planner.tx.cell, requirements)
    wait.extend(wait_for_links(cell, demand, is_for_one=not requirements.reserving))
    if limits or cell.guaranteed or requirements.tenant in cell.scoped:
        wait.conditions += _lineage_conditions(cell, requirements.tenant)
    if cell.guaranteed and not requirements.preemptible:
        wait.conditions.append(RetryCondition(UNGUARANTEED))
    if cell.guaranteed and requirements.is_booking:
        wait.watch({LENT: 0})
    wait.conditions += [
        RetryCondition(Source("pool", claim.resource)) for claim in requirements.pools
    ]
    return wait


def _judges(profile: Profile, retries: dict[Filter, Retry]) -> Judges:
    judges: list[tuple[Filter, Callable[[Node], bool]]] = [
        (each, each.passes) for each in profile.on_node
    ]
    judges += [(each, retry.judge) for each, retry in retries.items() if retry.judge]
    # A filter that is its own key equals no other, and the waiter must not keep it alive.
    return [(judge if each.key is each else each.key, judge) for each, judge in judges]


def _keeps_items(limit: ShortLimit, replaced: Sequence[Allocation]) -> bool:
    """Whether an update could keep some of a pool's items, which an amount cannot express."""
    kept = (grant_of(each.pools, limit.name) for each in replaced if isinstance(limit.of, Claim))
    return any(grant.items for grant in kept if grant)


def _depends_on_the_instance(cell: Cell, limit: ShortLimit, replaced: Sequence[Allocation]) -> bool:
    """Whether replacing an instance with other items, or with another end, might succeed."""
    owner = limit.of if isinstance(limit.of, Limit) else ("pool", limit.name)
    is_timed = (
        any(each.ends_at < inf for each in replaced) and cell.timelines.of(owner).reservations
    )
    return bool(is_timed) or _keeps_items(limit, replaced)


def _could_serve(profile: Profile, retries: Iterable[Retry]) -> Mask:
    masks = [profile.on_node_mask()]
    masks += [each.mask_when_empty() for each in profile.on_room if each.evictions_help]
    masks += [each.rows for each in retries if each.rows is not None]
    return reduce(and_, masks)


def _limit_conditions(
    demand: Demand, limit: ShortLimit, size: int, replaced: Sequence[Allocation]
) -> list[RetryCondition]:
    claim, evictor, cell = limit.of, limit.evictor, limit.evictor.cell
    if isinstance(claim, Limit):
        held = sum([counted(cell, claim, each) for each in replaced])
        needs = [(claim, quotas.asked(demand.requirements, claim) * size - held)]
        found = [RetryCondition(Source("tenant", claim.tenant), needs, limit.preempts_below)]
        if claim.non_preemptible:
            found.append(RetryCondition(UNGUARANTEED, [(Claim(claim.resource, 1), 1)]))
            found += _lineage_conditions(cell, claim.tenant)[1:]
        return found
    kept = [grant for each in replaced if (grant := grant_of(each.pools, limit.name))]
    amount = claim.amount * (size if claim.divides_room else 1) - sum([g.amount for g in kept])
    amount = ANY_AMOUNT if _keeps_items(limit, replaced) else amount
    return [
        RetryCondition(
            Source("pool", limit.name),
            [(claim, amount)],
            evictor.priority,
            reclaims=evictor.reclaims,
        )
    ]
