"""Setting up the demo, playing its scenes, and cleaning up."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from allot.cli import listings, output
from allot.client import Client
from allot.demo.scenes import SCENES
from allot.demo.stage import Stage
from allot.local import stack
from allot.local.process import SetupFailed
from allot.settings import Settings
from allot.views import state
from scheduler.store.audit import audit

_SCENE_SECONDS = 90


def run_demo(broker: str, run: Callable[[Coroutine[Any, Any, None]], None]) -> None:
    output.say("Starting Kafka, Redis and a scheduler on loopback")
    with (
        TemporaryDirectory(prefix="allot-demo-") as scratch,
        stack.running(Path(scratch), broker=broker) as servers,
        stack.leading(servers.settings(), servers.folder / "scheduler.log"),
    ):
        run(_play(servers.folder, servers.settings()))
    output.say("", "Done, and cleaned up. For a cell of your own, run: allot dev")


async def _play(folder: Path, settings: Settings) -> None:
    async with (
        Client(settings.kafka, settings.redis, settings.cell) as client,
        client.follow() as events,
    ):
        stage = Stage(folder, settings, client, aiter(events))
        for scene in (*SCENES, _check):
            try:
                await asyncio.wait_for(scene(stage), _SCENE_SECONDS)
            except TimeoutError:
                raise SetupFailed(f"the scene {scene.__name__} did not finish") from None


async def _check(stage: Stage) -> None:
    stage.scene("What Redis holds")
    store = stage.settings.store()
    cell, differences = audit(await store.snapshot())
    await store.close()
    view = {"nodes": len(cell.nodes), "allocations": len(cell.allocations), "ok": not differences}
    output.say(*listings.nodes([state.node(node) for node in cell.nodes.values()]))
    output.say(*listings.check(view | {"differences": differences}))
    if differences:
        raise SetupFailed("the totals in Redis differ from the allocations")
