"""Services on real agents, and resolvers, on real Kafka and Redis."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import AsyncExitStack

import psutil
import pytest

import allot
from allot.local.process import free_port
from allot.local.stack import environment
from tests.support.cell import eventually, node, whole_lines

# Answers each connection with its image, until a file tells it to hang.
DRIVER = """
import os, socket
name, held = os.environ["ALLOT_ALLOCATION"], []
with open("pids", "ab", buffering=0) as pids:
    pids.write(b"%d\\n" % os.getpid())
server = socket.create_server(("127.0.0.1", int(os.environ["ALLOT_RESOURCE_PORT"])))
while True:
    caller = server.accept()[0]
    if os.path.exists(name + ".hang"):
        held.append(caller)
        continue
    try:
        with caller:
            caller.sendall(os.environ["ALLOT_IMAGE"].encode() + b"\\n")
    except OSError:
        pass
"""
# Answers each call after a moment. After its notice, it listens until a file tells it to leave.
SLOW_DRIVER = """
import os, signal, socketserver, threading, time
if os.environ["ALLOT_IMAGE"] == "bad":
    raise SystemExit(1)
class Call(socketserver.BaseRequestHandler):
    def handle(self):
        time.sleep(0.05)
        self.request.sendall(os.environ["ALLOT_IMAGE"].encode() + b"\\n")
socketserver.ThreadingTCPServer.request_queue_size = 64
socketserver.ThreadingTCPServer.allow_reuse_address = True
port = int(os.environ["ALLOT_RESOURCE_PORT"])
server = socketserver.ThreadingTCPServer(("127.0.0.1", port), Call)
def leave():
    while not os.path.exists(os.environ["ALLOT_ALLOCATION"] + ".unused"):
        time.sleep(0.02)
    server.shutdown()
signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=leave).start())
with server:
    server.serve_forever(0.02)
"""
SERVICE = {"type": "service", "name": "s", "allocation": {"resources": {"cpu": 1}}}


def start_agent(cell, site, ready_port="port"):
    ports = {"kind": "dynamic", "items": [str(free_port()) for _ in range(4)]}
    config = {"id": f"{site}-1", "site": site, "address": "127.0.0.1", "state_dir": site}
    config["resources"] = {"port": ports}
    config["driver"] = {"command": [sys.executable, "driver.py"], "ready_port": ready_port}
    config["driver"]["ready_after"] = 2
    (path := cell.folder / f"{site}.json").write_text(json.dumps(config))
    return cell.start("agent", "--config", str(path))


async def call(instance, seconds=20):
    port = int(instance.grants["port"].items[0])
    reader, writer = await asyncio.open_connection(instance.address, port)
    try:
        return (await asyncio.wait_for(reader.readuntil(), seconds)).decode().strip()
    finally:
        writer.close()


async def until(condition):
    return await asyncio.to_thread(eventually, condition, 30)


def running(cell):
    return [pid for pid in whole_lines(cell.folder / "pids") if psutil.pid_exists(int(pid))]


async def test_instances_follow_their_callers_through_a_hang_and_a_new_image(served):
    (served.folder / "driver.py").write_text(DRIVER)
    for agent in [start_agent(served, site) for site in ("east", "west")]:
        agent.wait_for(lambda agent=agent: "synced" in agent.output)
    link = {"site": "west", "rtt_ms": 20, "bandwidth_mbps": 1000}
    service = {"type": "service", "name": "s", "image": "s:1", "await_start": True}
    service |= {"allocation": {"resources": {"port": 1}}, "perf": {"reserve_mbps": 100}}
    service |= {"min_instances": 1, "callers_per_instance": 2, "replace_on_change": True}
    service |= {"idle_ttl": 1}
    served.apply({"type": "links", "from": {"site": "east"}, "to": [link]}, service)
    await until(lambda: len(running(served)) == 1)
    heard = []

    async with served.client() as client:
        async with AsyncExitStack() as stack:
            callers = [
                await stack.enter_async_context(
                    client.resolver("s", site=site, on_event=heard.append)
                )
                for site in ("east", "west") * 3
            ]
            instances = [await each.wait(30) for each in callers]
            assert [await call(each) for each in instances] == ["s:1"] * 6
            assert len({each.allocation for each in instances}) == len(running(served)) == 3
            assert sum(e.reserved_mbps for e in await client.links(reserved=True)) == 600

            hung = instances[0]
            (served.folder / f"{hung.allocation}.hang").touch()
            for each in [c for c in callers if c.resolved.allocation == hung.allocation]:
                with pytest.raises(TimeoutError):
                    await call(used := each.resolved, 0.2)
                assert await call(await each.avoid(used, timeout=30)) == "s:1"
            served.expect("released", allocation=hung.allocation, reason="avoided")

            heard.clear()
            await client.send(service | {"image": "s:2"})
            await until(lambda: all(c.resolved and c.resolved.image == "s:2" for c in callers))
            assert {type(each) for each in heard} == {allot.Resolved}  # So none ever had none.
            assert [await call(each.resolved) for each in callers] == ["s:2"] * 6

        await until(lambda: len(running(served)) == 1)
        (shown,) = await client.services()
        assert [(each.image, each.resolves) for each in shown.instances] == [("s:2", 0)]
        assert await client.links(reserved=True) == []
    assert served.json("check")["ok"]


async def test_no_call_fails_while_a_bad_image_and_then_a_good_one_are_rolled_out(served):
    (served.folder / "driver.py").write_text(SLOW_DRIVER)
    agent = start_agent(served, "east")
    agent.wait_for(lambda: "synced" in agent.output)
    service = {"type": "service", "name": "s", "image": "s:1", "await_start": True}
    service |= {"allocation": {"resources": {"port": 1}, "grace": 60}}
    service |= {"min_instances": 2, "callers_per_instance": 2, "replace_on_change": True}
    served.apply(service)
    answers, using, stop = [], {}, asyncio.Event()

    async def keep_calling(caller):
        while not stop.is_set():
            instance = caller.resolved
            assert instance, "a caller was left without an instance"
            using[caller.id] = instance.allocation
            answers.append(await call(instance))

    async def more_calls():
        count = len(answers)
        await until(lambda: len(answers) > count + 8 or calls.done())

    async with served.client() as client, AsyncExitStack() as stack:
        callers = [await stack.enter_async_context(client.resolver("s")) for _ in range(4)]
        old = {(await each.wait(30)).allocation for each in callers}
        calls = asyncio.gather(*map(keep_calling, callers))
        try:
            await client.send(service | {"image": "bad"})
            await asyncio.to_thread(served.expect, "released", reason="failed")
            await more_calls()
            assert "The rollout is paused" in (await client.services())[0].paused
            assert set(answers) == {"s:1"}

            await client.send(service | {"image": "s:2"})
            await until(
                lambda: (len(using) == 4 and old.isdisjoint(using.values())) or calls.done()
            )
            for name in old:
                (served.folder / f"{name}.unused").touch()
                await asyncio.to_thread(served.expect, "released", allocation=name)
            await more_calls()
        finally:
            stop.set()
            await calls
        (shown,) = await client.services()
        for each in shown.instances:
            (served.folder / f"{each.allocation}.unused").touch()
        assert answers[-1] == "s:2"
        assert [each.image for each in shown.instances] == ["s:2"] * 2


@pytest.mark.parametrize("code", [0, 1])
def test_a_bad_image_replaces_nothing_on_an_agent_with_no_ready_port(served, code):
    bad = f"import os\nif os.environ['ALLOT_IMAGE'] == 'bad':\n    raise SystemExit({code})\n"
    (served.folder / "driver.py").write_text(bad + DRIVER)
    agent = start_agent(served, "east", ready_port=None)
    service = {"type": "service", "name": "s", "allocation": {"resources": {"port": 1}}}
    service |= {"image": "s:1", "min_instances": 2, "replace_on_change": True}

    def instances():
        (shown,) = served.json("services")
        return [(each["image"], each["started"]) for each in shown["instances"]]

    agent.wait_for(lambda: "synced" in agent.output)
    served.apply(service)
    eventually(lambda: instances() == [("s:1", True)] * 2, 30)
    served.apply(service | {"image": "bad"})
    eventually(lambda: agent.output.count("before it had run for ready_after") >= 2, 30)

    assert instances().count(("s:1", True)) == 2
    assert "The rollout is paused" in served.json("services")[0]["paused"]
    served.apply(service | {"image": "s:2"})
    eventually(lambda: instances() == [("s:2", True)] * 2, 30)


async def test_a_resolver_has_no_answer_while_its_instance_is_gone(served):
    served.apply(node(cpu=1), SERVICE)
    heard = []

    def note(event):
        heard.append((type(event), resolver.resolved))

    async with served.client() as client, client.resolver("s", id="q") as other:
        async with client.resolver("s", on_event=lambda e: heard and note(e)) as resolver:
            heard.append(first := await resolver.wait(0))
            await client.send({"type": "remove_service", "name": "s"})
            await until(lambda: resolver.pending)
            assert heard[1:3] == [(allot.Released, None), (allot.Pending, None)]
            with pytest.raises(allot.NoAnswer, match="there is no service s"):
                await resolver.wait(0.01)

            await client.send(SERVICE)
            assert (await resolver.wait(30)).allocation != first.allocation
            assert resolver.pending is None
        assert served.field("resolves", resolver.id) is None

        await client.release("q")
        await until(lambda: not (other.resolved or other.pending))
        with pytest.raises(allot.NotGranted, match="closed as released"):
            await other.wait(30)


def test_a_resolve_that_expired_while_its_caller_was_stopped_is_reopened(served):
    served.apply(node(cpu=2), SERVICE)
    program = (
        "import allot, signal\n"
        "signal.signal(signal.SIGTERM, lambda *_: exit())\n"
        "with allot.SyncClient() as client, client.resolver('s', id='q', ttl=1) as resolver:\n"
        "    print(resolver.avoid(timeout=30).allocation, *resolver.avoided, flush=True)\n"
        "    signal.pause()\n"
    )
    command, variables = [sys.executable, "-c", program], environment(served.settings)
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as caller:
        try:
            second, first = caller.stdout.readline().split()
            served.expect("resolved", "q", allocation=second)
            caller.send_signal(signal.SIGSTOP)
            served.expect("closed", "q", reason="expired")
            caller.send_signal(signal.SIGCONT)

            served.expect("resolved", "q", allocation=second)
            assert json.loads(served.field("resolves", "q"))["avoid"] == [first]
            caller.terminate()
            served.expect("closed", "q", reason="released")
        finally:
            caller.kill()
