"""Nodes, requests, resolves and pools."""

from collections import Counter
from collections.abc import Sequence
from math import inf

import msgspec

from allot.views import stopping
from allot.views.cordons import cordons, item_statuses
from allot.views.links import place, reserved
from allot.views.resources import grants, holders, out_of_use, resource
from allot.views.values import View, moment, unit_field
from scheduler.events.durations import timestamp
from scheduler.events.quantities import to_number
from scheduler.model.cell import Cell
from scheduler.model.covers import is_borrowed
from scheduler.model.entities import Allocation, Node, Request, Resolve, Waiter
from scheduler.model.instances import BOOKED, EVICTING, FAILED, FINISHED
from scheduler.model.timeline import PAUSED, Reservation
from scheduler.specs.network import NOWHERE

_RESERVATIONS_SHOWN = 100
_STOPPING_SHOWN = 100


def node(cell: Cell, each: Node) -> View:
    fingerprint, ended = each.fingerprint, stopping.among(each.allocations)
    return {
        "id": each.id,
        "status": each.status,
        **cordons(cell, each.id),
        "address": fingerprint.address,
        "site": fingerprint.site,
        "labels": {
            k: v for k, v in fingerprint.labels.items() if k not in ("node.id", "node.site")
        },
        "taints": sorted(fingerprint.taints),
        "reports": fingerprint.reports,
        "machine": fingerprint.machine,
        "instances": len(each.allocations) - len(ended),
        **still_stopping(cell, ended),
        "resources": {n: resource(cell, each.resources[n]) for n in sorted(each.resources)},
        **item_statuses(cell, each.id),
    }


def node_in_full(cell: Cell, each: Node) -> View:
    view, held = node(cell, each), list(each.allocations)
    granted = [(a, g) for a in held for g in a.grants]
    for name, shown in view["resources"].items():
        shown |= holders(cell, each.resources[name], granted, cell.items.of_resource(each.id, name))
    kept = list(cell.timelines.of(each).reservations)
    view["allocations"] = [allocation(cell, a) for a in stopping.running(held)]
    return view | reservations(cell, kept)


def still_stopping(cell: Cell, ended: Sequence[Allocation]) -> View:
    """The first 100 of these stopping allocations, and how many there are."""
    shown = [stopping_allocation(cell, each) for each in ended[:_STOPPING_SHOWN]]
    return {"stopping": shown, "stopping_total": len(ended)}


def stopping_allocation(cell: Cell, each: Allocation) -> View:
    return _identity(each) | _granted(cell, each) | stopping.handover(each)


def reservations(cell: Cell, kept: Sequence[Reservation]) -> View:
    """The first 100 by their start, and how many there are."""
    kept = by_start(kept)
    shown = [reservation(cell, each) for each in kept[:_RESERVATIONS_SHOWN]]
    return {"reservations": shown, "reservations_total": len(kept)}


def by_start(kept: Sequence[Reservation]) -> list[Reservation]:
    """Those that keep any room, the earliest first."""
    kept = [each for each in kept if each.purpose is not PAUSED]
    return sorted(kept, key=lambda each: (each.start, each.waiter.id, each.index, each.node.id))


def booked(cell: Cell, each: Waiter) -> View:
    return reservations(cell, cell.timelines.windows_of(each))


def reservation(cell: Cell, each: Reservation) -> View:
    return {
        "purpose": each.purpose.value,
        "request": each.waiter.id,
        "node": each.node.id,
        "keeps_node": each.keeps_node,
        "instances": each.count,
        "alternative": each.alternative,
        **_granted(cell, each),
        "start_at": moment(each.start) if each.is_sure else None,
        "ends_at": moment(each.end) if each.is_sure else None,
    }


def allocation(cell: Cell, each: Allocation) -> View:
    notice = each.notice
    return {
        **_identity(each),
        "holder": each.request.body.spec.holder,
        "placed_at": each.placed_at and timestamp(each.placed_at),
        "started": each.started,
        "started_at": each.started_at and timestamp(each.started_at),
        "ends_at": moment(each.ends_at),
        "interrupted_at": each.interrupted_at and timestamp(each.interrupted_at),
        "borrowed": is_borrowed(cell, each),
        "alternative": each.alternative,
        "notice": notice
        and {"reason": notice.reason, "by": notice.by, "deadline": moment(notice.deadline)},
        **_granted(cell, each),
        "reserved": reserved(each.paths),
    }


def _identity(each: Allocation) -> View:
    return {
        "allocation": each.id,
        "request": each.request.id,
        "index": each.index,
        "node": each.node.id,
        "fence": each.fence,
    }


def _granted(cell: Cell, each: Allocation | Reservation) -> View:
    return {
        "grants": grants(cell, each.grants, each.node.resources),
        "pools": grants(cell, each.pools, cell.pools.resources),
    }


def find_waiter(cell: Cell, name: str) -> Waiter | None:
    """The request or resolve with this id, or else the request of this running allocation."""
    found = cell.allocations.get(name)
    return cell.waiter(name) or (found.request if found and not found.handover else None)


def waiter(cell: Cell, each: Waiter) -> View:
    view = _request(cell, each) if isinstance(each, Request) else _resolve(cell, each)  # type: ignore[arg-type]
    if each.since is not None:
        view["since"] = timestamp(each.since)
    if pending := each.last_pending:
        shown = ["cause", "possible", "message", "nodes", "blocked", "fixes"]
        shown += ["expected_start", "alternative"]
        view["pending"] = {
            name: msgspec.to_builtins(getattr(pending, name), builtin_types=()) for name in shown
        }
    return view


def _request(cell: Cell, each: Request) -> View:
    wanted, running = each.requirements, each.allocations.values()
    bookings = cell.timelines.windows_of(each)
    last_end = max([a.ends_at for a in running], default=inf)
    return {
        "id": each.id,
        "type": "service" if each.service else "allocate",
        "status": _status(each),
        "tenant": each.requirements.tenant,
        "priority": each.priority,
        "count": len(each.allocations) + each.unplaced if each.service else each.body.spec.count,
        "placed": len(each.allocations),
        "unplaced": each.unplaced,
        "booked": each.instances.count(BOOKED),
        "evicting": each.instances.count(EVICTING),
        "finished": each.instances.count(FINISHED),
        "failed": each.instances.count(FAILED),
        "stopping_total": len(cell.stopping.get(each.id, ())),
        "holder": each.body.spec.holder,
        "locked": each.is_locked,
        "retries": _retries(each.body.spec.retries),
        "max_running": each.body.spec.max_running,
        "on_failure": "continue" if each.body.spec.continues else "close",
        "after": [
            {"request": after.request, "on": after.on, "met": after not in each.unmet}
            for after in each.body.spec.after
        ],
        "alternatives": _alternatives(each),
        "borrowed": sum([is_borrowed(cell, a) for a in running]),
        "nodes": sorted({a.node.id for a in running} | {r.node.id for r in bookings}),
        "run_for": _run_for(each),
        "grace": cell.grace_of(each),
        "start_at": moment(wanted.start_at),
        "ends_at": moment(wanted.ends_at(inf) if wanted.is_booking else last_end),
        "body": msgspec.json.decode(each.body.written),
        "meta": each.meta,
    }


def _retries(most: float | None) -> int | str | None:
    return None if most is None else "unlimited" if most == inf else int(most)


def _alternatives(request: Request) -> list[View]:
    if not request.lists_alternatives:
        return []
    placed = Counter([each.alternative for each in request.allocations.values()])
    return [
        {
            "run_for": each.run_for,
            "after_waiting": each.after_waiting,
            "counts": each.after_waiting <= request.waited,
            "placed": placed[each.alternative],
        }
        for each in request.body.spec.alternatives
    ]


def _run_for(request: Request) -> float | None:
    """Its time limit, unless its alternatives have different ones."""
    limits = {each.run_for for each in request.body.spec.alternatives}
    return limits.pop() if len(limits) == 1 else None


def _status(each: Request) -> str:
    has = "placed" if each.allocations else "booked" if each.instances.count(BOOKED) else None
    if each.unplaced:
        return f"partly {has}" if has else "pending"
    return has or "placed"


def _resolve(cell: Cell, each: Resolve) -> View:
    query, service = each.query, cell.services.get(each.query.service)
    return {
        "id": each.id,
        "type": "resolve",
        "status": "resolved" if each.answered else "pending",
        "service": query.service,
        "tenant": each.tenant or (service.spec.requirements.tenant if service else None),
        "priority": each.priority,
        "count": 1,
        "placed": int(each.answered),
        "unplaced": each.unplaced,
        "nodes": [each.instance.node.id] if each.instance else [],
        "allocation": each.instance.id if each.instance else None,
        "from": None if query.caller == NOWHERE else place(query.caller),
        "perf": (service.need_of(query).perf if service else query.perf).given,
        "avoid": list(query.avoid),
        "reserved": reserved(each.paths),
    }


def pool(cell: Cell, name: str) -> View:
    each = cell.pools.resources[name]
    held = [(a, g) for a in cell.pools.holders[name] for g in a.pools]
    view = {"name": name} | resource(cell, each) | item_statuses(cell, "", name)
    view |= still_stopping(cell, stopping.among(cell.pools.holders[name]))
    return view | holders(cell, each, held, cell.items.of_resource("", name))


def usage(cell: Cell) -> dict[str, View]:
    """Capacity and use by resource, over nodes that are not down. Ratios are left out."""
    capacity: Counter[str] = Counter()
    free: Counter[str] = Counter()
    for each in cell.nodes.values():
        if not each.down:
            for name, held in each.resources.items():
                if held.offer.kind != "ratio":
                    capacity[name] += held.offer.capacity
                    free[name] += held.free
    closed: Counter[str] = Counter()
    for each in filter(None, map(cell.nodes.get, cell.items.by_node)):
        if not each.down:
            closed.update({name: out_of_use(held) for name, held in each.resources.items()})
    return {
        name: {"capacity": to_number(total), "used": to_number(total - free[name])}
        | ({"out_of_use": to_number(closed[name])} if closed[name] else {})
        | unit_field(name, cell.unit_of(name))
        for name, total in sorted(capacity.items())
    }
