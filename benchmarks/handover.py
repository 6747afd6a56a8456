"""What it costs to wait for a holder's confirmation, when its work stops at once."""

import asyncio
from contextlib import suppress
from statistics import median

from allot import LeaseLost, Placed
from allot.local import stack
from allot.local.stack import Stack
from benchmarks.growth import Figures
from benchmarks.harness import Driver, driving

HOLDERS = {
    "nobody": "a node that does not report",
    "agent": "an agent's process",
    "lease": "a lease",
}
_HANDOVERS = 50
_SETTLE = 0.3  # Seconds, in which the holder starts.
_AGENT = """
id = "agent"
state_dir = "handover"
resources.agent = 1
driver.command = ["sleep", "600"]
"""


async def delays(servers: Stack) -> Figures:
    """For each kind of holder, the median and the worst time from a release to the next start."""
    async with driving(servers) as driver:
        resources = {"cpu": 1, "nobody": 1, "lease": 1}
        await driver.register([{"type": "node", "id": "plain", "resources": resources}])
        config = servers.folder / "handover.toml"
        config.write_text(_AGENT)
        log = servers.folder / "handover.log"
        agent = stack.allot_process(driver.settings, log, "agent", "--config", str(config))
        found: dict[str, list[float]] = {name: [] for name in HOLDERS}
        try:
            agent.start()
            agent.wait_for(lambda: "this node's events only" in agent.output)
            for number in range(_HANDOVERS):
                for name, seconds in found.items():
                    seconds.append(await _one(driver, name, number))
        finally:
            agent.stop()
    figures = {name: median(seconds) for name, seconds in found.items()}
    return figures | {f"{name}_worst": max(seconds) for name, seconds in found.items()}


async def _one(driver: Driver, holder: str, number: int) -> float:
    client, first, second = driver.client, f"{holder}-{number}", f"next-{holder}-{number}"

    async def hold() -> None:
        if holder != "lease":
            await client.submit(first, resources={holder: 1}, until_placed=True)
            return
        with suppress(LeaseLost):
            async with client.lease(first, resources={holder: 1}):
                await asyncio.Event().wait()

    holding = asyncio.create_task(hold())
    await driver.receive(1, lambda event: type(event) is Placed and event.request == first)
    await asyncio.sleep(_SETTLE)
    await client.submit(second, resources={holder: 1})
    seconds = await driver.timed(
        [{"type": "release", "id": first}],
        1,
        lambda event: type(event) is Placed and event.request == second,
    )
    await holding
    await client.release(second)
    return seconds
