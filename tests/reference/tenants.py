"""What tenants add to the rules: ranks, shares, limits and guarantees.

The other modules learn about quotas only from here. eviction.py has the rule of cover itself.
Scopes are zones, and "gpu@x" stands for the GPUs of zone x. In a cell with scoped guarantees every
request names its zone. random_cells.py has the requests whose cover depends on their node.
"""

from collections import Counter

from tests.reference import alternatives, eviction
from tests.reference.model import held_by

MOST_LEVELS = 8
WITHIN_GUARANTEE = 10**6  # Added to a priority, it outranks every priority.


def set_quota(cell, event):
    if event["tenant"] in lineage(cell, event.get("parent")):
        assert "cycle" in cell.expect("rejected")["error"]
    else:
        cell.quotas[event["tenant"]] = event


def parents(cell):
    return {name: quota["parent"] for name, quota in cell.quotas.items() if "parent" in quota}


def lineage(cell, tenant):
    """The tenant, its parent, and so on."""
    return [tenant, *lineage(cell, cell.quotas.get(tenant, {}).get("parent"))] if tenant else []


def subtree(cell, tenant):
    return sorted({tenant, *[each for each in cell.quotas if tenant in lineage(cell, each)]})


def with_scopes(amounts, zone):
    return Counter(amounts) + Counter({f"{name}@{zone}": n for name, n in amounts.items() if zone})


def rank(cell, request, beside_own=False):
    """`beside_own` counts the instances for which the request already awaits room."""
    if is_within_guarantee(cell, request, beside_own):
        return request.priority + WITHIN_GUARANTEE
    return request.priority


def quota_of(cell, tenant):
    """A tenant that has no quota, and is nobody's parent, has that of the tenant "*"."""
    if tenant in cell.quotas or tenant in parents(cell).values():
        return cell.quotas.get(tenant, {})
    return cell.quotas.get("*", {})


def share(cell, tenant, user):
    """A sort key: the shares of a tenant's lineage from the top down, and then the user's share.

    So two keys first differ at a pair of siblings. In a tenant that has child tenants, a user has a
    weight of 1. In any other tenant, each user has the tenant's weight.
    """
    if not (guarantees(cell) or any("weight" in each for each in cell.quotas.values())):
        return []
    found = [
        largest_fraction(cell, (subtree(cell, each), None)) / quota_of(cell, each).get("weight", 1)
        for each in reversed(lineage(cell, tenant))
    ]
    weight = 1 if tenant in parents(cell).values() else quota_of(cell, tenant).get("weight", 1)
    found.append(largest_fraction(cell, ([tenant], user)) / weight)
    return found + [0] * (MOST_LEVELS + 1 - len(found))


def largest_fraction(cell, whose):
    totals = Counter(cell.pools)
    for each in cell.nodes.values():
        totals.update(each["resources"])
    held = held_by([each for each in cell.running if counts(whose, each.request)])
    return max([held[name] / total for name, total in totals.items()], default=0)


def counts(whose, request):
    """Whether a request is of these tenants, and of this user unless that is None."""
    members, user = whose
    return request.tenant in members and user in (None, request.user)


def limits(cell, request):
    """The limits that bind a request. Each has its resource, its amount and whose work counts."""
    return [
        (name, most, (subtree(cell, tenant), user))
        for tenant in lineage(cell, request.tenant)
        for field, user in (("limits", None), ("user_limits", request.user))
        for name, most in quota_of(cell, tenant).get(field, {}).items()
        if name in request.asks
    ]


def guarantees(cell):
    found = {name: dict(quota.get("guaranteed", {})) for name, quota in cell.quotas.items()}
    for name, quota in cell.quotas.items():
        for each in quota.get("scoped_guarantees", ()):
            found[name][f"{each['resource']}@{each['where'][0]['value']}"] = each["amount"]
    return {name: amounts for name, amounts in found.items() if amounts}


def could_be_covered(cell, request):
    """Whether a request's tenant or an ancestor is guaranteed a resource that it asks for."""
    own = [name for t in lineage(cell, request.tenant) for name in guarantees(cell).get(t, ())]
    return any(name.partition("@")[0] in request.asks for name in own)


def could_cover(cell, run):
    """Whether some guarantee of its tenant or an ancestor has a part in what a run holds."""
    own = [name for t in lineage(cell, run.request.tenant) for name in guarantees(cell).get(t, ())]
    return any(held_in_zones(cell, [run])[name] for name in own)


def is_within_guarantee(cell, request, beside_own=False):
    return bool(guarantors(cell, request, beside_own))


def guarantors(cell, request, beside_own=False):
    """The tenants whose guarantees have room for a request's next instance, the nearest first.

    The instance counts beside all the other work below each tenant.
    """
    if not could_be_covered(cell, request):
        return []
    facts = guarantees(cell), [*instances(cell, request, beside_own)], as_instance(cell, request)
    return [each for each in lineage(cell, request.tenant) if eviction.is_within(*facts, each)]


def may_reclaim(cell, request, guarantor, run):
    """Whether a request that is within this tenant's guarantee may evict a preemptible run."""
    found = instances(cell, None, beside_own=True)
    covers = eviction.covers(guarantees(cell), [*found])
    cover = next((covers[each] for each, runs in found.items() if run in runs), eviction.CELL)
    is_above = cover in [*lineage(cell, guarantor)[1:], eviction.CELL]
    if run.request.priority < request.priority:
        return is_above or cover == guarantor
    return is_above and run.request.tenant != request.tenant


def held_in_zones(cell, runs):
    """What these runs hold, also by the names of the scopes that they are in."""
    zones = {name: node["labels"]["zone"] for name, node in cell.nodes.items()}
    return sum([with_scopes(each.asks, zones.get(each.node)) for each in runs], Counter())


def zone_of(cell, request):
    """The zone that a waiting request names, if some node there is large enough for it."""
    zones = {
        node["labels"]["zone"]
        for node in cell.nodes.values()
        if all(node["resources"].get(name, 0) >= n for name, n in request.resources.items())
    }
    return next((each for each in zones if request.alternative.zones == {each}), None)


def as_instance(cell, request, size=None, runs=()):
    if runs:  # An update may not have reached them.
        holds = held_in_zones(cell, runs)
    else:
        asks = {name: n * (size or request.size) for name, n in request.asks.items()}
        holds = with_scopes(asks, zone_of(cell, request))
    terms = request.tenant, request.priority, holds, request.preemptible, request.preempt
    return eviction.Instance(request.id, *terms, tuple(lineage(cell, request.tenant)[1:]))


def instances(cell, evictor, beside_own):
    """Maps each instance or gang to its runs.

    Work with notice counts as gone, and an instance that awaits its victims counts as placed, with
    no runs.
    """
    groups = {}
    for each in cell.running:
        if not each.notice:
            groups.setdefault(each.request if each.request.gang else each, []).append(each)
    found = {as_instance(cell, runs[0].request, runs=runs): runs for runs in groups.values()}
    for request in cell.requests.values():
        awaited = cell.awaited(request) if beside_own or request is not evictor else []
        for each in awaited[:1] if request.gang else awaited:
            sizes = [sum(k.count for k in awaited)] if request.gang else [1] * each.count
            with alternatives.kept_by(cell, each):
                found |= {as_instance(cell, request, size): [] for size in sizes}
    return found


class Evictor:
    """Says whom a request's next instance, or its gang, may evict."""

    def __init__(self, cell, request, beside_own=False):
        self.request, self.instances = request, instances(cell, request, beside_own)
        self.facts = guarantees(cell), [*self.instances], as_instance(cell, request)

    def may_evict(self, victims):
        return eviction.may_evict(*self.facts, victims)

    def is_reclaim(self, victims):
        return eviction.is_reclaim(*self.facts, victims)

    def reason(self, victims, victim):
        return eviction.reason(*self.facts, victims, victim)

    def widest_sets(self):
        """The largest sets of victims for a preemption and for a reclaim.

        If any legal set of victims makes room, one of these does.
        """
        guaranteed, running, evictor = self.facts
        cover = eviction.covers(guaranteed, running)
        own_cover = eviction.cover_if_placed(guaranteed, running, evictor)
        above = eviction.covers_above(evictor, own_cover)
        exposed = [each for each, runs in self.instances.items() if runs and each.preemptible]
        lower = [each for each in exposed if each.priority < evictor.priority]
        lower = [each for each in lower if cover[each] in (own_cover, *above)]
        lent = [each for each in exposed if each.tenant != evictor.tenant and cover[each] in above]
        return [lower, [each for each in exposed if each in lower or each in lent]]
