"""What each input changes. None of them places anything."""

from dataclasses import fields, replace
from itertools import count

from tests.reference import (
    alternatives,
    closures,
    ending,
    handover,
    placing,
    policy,
    rollouts,
    services,
    suspects,
    tenants,
    unavailable,
)
from tests.reference.model import Request

# The fields of a request that histories update.
CHANGEABLE = "alternatives", "alternative", "priority", "count", "suspended", "grace", "retries"
CHANGEABLE += "on_drain", "max_unavailable"


def set_node(cell, event):
    """`offers` has each amount and each item. `resources` has the totals."""
    offers, totals, devices = {}, {}, []
    for name, offer in event["resources"].items():
        if isinstance(offer, dict):
            offers |= {f"{name}/{item}": 1 for item in offer["items"]}
            totals[name] = len(offer["items"])
            devices.append(name)
        else:
            offers[name] = totals[name] = offer
    cell.nodes[event["id"]] = event | {"offers": offers, "resources": totals, "devices": devices}


def remove_node(cell, event):
    cell.closures = [each for each in cell.closures if each.node != event["id"]]
    lost = [each for each in cell.running if each.node == event["id"]]
    ending.requeue(
        cell, [each for each in lost if not handover.is_stopping(each)], "node_lost", None
    )
    cell.running = [each for each in cell.running if each.node != event["id"]]
    cell.nodes.pop(event["id"], None)
    suspects.clear(cell, event["id"])
    suspects.keep_to_the_most(cell)


def uncordon(cell, event):
    """An uncordon also clears a suspect node, and then does not cancel any planned cordon."""
    if "item" not in event and event["id"] in suspects.suspects(cell):
        suspects.clear(cell, event["id"])
        own = [each for each in cell.closures if (each.node, each.item) == (event["id"], None)]
        if all(each.begins > cell.now for each in own):
            return
    closures.uncordon(cell, event)


def set_pool(cell, event):
    cell.pools[event["name"]] = event["resource"]


def as_request(name, body):
    known = {each.name for each in fields(Request)} - {"id", "after", "alternatives"}
    listed = alternatives.listed_in(body)
    request = Request(name, 0, listed, listed[0], **{k: v for k, v in body.items() if k in known})
    request.after = body["after"][0]["request"] if "after" in body else None
    request.sent = body
    request.preemptible &= not request.is_booking
    return request


def enqueue(cell, request):
    cell.arrivals += 1
    request.arrival, cell.requests[request.id] = cell.arrivals, request


def allocate(cell, event):
    request = cell.requests.get(event["id"])
    new = as_request(event["id"], policy.completed(cell, event, request))
    if field := policy.refusal(cell, event, new, request):
        assert field in cell.expect("rejected")["error"].partition(":")[0]
    elif request:
        update(cell, request, new)
    else:
        new.waiting = list(range(new.count))
        enqueue(cell, new)


def update(cell, request, new):
    """Applies an update.

    Failed instances start afresh, and running instances are updated later, in the request's turns.
    """
    if all(getattr(new, name) == getattr(request, name) for name in CHANGEABLE):
        placing.announce(cell, cell.runs_of(request))
        return
    asked = [[replace(a, after_waiting=0) for a in each.alternatives] for each in (request, new)]
    request.revision += asked[0] != asked[1]
    for name in (*CHANGEABLE, "sent"):
        setattr(request, name, getattr(new, name))
    request.waiting, request.backoff = sorted([*request.waiting, *request.backoff]), {}
    request.failures.clear()
    request.failed_on = dict.fromkeys(request.failed_on, 1)
    cell.kept = [each for each in cell.kept if each not in cell.awaited(request)]
    scale(cell, request)
    request.out &= {*request.waiting, *[each.index for each in cell.runs_of(request)]}
    if request.suspended:
        ending.evict(cell, cell.runs_of(request), "suspended", None)
    runs = cell.runs_of(request)
    if not (any(each.is_outdated for each in runs) or (request.gang and request.waiting)):
        placing.announce(cell, runs)
    ending.close_if_done(cell, request)


def scale(cell, request):
    """A lower count drops the instances that wait first, and then the highest indexes."""
    runs = {each.index: each for each in cell.runs_of(request)}
    while len(indexes := [*request.waiting, *request.finished, *runs]) != request.count:
        if len(indexes) < request.count:
            vacant = next(each for each in count() if each not in indexes)
            request.waiting = sorted([*request.waiting, vacant])
        elif request.waiting:
            request.waiting.pop()
        elif max(indexes) in runs:
            ending.release(cell, runs.pop(max(indexes)), "scaled_down", None)
        else:
            request.finished.remove(max(indexes))


def release(cell, event):
    request = cell.requests[event["id"]]
    if run := request.instance:
        request.instance = None
        services.vacate(cell, run)
    ending.close(cell, request, "released")
    if request.calls:
        rollouts.count_back_in(cell, request.calls)


def started(cell, event):
    (run,) = [each for each in cell.running if f"a-{each.number}" == event["allocation"]]
    if run.started:
        return
    run.started_at = cell.now
    if run.request.service:
        services.started(cell, run)
    else:
        unavailable.started(run)


def exited(cell, event):
    (run,) = [each for each in cell.running if f"a-{each.number}" == event["allocation"]]
    request, is_ok = run.request, event.get("ok", True)
    run.has_exited = True
    if request.service:
        rollouts.note_exit(cell, run)
    if handover.is_stopping(run):
        cell.running.remove(run)
    elif run.notice and run.notice[0] != "time_limit":
        ending.requeue(cell, [run], *run.notice)
    elif run.notice:
        ending.run_out(cell, run)
    elif not is_ok:
        ending.fail(cell, run)
        suspects.failed(cell, run)
    else:
        suspects.clear(cell, run.node)
        ending.release(cell, run, "finished", None)
        if not request.service:
            request.finished.append(run.index)
            request.failed_on.pop(run.node, None)
            ending.close_if_done(cell, request)


def add_service(cell, event):
    if service := cell.requests.get(f"service:{event['name']}"):
        services.change(cell, service, event)
        return
    service = as_request(f"service:{event['name']}", event["allocation"])
    service.service = event
    enqueue(cell, service)


def resolve(cell, event):
    service = cell.requests[f"service:{event['service']}"]
    caller = as_request(event["id"], service.service["allocation"])
    caller.calls = service
    enqueue(cell, caller)


def is_a_loss(cell, event):
    """Whether an input may take away promised room, or change what a promise counted on."""
    is_update = event["type"] == "allocate" and event["id"] in cell.requests
    return is_update or event["type"] in ("remove_node", "cordon", "drain", "quota", "service")


HANDLERS = {
    "node": set_node,
    "remove_node": remove_node,
    "cordon": closures.cordon,
    "drain": closures.cordon,
    "uncordon": uncordon,
    "quota": tenants.set_quota,
    "pool": set_pool,
    "allocate": allocate,
    "release": release,
    "exited": exited,
    "service": add_service,
    "resolve": resolve,
    "started": started,
}
