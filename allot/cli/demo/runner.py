"""Setting up the demo, running its sections, and cleaning up."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from allot.cli import check_report, listings, output
from allot.cli.demo.sections import SECTIONS
from allot.cli.demo.session import DemoSession
from allot.client.client import Client
from allot.common.settings import Settings
from allot.local import stack
from allot.local.process import SetupFailed
from allot.views import state
from scheduler.store.audit import audit

_SECTION_SECONDS = 90


def run_demo(broker: str, run: Callable[[Coroutine[Any, Any, None]], None]) -> None:
    output.say("Starting Kafka, Redis and a scheduler on loopback")
    with (
        TemporaryDirectory(prefix="allot-demo-") as scratch,
        stack.running(Path(scratch), broker=broker) as servers,
        stack.leading(servers.settings(), servers.folder / "scheduler.log", "--hold-after", "0"),
    ):
        run(_run_sections(servers.folder, servers.settings()))
    output.say("", "Done, and cleaned up. For a cell of your own, run: allot dev")


async def _run_sections(folder: Path, settings: Settings) -> None:
    async with (
        Client(settings.kafka, settings.redis, settings.cell) as client,
        client.follow() as events,
    ):
        session = DemoSession(folder, settings, client, aiter(events))
        for section in (*SECTIONS, _check):
            try:
                await asyncio.wait_for(section(session), _SECTION_SECONDS)
            except TimeoutError:
                raise SetupFailed(f"the section {section.__name__} did not finish") from None


async def _check(session: DemoSession) -> None:
    session.heading("What Redis holds")
    store = session.settings.store()
    cell, differences = audit(await store.snapshot())
    await store.close()
    output.say(*listings.nodes([state.node(cell, node) for node in cell.nodes.values()]))
    output.say(*check_report.lines(check_report.result(cell, differences)))
    if differences:
        raise SetupFailed("the totals in Redis differ from the allocations")
