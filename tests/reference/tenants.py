"""What tenants add to the rules: ranks, shares, limits and guarantees.

The other modules learn about quotas only from here. eviction.py has the rule of cover itself.
"""

from collections import Counter

from tests.reference import alternatives, eviction
from tests.reference.model import held_by

WITHIN_GUARANTEE = 10**6  # Added to a priority, it outranks every priority.


def set_quota(cell, event):
    cell.quotas[event["tenant"]] = event


def rank(cell, request, beside_own=False):
    """`beside_own` counts the instances for which the request already awaits room."""
    if is_within_guarantee(cell, request, beside_own):
        return request.priority + WITHIN_GUARANTEE
    return request.priority


def share(cell, tenant):
    """Its largest fraction of any resource, over its weight, in a cell that shares fairly."""
    if not any(each.get("guaranteed") or "weight" in each for each in cell.quotas.values()):
        return 0
    totals = Counter(cell.pools)
    for each in cell.nodes.values():
        totals.update(each["resources"])
    held = held_by([each for each in cell.running if each.request.tenant == tenant])
    largest = max([held[name] / total for name, total in totals.items()], default=0)
    return largest / cell.quotas.get(tenant, {}).get("weight", 1)


def limits(cell, request):
    """The limits that bind a request. Each has its resource, its amount and the tenants in it."""
    own = cell.quotas.get(request.tenant, {}).get("limits", {})
    return [(name, most, [request.tenant]) for name, most in own.items() if name in request.asks]


def guarantees(cell):
    return {name: q["guaranteed"] for name, q in cell.quotas.items() if q.get("guaranteed")}


def could_be_covered(cell, request):
    return bool(guarantees(cell).get(request.tenant, {}).keys() & request.asks)


def is_covered(cell, run):
    found = instances(cell, None, beside_own=True)
    cover = eviction.covers(guarantees(cell), [*found])
    return any(run in runs and cover[each] is not eviction.CELL for each, runs in found.items())


def is_within_guarantee(cell, request, beside_own=False):
    if not could_be_covered(cell, request):
        return False
    guaranteed = guarantees(cell)[request.tenant]
    own = [each for each in instances(cell, request, beside_own) if each.tenant == request.tenant]
    held = sum([each.holds for each in own], as_instance(request).holds)
    return all(held[name] <= guaranteed[name] for name in guaranteed.keys() & request.asks)


def as_instance(request, size=None, runs=()):
    holds = Counter({name: n * (size or request.size) for name, n in request.asks.items()})
    holds = held_by(runs) if runs else holds  # An update may not have reached them.
    terms = request.tenant, request.priority, holds, request.preemptible, request.preempt
    return eviction.Instance(request.id, *terms)


def instances(cell, evictor, beside_own):
    """Each instance or gang with its runs. Work with notice is gone, and its evictor placed."""
    groups = {}
    for each in cell.running:
        if not each.notice:
            groups.setdefault(each.request if each.request.gang else each, []).append(each)
    found = {as_instance(runs[0].request, runs=runs): runs for runs in groups.values()}
    for request in cell.requests.values():
        awaited = cell.awaited(request) if beside_own or request is not evictor else []
        for each in awaited[:1] if request.gang else awaited:
            sizes = [sum(k.count for k in awaited)] if request.gang else [1] * each.count
            with alternatives.kept_by(cell, each):
                found |= {as_instance(request, size): [] for size in sizes}
    return found


class Evictor:
    """Says whom a request's next instance, or its gang, may evict."""

    def __init__(self, cell, request, beside_own=False):
        self.request, self.instances = request, instances(cell, request, beside_own)
        self.facts = guarantees(cell), [*self.instances], as_instance(request)

    def may_evict(self, victims):
        return eviction.may_evict(*self.facts, victims)

    def is_reclaim(self, victims):
        return eviction.is_reclaim(*self.facts, victims)

    def reason(self, victims, victim):
        return eviction.reason(*self.facts, victims, victim)

    def widest_sets(self):
        """If any legal set of victims makes room, one of these does."""
        guaranteed, running, evictor = self.facts
        cover = eviction.covers(guaranteed, running)
        own_cover = eviction.covers(guaranteed, [*running, evictor])[evictor]
        exposed = [
            each
            for each, runs in self.instances.items()
            if runs and each.preemptible and cover[each] in (eviction.CELL, own_cover)
        ]
        lower = [each for each in exposed if each.priority < evictor.priority]
        return [lower, [each for each in exposed if each in lower or each.tenant != evictor.tenant]]
