import asyncio
import json

import pytest

from allot.common.tasks import cancel
from tests.simulation.clock import VirtualLoop
from tests.simulation.process import Process
from tests.simulation.run import Run


@pytest.fixture
def play():
    """Runs a story beside one scheduler on healthy servers, and returns what was published."""

    def with_healthy_servers(story):
        async def main():
            run = Run(0)
            run.harshness, run.checker.read = 0, lambda _: None
            process = Process(run, "s")
            await story(run, process)
            assert not process.task.done()
            await cancel(process.task)
            return [json.loads(value) for value in run.kafka.placements]

        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            return runner.run(main())

    return with_healthy_servers
