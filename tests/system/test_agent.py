"""Real agents and real processes."""

import asyncio
import json
import os
import signal
from pathlib import Path

import psutil
import pytest

import allot
from allot.local.process import free_port
from tests.support.borrowing import is_alive
from tests.support.cell import allocate, eventually
from tests.support.machine import SHORT_TTL, Machine
from tests.support.transports import over_both


@pytest.fixture
def machine(served):
    return Machine(served)


def test_a_resource_added_to_the_file_places_a_request_and_reaches_its_driver(served, machine):
    served.variables = {"REDIS_PASSWORD": "secret", "KEPT": "yes"}
    agent = machine.start(driver=machine.config["driver"] | {"inherit": ["KEPT"]})
    served.apply({"type": "pool", "name": "seat", "resource": 5})
    asks = allocate("a", gpu=0.5, cores=1, memory="1MiB") | {"pools": {"seat": 2}}
    served.send(asks | {"meta": {"image": "x; touch pwned"}})
    served.expect("pending", "a")

    machine.path.write_text('{"id": "m",\n "resources": {"gpu": {"kind": "dinamic"}}}')
    agent.wait_for(lambda: "node.json:2: resources.gpu.kind" in agent.output)
    machine.save(resources={"gpu": {"items": ["GPU-7"], "shareable": True}})

    placed, note = served.expect("placed", "a"), machine.started("a")
    assert {
        k: v
        for k, v in note["env"].items()
        if k.startswith(("ALLOT", "CUDA", "REDIS", "KEPT")) and k != "ALLOT_LABEL_CORES_NUMA"
    } == {
        "ALLOT_ALLOCATION": placed["allocation"],
        "ALLOT_REQUEST": "a",
        "ALLOT_INDEX": "0",
        "ALLOT_COUNT": "1",
        "ALLOT_ATTEMPT": "1",
        "ALLOT_NODE": "m",
        "ALLOT_FENCE": str(placed["fence"]),
        "ALLOT_IMAGE": "x; touch pwned",
        "ALLOT_RESOURCE_GPU": "GPU-7",
        "ALLOT_SHARE_GPU": "0.5",
        "ALLOT_RESOURCE_MEMORY": "1048576",
        "ALLOT_RESOURCE_CORES": str(note["cores"][0]),
        "ALLOT_POOL_SEAT": "2",
        "CUDA_VISIBLE_DEVICES": "GPU-7",
        "KEPT": "yes",
        "ALLOT_PLACED_FILE": str(
            served.folder / "state/work" / placed["allocation"] / "placed.json"
        ),
    }
    assert len(note["cores"]) == 1
    eventually(lambda: json.loads(served.field("allocations", "a/0")).get("started"))


@pytest.mark.parametrize(
    ("linger", "grace"), [(0.5, 30), (600, 2)], ids=["slow to stop", "deaf to SIGTERM"]
)
def test_two_holders_of_a_static_port_never_overlap(served, machine, linger, grace):
    port = free_port()
    machine.config["driver"]["grace"] = grace
    machine.start(resources={"port": {"kind": "static", "items": [port]}})
    served.send(allocate("low", port=[port]) | {"meta": {"linger": str(linger), "child": ""}})
    low = psutil.Process(machine.started("low")["pid"])
    (child,) = low.children()

    served.send(allocate("high", port=[port]) | {"priority": 1})
    machine.started("high")

    assert not is_alive(low.pid)
    assert not is_alive(child.pid)
    assert machine.story == ["low started", *["low stopped"] * (linger < grace), "high started"]
    served.expect("placed", "high")
    assert "failed" not in {each.get("reason") for each in served.events}


@over_both
def test_an_agent_that_is_killed_and_restarted_converges(served, machine):
    agent = machine.start()
    served.send(*map(allocate, ("stays", "goes", "finishes")))
    pids = {name: machine.started(name)["pid"] for name in ("stays", "goes", "finishes")}

    agent.kill()
    (served.folder / "finishes.exit").touch()
    served.apply({"type": "release", "id": "goes"}, allocate("comes"))
    eventually(lambda: not is_alive(pids["finishes"]))
    agent = machine.start()

    served.expect("closed", "finishes", reason="finished")
    pids["comes"] = machine.started("comes")["pid"]
    eventually(lambda: not is_alive(pids["goes"]))
    assert is_alive(pids["stays"])
    assert sorted(n for n in machine.story if "started" in n) == sorted(
        f"{n} started" for n in pids
    )
    agent.stop()
    assert is_alive(pids["stays"])

    machine.start("--stop-work").stop()

    assert not any(map(is_alive, pids.values()))
    assert served.expect("released", "stays", reason="failed")["message"].startswith(
        "stopped with its agent"
    )


def test_failures_are_reported_and_a_killed_shim_leaves_no_stray(served, machine):
    machine.start()
    (served.folder / "fails.exit").touch()
    served.send(allocate("fails") | {"meta": {"code": "3"}, "retries": 0})
    served.expect("closed", "fails", reason="failed")
    served.send(allocate("orphan") | {"retries": 0})
    orphan = psutil.Process(machine.started("orphan")["pid"])

    os.kill(orphan.ppid(), signal.SIGKILL)

    served.expect("closed", "orphan", reason="failed")
    assert not is_alive(orphan.pid)


def test_new_items_need_a_new_allocation_and_new_amounts_do_not(served, machine):
    machine.start(resources={"usb": ["u0", "u1"]})
    served.send(allocate("a", usb=1, memory="1MiB"))
    note = machine.started("a")

    served.send(allocate("a", usb=1, memory="2MiB"))
    eventually(lambda: "2097152" in Path(note["env"]["ALLOT_PLACED_FILE"]).read_text())
    served.send(allocate("a", usb=2, memory="2MiB"))

    eventually(lambda: machine.story == ["a started", "a stopped", "a started"])
    assert machine.notes[-1]["env"]["ALLOT_RESOURCE_USB"] == "u0,u1"
    assert machine.notes[-1]["env"]["ALLOT_ALLOCATION"] != note["env"]["ALLOT_ALLOCATION"]


def test_a_node_that_was_down_stops_what_it_has_lost(served, machine):
    agent = machine.start(ttl=SHORT_TTL)
    served.send(allocate("a"))
    machine.started("a")

    agent.send(signal.SIGSTOP)
    served.expect("released", "a", reason="node_lost")
    served.apply({"type": "release", "id": "a"})
    agent.send(signal.SIGCONT)

    eventually(lambda: machine.story == ["a started", "a stopped"])
    eventually(lambda: served.field("node:m", "status") == "ready")


def test_a_new_epoch_makes_the_agent_sync(served, machine):
    agent = machine.start()
    served.send(allocate("a"))
    machine.started("a")

    served.processes[0].stop()
    served.redis.delete(*served.redis.keys(served.prefix + "*"))
    served.delete_records(served.topics.commits)
    served.serve("--accept-data-loss")

    eventually(lambda: machine.story == ["a started", "a stopped"])
    served.send(allocate("b"))
    eventually(lambda: machine.story == ["a started", "a stopped", "b started"])
    assert agent.exit_code is None


def test_discovery_sighup_and_measured_links(served, machine):
    port = free_port()
    (served.folder / "devices").write_text("phone-1\n")
    peers = [{"site": "lab", "address": f"127.0.0.1:{port}", "bandwidth_mbps": 900}]
    agent = machine.start(
        resources={"phone": {"discover": ["cat", "devices"], "discover_every": "1h"}},
        measure={"listen": port, "peers": peers, "every": 0.5},
    )
    near = [{"to": {"site": "lab"}, "max_rtt_ms": 1000, "min_bandwidth_mbps": 900}]
    served.send(allocate("a", phone=["phone-2"]) | {"network": near})
    served.expect("pending", "a")

    (served.folder / "devices").write_text("phone-1\nphone-2\n")
    agent.send(signal.SIGHUP)

    assert served.expect("placed", "a")["grants"]["phone"]["items"] == ["phone-2"]


# Notes its start, and lasts until the file `<request>.clean` has its exit code.
CLEANUP = """
what="cleaning $ALLOT_LABEL_BOARD_SLOT"
printf '{"what": "%s", "request": "%s"}\\n' "$what" "$ALLOT_REQUEST" >> notes
until [ -s "$ALLOT_REQUEST.clean" ]; do sleep 0.02; done
echo no power
exit $(cat "$ALLOT_REQUEST.clean")
"""
CLEANS = {"cleanup": ["sh", "-c", CLEANUP], "cleanup_timeout": 60}


@over_both
def test_a_board_is_cleaned_between_holders_across_restarts(served, machine):
    board = {"items": [{"id": "b0", "labels": {"slot": 7}}], "cleanup": True}
    agent = machine.start(resources={"board": board}, driver=machine.config["driver"] | CLEANS)
    served.send(allocate("a", board=1) | {"meta": {"linger": "0.2"}})
    assert machine.started("a")["env"]["ALLOT_LABEL_BOARD_SLOT"] == "7"
    served.send(allocate("b", board=1), {"type": "release", "id": "a"})
    eventually(lambda: "a cleaning 7" in machine.story)

    agent.kill()  # In the middle of a cleanup.
    agent = machine.start()
    assert served.field("node:m", "closed:board")
    (served.folder / "a.clean").write_text("0")
    machine.started("b")

    agent.kill()  # It misses a release.
    served.apply({"type": "release", "id": "b"})
    (served.folder / "b.clean").write_text("3")
    machine.start()
    eventually(lambda: "cordoned" in (served.field("node:m", "closed:board") or ""))
    served.send(allocate("c", board=1))

    reason = "the cleanup after b failed: exit code 3: no power"
    assert reason in served.expect("pending", "c")["message"]
    assert machine.story == [
        f"{request} {what}" for request in "ab" for what in ("started", "stopped", "cleaning 7")
    ]


def test_an_agent_that_runs_no_work_cleans_a_pools_item_and_logs_a_lost_one(served, machine):
    agent = machine.start(resources={"usb": ["u0"]}, driver=CLEANS)
    vlan = {"kind": "dynamic", "items": ["v1"], "cleanup": True}
    served.apply({"type": "pool", "name": "vlan", "resource": vlan})
    served.send(allocate("a", usb=1) | {"pools": {"vlan": 1}})
    served.expect("placed", "a")
    agent.wait_for(lambda: "this node's events only" in agent.output)

    machine.save(resources={})
    agent.wait_for(lambda: "a held item is gone" in agent.output)
    (served.folder / "a.clean").write_text("0")
    served.send(allocate("b") | {"pools": {"vlan": 1}}, {"type": "release", "id": "a"})

    served.expect("placed", "b")
    assert machine.story == ["a cleaning "]


async def test_an_embedded_driver(served, machine):
    happened = asyncio.Queue()

    class Sleeper(allot.Work):
        async def wait(self):
            await asyncio.Event().wait()

        async def stop(self):
            happened.put_nowait("stopped")

    class SleeperDriver(allot.Driver):
        async def start(self, placed):
            happened.put_nowait(placed.request)
            return Sleeper()

    machine.save(driver=None)
    settings = served.settings
    agent = asyncio.create_task(
        allot.run_agent(
            machine.path, driver=SleeperDriver(), kafka=settings.kafka, cell=settings.cell
        )
    )
    async with served.client() as client:
        await client.submit("a", until_placed=True)

    assert await asyncio.wait_for(happened.get(), 60) == "a"
    agent.cancel()
    await asyncio.wait([agent])
    assert happened.get_nowait() == "stopped"
