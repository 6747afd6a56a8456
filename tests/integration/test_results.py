"""Waiting, updating and reading history on real servers."""

import asyncio
import json

from allot.cli import updating
from allot.cli.drain_progress import DrainProgress
from allot.client.queries import Reader
from scheduler.events.inbound import Update
from tests.integration.test_http import get
from tests.support.cell import allocate, node


async def test_a_job_is_followed_to_its_result(cell, capfd):
    scheduler = cell.serve("--http", "0", "--keep-history", "1h")
    async with cell.client() as client, Reader(cell.settings) as reader:
        await client.apply([node(cpu=2), allocate("a", cpu=0.1) | {"token": "t"}])
        waiting = asyncio.create_task(reader.wait("a", timeout=60))
        await updating.update_with(client, reader.store, Update("a", {"retries": 0}))
        (placed,) = get(scheduler, "api/snapshot")[1]["placed"]
        assert (placed["token"], waiting.done()) == ("t", False)

        await client.send({"type": "exited", "allocation": placed["allocation"], "code": 3})

        assert (await waiting).reason == (await reader.wait("a")).reason == "failed"
        await DrainProgress(client, reader.store, {"type": "drain", "id": "n1"}, True).run()
    steps = [json.loads(line)["status"] for line in capfd.readouterr().out.splitlines()]
    assert steps == ["draining", "empty"]
    history = get(scheduler, "api/history?id=a&since=1h")[1]
    assert (history["allocations"][0]["code"], history["kept_for"]) == (3, 3600)
    assert get(scheduler, "api/why?id=a")[1]["status"] == "closed"
    assert get(scheduler, "api/usage")[1]["items"][0]["resource"] == "cpu"
    assert get(scheduler, "api/history?since=soon")[0] == 400
    assert get(scheduler, "api/why?id=b")[0] == 404
