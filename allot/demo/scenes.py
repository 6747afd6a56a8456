"""The scenes."""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

from allot.demo.stage import Stage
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


async def resources(stage: Stage) -> None:
    stage.scene("Any resource that you can name")
    stage.tell("Three nodes join: a GPU box in Dublin, a test bench there, and one in Virginia.")
    await stage.client.apply(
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
    stage.tell(
        "A weight (ratio), cpu (capped-ratio), memory (countable), a GPU and a port (dynamic):"
    )
    asks = {"io": 100, "cpu": 8, "memory": "48GiB", "gpu": 1, "port": 1}
    await stage.allocate("train", Placed, resources=asks)
    stage.tell("A quarter of a GPU:")
    await stage.allocate("notebook", Placed, resources={"cpu": "500m", "gpu": 0.25})
    stage.tell("A device by name (static), and a licence seat from the cell's pool:")
    await stage.allocate("flash", Placed, resources={"serial": ["ttyUSB0"]}, pools={"licence": 1})


async def waiting(stage: Stage) -> None:
    stage.scene("A request that waits says why, and what would place it")
    await stage.allocate("render", Pending, resources={"memory": "32GiB", "gpu": 0.5})
    stage.tell("Releasing train makes room, and render is placed with no other input:")
    await stage.client.send({"type": "release", "id": "train"})
    await stage.show_until(Placed, "render")


async def preemption(stage: Stage) -> None:
    stage.scene("Important work displaces the rest")
    await stage.allocate("hotfix", Pending, resources={"serial": ["ttyUSB0"]}, priority=-1)
    stage.tell("With a higher priority it evicts the holder, in the same commit:")
    await stage.allocate("hotfix", Placed, resources={"serial": ["ttyUSB0"]}, priority=100)
    await stage.show_until(Pending, "flash")
    await stage.client.send({"type": "release", "id": "flash"})
    await stage.show_until(Closed, "flash")


async def network(stage: Stage) -> None:
    stage.scene("A service near its caller")
    stage.tell("Dublin and Virginia are 70 ms apart, and thumbs must be within 20 ms of a caller.")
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
    await stage.client.apply([service, *links])
    for name, site in (("first", "dublin"), ("second", "dublin"), ("third", "virginia")):
        stage.tell(f"The {name} caller is in {site.title()}:")
        asking = {"type": "resolve", "id": name, "service": "thumbs", "from": {"site": site}}
        await stage.client.send(asking)
        await stage.show_until(Resolved, name)


async def agent(stage: Stage) -> None:
    stage.scene("An agent starts the work, and stops it when idle")
    stage.tell("This machine joins as a node, with a driver that runs a small HTTP server.")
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
    (stage.folder / "node.json").write_text(json.dumps(config))
    flags = ("agent", "--config", str(stage.folder / "node.json"))
    process = allot_process(stage.settings, stage.folder / "agent.log", *flags)
    process.start()
    try:
        await stage.show_until_true(lambda event: isinstance(event, Assigned))
        await _call_a_service(stage)
    finally:
        process.stop()


async def _call_a_service(stage: Stage) -> None:
    on_an_agent = [{"label": "agent", "op": "exists"}]
    service = {"type": "service", "name": "hello", "await_start": True, "idle_ttl": "1s"}
    service |= {"allocation": {"resources": {"port": 1}, "constraints": on_an_agent}}
    await stage.client.apply([service, {"type": "resolve", "id": "caller", "service": "hello"}])
    found = await stage.show_until(Resolved, "caller")
    host, port = found.address, int(found.grants["port"].items[0])
    stage.tell(f"GET http://{host}:{port}/ answers: {await _get(host, port)}")
    stage.tell("The caller is done, so after a second the instance is released:")
    await stage.client.send({"type": "release", "id": "caller"})
    await stage.show_until(Released, "service:hello")
    with suppress(OSError):
        while await _get(host, port):
            await asyncio.sleep(0.05)
    stage.tell(f"The agent has stopped it, and nothing listens on port {port}.")


async def _get(host: str, port: int) -> str:
    reader, writer = await asyncio.open_connection(host, port)
    try:
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        return (await reader.read()).decode().partition("\r\n\r\n")[2].strip()
    finally:
        writer.close()


SCENES = (resources, waiting, preemption, network, agent)
