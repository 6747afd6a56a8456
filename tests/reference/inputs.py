"""What each input changes. None of them places anything."""

from tests.reference import ending, tenants
from tests.reference.model import Request


def set_node(cell, event):
    cell.nodes[event["id"]] = event


def remove_node(cell, event):
    cell.cordoned.discard(event["id"])
    lost = [each for each in cell.running if each.node == event["id"]]
    ending.requeue(cell, lost, "node_lost", None)
    cell.nodes.pop(event["id"], None)


def cordon(cell, event):
    cell.cordoned.add(event["id"])


def uncordon(cell, event):
    cell.cordoned.discard(event["id"])


def set_pool(cell, event):
    cell.pools[event["name"]] = event["resource"]


def allocate(cell, event):
    fields = {k: v for k, v in event.items() if k not in ("type", "constraints", "after")}
    request = Request(arrival=len(cell.requests) + len(cell.outcomes), **fields)
    request.zone = event["constraints"][0]["value"] if "constraints" in event else None
    request.after = event["after"][0]["request"] if "after" in event else None
    request.waiting = list(range(request.count))
    cell.requests[request.id] = request


def release(cell, event):
    ending.close(cell, cell.requests[event["id"]], "released")


def exited(cell, event):
    (run,) = [each for each in cell.running if f"a-{each.number}" == event["allocation"]]
    if run.notice and run.notice[0] != "time_limit":
        ending.requeue(cell, [run], *run.notice)
        return
    ending.release(cell, run, "finished", None)
    if not (run.request.waiting or cell.runs_of(run.request)):
        ending.close(cell, run.request, "finished")


HANDLERS = {
    "node": set_node,
    "remove_node": remove_node,
    "cordon": cordon,
    "uncordon": uncordon,
    "quota": tenants.set_quota,
    "pool": set_pool,
    "allocate": allocate,
    "release": release,
    "exited": exited,
}
