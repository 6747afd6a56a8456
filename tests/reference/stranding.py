"""Applies non_preemptible.py, the limit on work that no guarantee could reclaim, to a cell."""

from tests.reference import non_preemptible, tenants
from tests.reference.model import AWAITED, BOOKING, HOLD, Run


def applies(cell, request):
    return not request.preemptible and bool(tenants.guarantees(cell))


def share_a_limit(cell, request, other):
    """Whether the stranding limit binds both requests, for the same tenant and resource."""
    if not (applies(cell, request) and applies(cell, other) and request.tenant == other.tenant):
        return False
    names = {name.partition("@")[0] for each in tenants.guarantees(cell).values() for name in each}
    return bool(names & request.asks.keys() & other.asks.keys())


def allows(cell, runs, kept, replaces=()):
    """Whether the stranding limit allows these runs, which are one instance or a whole gang.

    They are charged beside all that runs at their start, and the kept room that they run into.
    What their own tenant's work holds counts together only where it overlaps.
    """
    request = runs[0].request
    if not applies(cell, request):
        return True
    start, end = max(cell.now, request.start_at), runs[0].ends_at
    running = [each for each in cell.running if each.leaves_at > start and each not in runs]

    def is_others(other):
        return other.tenant != request.tenant

    def is_crossed(each):
        is_others_hold = each.kind == HOLD and is_others(owner_of(cell, each))
        return each.kind == AWAITED or each.start < end or is_others_hold

    kept = [each for each in kept if is_crossed(each) and start < each.end]
    is_borrowed = start == cell.now and is_borrowed_now(cell, runs, running, kept)
    for moment in {start, *[each.start for each in kept if start < each.start < end]}:
        then = [each for each in running if is_others(each.request) or moment < each.leaves_at]
        active = [k for k in kept if is_others(owner_of(cell, k)) or k.start <= moment < k.end]
        gone = [each for each in running if each not in then]
        if not allows_beside(cell, runs, then, active, replaces, is_borrowed, gone):
            return False
    return True


def is_borrowed_now(cell, runs, running, kept):
    """Whether no guarantee would cover these. Room that is awaited counts as placed."""
    placed = [each for each in running if not each.notice]
    placed += runs_in(cell, [each for each in kept if each.kind == AWAITED])
    new = as_instance(cell, runs)
    tree = tenants.guarantees(cell), tenants.parents(cell)
    borrowed = non_preemptible.borrowed(*tree, [*as_instances(cell, placed), new])
    return any(each is new for each in borrowed)


def allows_beside(cell, runs, running, kept, replaces, is_borrowed, gone):
    """Whether the stranding limit allows these runs at one moment.

    Work with notice, and a booking that is only in line, are charged only for what they hold. Work
    that is `gone` by this moment is charged only for what it strands.
    """
    firm = [each for each in running if not each.request.preemptible]
    others = as_instances(cell, [each for each in firm if not each.notice])
    others += as_instances(cell, [each for each in firm if each.notice], is_borrowed=False)
    others += as_instances(cell, runs_in(cell, [each for each in kept if each.kind != BOOKING]))
    bookings = [each for each in kept if each.kind == BOOKING]
    bookings.sort(key=lambda each: (owner_of(cell, each).arrival, each.index))
    for each in as_instances(cell, runs_in(cell, [k for k in bookings if was_booked(k)])):
        others.append(as_booked(cell, others, each))
    in_line = runs_in(cell, [each for each in bookings if not was_booked(each)])
    others += as_instances(cell, in_line, is_borrowed=False)
    others += as_instances(cell, [each for each in running if each not in firm and not each.notice])

    new, old = as_instance(cell, runs), as_instance(cell, replaces) if replaces else None
    if runs[0].request.start_at > cell.now:
        new = as_booked(cell, others, new)
    else:
        new |= {"is_borrowed": is_borrowed}
    others += [each | {"is_gone": True} for each in borrowed_among(cell, gone)]
    capacities = {None: {}}
    for name, node in cell.nodes.items():
        capacities[name] = tenants.with_scopes(node["resources"], node["labels"]["zone"])
    devices = {name: node["devices"] for name, node in cell.nodes.items()}
    facts = capacities, tenants.guarantees(cell), others, new, cell.pools, devices
    return not non_preemptible.too_little(*facts, old, tenants.parents(cell))


def borrowed_among(cell, runs):
    """Those of these runs' instances that are not preemptible, and are borrowed now."""
    firm = [each for each in cell.running if not (each.request.preemptible or each.notice)]
    own = [each for each in firm if each in runs]
    instances = as_instances(cell, firm) if own else []
    borrowed = non_preemptible.borrowed(tenants.guarantees(cell), tenants.parents(cell), instances)
    found = [each for each in borrowed if any(run in own for run in each["runs"])]
    return [each | {"is_borrowed": True} for each in found]


def as_booked(cell, earlier, instance):
    """A window is covered only if the guarantee has room for it beside all of the earlier work."""
    tree = tenants.guarantees(cell), tenants.parents(cell)
    own = {name for t in tenants.lineage(cell, instance["tenant"]) for name in tree[0].get(t, ())}
    earlier = [each for each in earlier if not each["preemptible"]]
    used = own & non_preemptible.holds(instance).keys()
    is_beyond = any(
        non_preemptible.committed(*tree, [*earlier, instance], name)
        > non_preemptible.committed(*tree, earlier, name)
        for name in used
    )
    return instance | {"is_borrowed": is_beyond or not used}


def was_booked(kept):
    """Whether a booking was promised its window, though it may be late."""
    return kept.is_promise or kept.is_guaranteed


def owner_of(cell, kept):
    return cell.requests[kept.request].owner


def runs_in(cell, kept):
    ones = [one for each in kept for one in each.one_by_one()]
    runs = [Run(owner_of(cell, each), -1, each.node, each.grants) for each in ones]
    return [each for each in runs if not each.request.preemptible]


def as_instances(cell, runs, **terms):
    groups = {}
    for each in runs:
        groups.setdefault(each.request if each.request.gang else each, []).append(each)
    return [as_instance(cell, each) | terms for each in groups.values()]


def as_instance(cell, runs):
    request = runs[0].request
    members = [(each.node, tenants.held_in_zones(cell, [each])) for each in runs]
    terms = {"tenant": request.tenant, "priority": request.priority}
    return terms | {"preemptible": request.preemptible, "members": members, "runs": runs}
