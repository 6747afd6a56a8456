"""The demo's sections, one for each feature that it shows."""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

from allot.cli.demo.session import DemoSession
from allot.local.process import free_port
from allot.local.stack import allot_process
from scheduler.events.outbound import Assigned, Closed, Pending, Placed, Released, Resolved

_GPU_BOX = {
    "io": {"kind": "ratio"},
    "cpu": {"kind": "capped-ratio", "capacity": 16},
    "memory": {"kind": "countable", "capacity": "64GiB"},
    "gpu": {"kind": "dynamic", "shareable": True, "items": ["g0", "g1"]},
    "port": {"kind": "dynamic", "ranges": [[20000, 32000]]},
}
_BENCH = {"cpu": 4, "memory": "8GiB", "serial": {"kind": "static", "items": ["ttyUSB0"]}}


async def resources(session: DemoSession) -> None:
    session.heading("Any resource that you can name")
    session.say("Three nodes join: a GPU box in Dublin, a test bench there, and one in Virginia.")
    await session.client.apply(
        [
            {"type": "node", "id": "gpu-box", "site": "dublin", "resources": _GPU_BOX},
            {"type": "node", "id": "bench", "site": "dublin", "resources": _BENCH},
            {
                "type": "node",
                "id": "edge",
                "site": "virginia",
                "resources": {"cpu": 8, "port": [80]},
            },
            {"type": "pool", "name": "licence", "resource": 1},
        ]
    )
    session.say(
        "A weight (ratio), cpu (capped-ratio), memory (countable), a GPU and a port (dynamic):"
    )
    asks = {"io": 100, "cpu": 8, "memory": "48GiB", "gpu": 1, "port": 1}
    await session.allocate("train", Placed, resources=asks)
    session.say("A quarter of a GPU:")
    await session.allocate("notebook", Placed, resources={"cpu": "500m", "gpu": 0.25})
    session.say("A device by name (static), and a licence seat from the cell's pool:")
    await session.allocate("flash", Placed, resources={"serial": ["ttyUSB0"]}, pools={"licence": 1})


async def waiting(session: DemoSession) -> None:
    session.heading("A request that waits says why, and what would place it")
    await session.allocate("render", Pending, resources={"memory": "32GiB", "gpu": 0.5})
    session.say("Releasing train makes room, and render is placed with no other input:")
    await session.client.send({"type": "release", "id": "train"})
    await session.show_until(Placed, "render")


async def preemption(session: DemoSession) -> None:
    session.heading("Important work displaces the rest")
    await session.allocate("hotfix", Pending, resources={"serial": ["ttyUSB0"]}, priority=-1)
    session.say("With a higher priority it evicts the holder, in the same commit:")
    await session.allocate("hotfix", Placed, resources={"serial": ["ttyUSB0"]}, priority=100)
    await session.show_until(Pending, "flash")
    await session.client.send({"type": "release", "id": "flash"})
    await session.show_until(Closed, "flash")


async def devices(session: DemoSession) -> None:
    session.heading("Devices that belong together, and are looked after")
    phones = [{"id": f"px{slot}", "labels": {"slot": slot}} for slot in (1, 2)]
    cables = [{"id": f"usb{slot}", "labels": {"slot": slot}} for slot in (1, 2)]
    offered = {"phone": {"kind": "dynamic", "cleanup": True, "items": phones}, "cable": cables}
    broken = {"id": "lab", "resource": "phone", "item": "px1", "reason": "battery"}
    await session.client.apply(
        [{"type": "node", "id": "lab", "resources": offered}, {"type": "cordon"} | broken]
    )
    session.say("Phone px1 is cordoned, so a test gets px2, and the cable in the same slot:")
    asks = {"phone": 1, "cable": 1}
    match = [{"resources": list(asks), "label": "slot"}]
    first = await session.allocate("login", Placed, resources=asks, match=match)
    session.say("The next test waits until the phone has been wiped:")
    await session.client.release("login")
    await session.allocate("checkout", Pending, resources=asks, match=match)
    await session.client.cleaned(first.allocation)
    await session.show_until(Placed, "checkout")


async def limits(session: DemoSession) -> None:
    session.heading("Time limits let short work go first, and delay nobody")
    await session.client.apply([{"type": "node", "id": "rack", "resources": {"fpga": 4}}])
    session.say("synth has three of four FPGAs for an hour, and regress needs them all:")
    await session.allocate("synth", Placed, resources={"fpga": 3}, run_for="1h")
    await session.allocate("regress", Pending, resources={"fpga": 4})
    session.say("The fourth is held for it, and allot why makes a promise:")
    await session.show_forecast("regress")
    session.say("A job of two seconds ends before then, so it is backfilled, and later has notice:")
    await session.allocate("smoke", Placed, resources={"fpga": 1}, run_for="2s", grace="1s")
    await session.show_until(Closed, "smoke")
    session.say("When synth ends early, regress starts early:")
    await session.client.send({"type": "release", "id": "synth"})
    await session.show_until(Placed, "regress")


async def sharing(session: DemoSession) -> None:
    session.heading("Teams lend what they leave idle, and take it back")
    session.say("Vision and speech are each guaranteed one of two TPUs. Vision borrows the other:")
    quotas = [
        {"type": "quota", "tenant": t, "guaranteed": {"tpu": 1}} for t in ("vision", "speech")
    ]
    await session.client.apply([{"type": "node", "id": "pod", "resources": {"tpu": 2}}, *quotas])
    tpu = {"tpu": 1}
    await session.allocate("sweep", Placed, resources=tpu, tenant="vision", count=2, grace="1s")
    await session.show_until(Placed, "sweep")
    await session.show_quotas("speech", "vision")
    session.say("Speech reclaims its own, even at a lower priority, after a second's notice:")
    await session.allocate("dictate", Placed, resources=tpu, tenant="speech", priority=-1)
    await session.client.send({"type": "release", "id": "sweep"})
    await session.show_until(Closed, "sweep")


async def network(session: DemoSession) -> None:
    session.heading("A service near its caller")
    session.say("Dublin and Virginia are 70 ms apart, and thumbs must be within 20 ms of a caller.")
    service = {
        "type": "service",
        "name": "thumbs",
        "image": "thumbs@sha256:4f2a",
        "allocation": {"resources": {"cpu": 1, "port": 1}},
        "perf": {"max_rtt_ms": 20},
    }
    links = [
        {"type": "links", "from": {"site": a}, "to": [{"site": b, "rtt_ms": 1 if a == b else 70}]}
        for a in ("dublin", "virginia")
        for b in ("dublin", "virginia")
    ]
    await session.client.apply([service, *links])
    for name, site in (("first", "dublin"), ("second", "dublin"), ("third", "virginia")):
        session.say(f"The {name} caller is in {site.title()}:")
        asking = {"type": "resolve", "id": name, "service": "thumbs", "from": {"site": site}}
        await session.client.send(asking)
        await session.show_until(Resolved, name)


async def agent(session: DemoSession) -> None:
    session.heading("An agent starts the work, and stops it when idle")
    session.say("This machine joins as a node, with a driver that runs a small HTTP server.")
    config = {
        "id": "this-machine",
        "address": "127.0.0.1",
        "labels": {"agent": True},
        "state_dir": "agent",
        "resources": {"port": {"items": [free_port()]}},
        "driver": {
            "command": [sys.executable, str(Path(__file__).with_name("hello.py"))],
            "ready_port": "port",
        },
    }
    (session.folder / "node.json").write_text(json.dumps(config))
    flags = ("agent", "--stop-work", "--config", str(session.folder / "node.json"))
    process = allot_process(session.settings, session.folder / "agent.log", *flags)
    process.start()
    try:
        await session.show_until_true(lambda event: isinstance(event, Assigned))
        await _call_a_service(session)
    finally:
        process.stop()


async def _call_a_service(session: DemoSession) -> None:
    on_an_agent = [{"label": "agent", "op": "exists"}]
    service = {"type": "service", "name": "hello", "await_start": True, "idle_ttl": "1s"}
    service |= {"allocation": {"resources": {"port": 1}, "constraints": on_an_agent}}
    await session.client.apply([service, {"type": "resolve", "id": "caller", "service": "hello"}])
    found = await session.show_until(Resolved, "caller")
    host, port = found.address, int(found.grants["port"].items[0])
    session.say(f"GET http://{host}:{port}/ answers: {await _get(host, port)}")
    session.say("The caller is done, so after a second the instance is released:")
    await session.client.send({"type": "release", "id": "caller"})
    await session.show_until(Released, "service:hello")
    with suppress(OSError):
        while await _get(host, port):
            await asyncio.sleep(0.05)
    session.say(f"The agent has stopped it, and nothing listens on port {port}.")


async def _get(host: str, port: int) -> str:
    reader, writer = await asyncio.open_connection(host, port)
    try:
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        return (await reader.read()).decode().partition("\r\n\r\n")[2].strip()
    finally:
        writer.close()


SECTIONS = (resources, waiting, preemption, devices, limits, sharing, network, agent)
