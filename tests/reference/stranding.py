"""Applies non_preemptible.py, the limit on work that no guarantee could reclaim, to a cell."""

from tests.reference import non_preemptible, tenants


def applies(cell, request):
    return not request.preemptible and bool(tenants.guarantees(cell))


def allows(cell, runs):
    """Whether these may run where they are. They are one instance, or a whole gang."""
    if not applies(cell, runs[0].request):
        return True
    groups = {}
    for each in cell.running:
        if not (each.notice or each in runs):
            groups.setdefault(each.request if each.request.gang else each, []).append(each)
    capacities = {name: node["resources"] for name, node in cell.nodes.items()}
    devices = {name: node["devices"] for name, node in cell.nodes.items()}
    running, new = [as_instance(each) for each in groups.values()], as_instance(runs)
    return non_preemptible.may_place(
        capacities, tenants.guarantees(cell), running, new, cell.pools, devices
    )


def as_instance(runs):
    request, members = runs[0].request, [(each.node, each.asks) for each in runs]
    terms = {"tenant": request.tenant, "priority": request.priority}
    return terms | {"preemptible": request.preemptible, "members": members}
