"""A cell as plain values to compare, and the invariants that its indexes must keep."""

from collections import Counter

import msgspec

from scheduler.events import outbound
from scheduler.model import covers
from scheduler.model.instances import EVICTING, MIGRATING, OUTDATED, RUNNING
from scheduler.store import documents


def picture(cell):
    """Everything about a cell that must outlive a restart."""
    pools, timelines = cell.pools, cell.timelines
    return {
        "counters": (cell.epoch, cell.seq, cell.arrivals, cell.serial),
        "nodes": {name: _node(each) for name, each in cell.nodes.items()},
        "cordons": dict(cell.cordons),
        "pools": {
            name: (name in pools.specs and pools.specs[name].written, _resource(each))
            for name, each in pools.resources.items()
        },
        "holders": {name: _ids(each) for name, each in pools.holders.items()},
        "holders by item": {key: _ids(each) for key, each in pools.by_item.items()},
        "preemptible": {
            (priority, tenant): _ids(each)
            for priority, level in cell.preemptible.items()
            for tenant, each in level.items()
        },
        "tenants": {
            name: (t.quota, t.instances, t.limits, t.scoped_limits, t.guarantees, _sums(t))
            for name, t in cell.tenants.items()
        },
        "sharing": (cell.fair_quotas, cell.guaranteed, cell.guaranteed_scopes, _sums(cell.root)),
        "stranded": dict(covers.stranded(cell)),
        "accounts": cell.accounts and {a: _sums_of(cell, a) for a in cell.accounts.all()},
        "usage": cell.usage.by_owner,
        "links": (cell.links.measurements, cell.links.measured_at),
        "bandwidth": {key: cell.links.left_of(key) for key in cell.links.slots},
        "services": {name: _service(each) for name, each in cell.services.items()},
        "requests": {name: _request(request) for name, request in cell.requests.items()},
        "resolves": {name: _resolve(resolve) for name, resolve in cell.resolves.items()},
        "allocations": {name: _allocation(each) for name, each in cell.allocations.items()},
        "closed": {
            name: (c.body.spec, *msgspec.structs.astuple(c)[1:]) for name, c in cell.closed.items()
        },
        "history": (cell.history.span, cell.history.marks, cell.history.outcomes),
        "dependents": {name: {r.id for r in each} for name, each in cell.dependents.items()},
        "workload": documents.text(documents.of_workload(cell.workload)),
        "timers": cell.timers,
        "listings": cell.listings,
        "planned": dict(cell.planned),
        "items": (cell.items.by_node, cell.items.cordoned, cell.items.planned_in),
        "cleanups": msgspec.json.decode(outbound.encode(cell.items.cleanups)),
        "reservations": {
            waiter.id: (waiter.standing, [_reservation(each) for each in kept])
            for waiter, kept in (timelines.held | timelines.holds | timelines.booked).items()
        },
        "timelines": {
            getattr(owner, "id", owner): (_ids(each.ending), len(each.reservations))
            for owner, each in timelines.by_owner.items()
        },
    }


def validate(cell):
    """Each instance's state agrees with its allocation, and with the index by state."""
    for request in cell.requests.values():
        states = {index: each.state for index, each in request.instances.by_index.items()}
        placed = {i: s for i, s in states.items() if s in (RUNNING, OUTDATED, MIGRATING, EVICTING)}
        assert placed == {index: each.state for index, each in request.allocations.items()}
        indexed = {i: s for s, indexes in request.instances.by_state.items() for i in indexes}
        assert indexed == {index: state for index, state in states.items() if state is not RUNNING}
        assert all(request.instances.by_state.values())
        assert request.service or request.surplus or len(states) == request.body.spec.count
    everywhere = Counter(each.id for node in cell.nodes.values() for each in node.allocations)
    everywhere.update(each.id for r in cell.requests.values() for each in r.placed())
    everywhere.update(each.id for stopping in cell.stopping.values() for each in stopping)
    assert everywhere == dict.fromkeys(cell.allocations, 2)


def _sums(t):
    sums = t.used, t.scoped, t.leaving, t.non_preemptible, t.promised_below, t.committed
    return [*map(_but_for_zeros, sums)]


def _sums_of(cell, account):
    sums = cell.accounts.of(account)
    return sums.instances, _but_for_zeros(sums.used)


def _but_for_zeros(amounts):
    return {name: amount for name, amount in amounts.items() if amount}


def _reservation(each):
    return each.purpose, each.node.id, msgspec.structs.astuple(each)[4:]


def _ids(allocations):
    return [each.id for each in allocations]


def _node(node):
    resources = {name: _resource(each) for name, each in node.resources.items()}
    state = node.status, node.is_moving, node.health
    return node.row, node.written, state, resources, _ids(node.allocations)


def _resource(each):
    held = dict(each.held), [getattr(each, n, 0) for n in ("taken", "closed", "closed_for_good")]
    return each.offer.kind, each.free, each.fullness, each.used, held, each.rotation


def _waiter(waiter):
    pending = waiter.last_pending and msgspec.json.decode(outbound.encode(waiter.last_pending))
    hold = waiter.hold_from, waiter.replan_at, waiter.times_given_way
    return waiter.priority, waiter.arrival, waiter.token, waiter.since, pending, hold


def _request(r):
    states = {index: each.state for index, each in r.instances.by_index.items()}
    failures = r.failures and (dict(r.failures.by_instance), list(r.failures.by_node.items()))
    failures = failures if failures and any(failures) else None
    flags = (
        r.closing,
        r.is_announcing,
        r.is_rebalancing,
        r.out,
        r.is_broken,
        r.unmet,
        r.unmeetable,
        r.results,
        r.waited,
        r.lacks_room_since,
        r.tokens,
        r.is_locked,
        r.has_stopped,
    )
    waits = r.body.spec.wait is not None and r.instances.pending_since()
    flags = flags, r.attempts or None, r.last_failure
    return _waiter(r), waits, r.body.spec, r.meta, r.revision, r.attempt, states, failures, flags


def _service(each):
    table = each.table
    callers = {index: count for index, count in enumerate(table.callers.tolist()) if count}
    current = table.is_current.nonzero()[0].tolist()
    flags = [column.nonzero()[0].tolist() for column in (table.is_open, table.is_started)]
    rollout = each.pause, list(each.out.items()), table.started, flags
    return each.spec, each.changed_at, callers, current, table.outdated.keys(), rollout


def _resolve(r):
    return _waiter(r), r.query, r.ttl, r.instance and r.instance.id, r.answered, r.reused, r.paths


def _allocation(a):
    where = a.request.id, a.index, a.node.id, a.grants, a.pools, a.ranked_by
    times = a.placed_at, a.started, a.started_at, a.ends_at, a.leaves_at, a.notice
    return (
        where,
        times,
        a.meta,
        a.revision,
        a.serial,
        a.replaces,
        a.image,
        a.is_borrowed,
        a.has_draining_item,
        a.resized_at,
        a.lost,
        a.paths,
        a.interrupted_at,
        a.alternative,
        a.fence,
        a.handover,
        a.command,
        a.attempt,
    )
