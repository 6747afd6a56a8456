"""Writes the dump of the present storage format, while that is unreleased.

    python -m tests.scheduler.store.write_dump

The cell is that of format 1, after events that store all that has been added since.
"""

import json
import tempfile
from pathlib import Path

from allot.local.servers import RedisServer
from scheduler.events.durations import timestamp
from scheduler.store.keys import FORMAT
from tests.support.cell import allocate, node
from tests.support.dumps import dump_of, dump_path, load_dump, migrate_cell
from tests.support.rig import RedisRig


def over_time(now):
    """A limit, a notice with the room that it frees, a booking and a planned drain."""
    lab = {"constraints": [{"label": "node.id", "op": "==", "value": "lab"}], "priority": 500}
    later = {"start_at": timestamp(now + 7200), "until": timestamp(now + 9000), "reason": "why"}
    return [
        node("lab", board=["b0"]),
        {"type": "drain", "id": "lab", "let_finish": True} | later,
        allocate("limited", board=1) | lab | {"run_for": "30m", "grace": "5m"},
        allocate("window", board=1) | lab | {"start_at": timestamp(now + 3600), "run_for": "10m"},
    ]


def sharing():
    """Guarantees, a scoped limit, past use and borrowed work."""
    scope = {"resource": "seat", "where": [{"label": "node.id", "op": "exists"}], "limit": 2}
    quota = {"guaranteed": {"seat": 1}, "weight": 2, "max_priority": 1000, "scoped_limits": [scope]}
    return [
        node("shared", seat=2),
        {"type": "quota", "tenant": "web"} | quota,
        allocate("borrower", seat=1) | {"tenant": "web", "count": 2, "priority": 1000},
    ]


def devices():
    """A share by size with labels, an item that is cordoned, and one that is to be cleaned."""
    items = [{"id": f"d{i}", "labels": {"slot": i}, "capacity": "16GiB"} for i in range(3)]
    offer = {"kind": "dynamic", "shareable": True, "cleanup": True, "items": items}
    sized = {"match": [{"resources": ["card"], "label": "slot"}], "priority": 1000}
    return [
        node("rack", card=offer),
        {"type": "cordon", "id": "rack", "resource": "card", "item": "d0", "reason": "fan"},
        allocate("sized", card={"amount": "4GiB"}) | sized,
        allocate("used", card=["d2"]) | {"priority": 1000},
        {"type": "release", "id": "used"},
    ]


def jobs():
    """An array with an instance that has failed for good, and a request that waits for it."""
    array = {"count": 3, "max_running": 1, "retries": 0, "on_failure": "continue", "priority": 1000}
    return [allocate("array") | array, allocate("next") | {"after": [{"request": "array"}]}]


def services():
    """Bandwidth that a caller and a job reserve, and an instance that awaits its successor."""
    at_the_edge = {"constraints": [{"label": "node.id", "op": "==", "value": "edge"}]}
    service = {"type": "service", "name": "cdn", "replace_on_change": True, "await_start": True}
    service |= {"allocation": at_the_edge, "perf": {"reserve_mbps": 300}}
    to = [{"node": "edge", "bandwidth_mbps": 1000}]
    return [
        node("edge"),
        {"type": "links", "from": {"site": "home"}, "to": to},
        service,
        {
            "type": "resolve",
            "id": "viewer",
            "service": "cdn",
            "from": {"site": "home"},
            "avoid": ["x-1"],
        },
        allocate("upload")
        | {"network": [{"to": {"site": "home"}, "reserve_mbps": 200}]}
        | at_the_edge,
    ], service | {"allocation": at_the_edge | {"max_per_node": 2}}


def handovers():
    """A lock that was updated, allocations that are stopping, and a request's remembered tokens."""
    lease = {"holder": "client", "token": "own", "create_only": True, "ttl": "1h", "priority": 1000}
    return [
        node("bench", probe=["p0", "p1", "p2"]) | {"reports": True, "machine": "m1"},
        allocate("lock", probe=1) | lease,
        {"type": "update", "id": "lock", "set": {"grace": 5}, "token": "other", "force": True},
        allocate("leased", probe=1) | lease,
        {"type": "release", "id": "leased"},
        allocate("driven", probe=1) | {"token": "first", "priority": 1000},
        allocate("driven", probe=1) | {"token": "second", "priority": 1000},
        {"type": "release", "id": "driven"},
    ]


def main():
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(Path(folder))
        server.start()
        try:
            server.wait()
            with RedisRig(server.url) as rig:
                load_dump(rig, 1)
                migrate_cell(rig)
                placed = rig.send(allocate("timed") | {"priority": 1000})[0]
                rig.now += 5
                rig.send({"type": "started", "allocation": placed["allocation"]})
                rig.send(*over_time(rig.now))
                rig.send(allocate("evictor", board=1) | {"priority": 600, "run_for": "1m"})
                rig.send(*sharing())
                for event in devices():
                    rig.send(event)
                placed = next(each for each in rig.send(*jobs()) if each["type"] == "placed")
                rig.send({"type": "exited", "allocation": placed["allocation"], "code": 3})
                events, changed = services()
                placed = next(each for each in rig.send(*events) if each.get("service") == "cdn")
                rig.send({"type": "started", "allocation": placed["allocation"]})
                rig.send(changed)
                for event in handovers():
                    rig.send(event)
                rig.check()
                dump_path(FORMAT).write_text(
                    json.dumps(dump_of(rig), indent=1, sort_keys=True) + "\n"
                )
        finally:
            server.stop()


if __name__ == "__main__":
    main()
