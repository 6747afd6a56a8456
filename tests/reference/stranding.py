"""Applies non_preemptible.py, the limit on work that no guarantee could reclaim, to a cell."""

from tests.reference import non_preemptible, tenants
from tests.reference.model import AWAITED, Run


def applies(cell, request):
    return not request.preemptible and bool(tenants.guarantees(cell))


def allows(cell, runs, kept, replaces=()):
    """Whether these may run where they are. They are one instance, or a whole gang.

    They are charged beside all that runs at their start, and the kept room that they run into.
    """
    request = runs[0].request
    if not applies(cell, request):
        return True
    start, end = max(cell.now, request.start_at), runs[0].ends_at
    others = [r for r in cell.running if r.leaves_at > start and not (r.notice or r in runs)]
    for each in kept:
        if (each.kind == AWAITED or each.start < end) and start < each.end:
            owner = cell.requests[each.request].owner
            others += [Run(owner, -1, each.node, one.grants) for one in each.one_by_one()]
    groups = {}
    for each in others:
        groups.setdefault(each.request if each.request.gang else each, []).append(each)
    capacities = {None: {}}
    for name, node in cell.nodes.items():
        capacities[name] = tenants.with_scopes(node["resources"], node["labels"]["zone"])
    devices = {name: node["devices"] for name, node in cell.nodes.items()}
    running, new = [as_instance(cell, each) for each in groups.values()], as_instance(cell, runs)
    facts = capacities, tenants.guarantees(cell), running
    old = as_instance(cell, replaces) if replaces else None
    return not non_preemptible.too_little(
        *facts, new, cell.pools, devices, old, tenants.parents(cell)
    )


def as_instance(cell, runs):
    request, members = (
        runs[0].request,
        [(each.node, tenants.held_in_zones(cell, [each])) for each in runs],
    )
    terms = {"tenant": request.tenant, "priority": request.priority}
    return terms | {"preemptible": request.preemptible, "members": members}
