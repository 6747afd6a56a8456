"""What the quickest commands load. benchmarks/commands.py has their times."""

import subprocess
import sys

import pytest

from allot.local import stack
from tests.support.cell import node

HEAVY = {"numpy", "aiohttp", "ruamel", "matplotlib", "scheduler.model", "scheduler.store.store"}
OTHER_COMMANDS = {"allot.cli.scheduling_flags", "allot.cli.applying"}  # Of serve, and of cordon.


@pytest.mark.parametrize(
    ("line", "also"),
    [
        ("submit -r cpu=1", {"redis", "rich", "structlog", "psutil"}),
        ("submit new-id -r cpu=1", {"rich", "structlog", "psutil"}),  # Redis says if it is open.
        ("run -r cpu=1 -- true", {"redis", "rich", "structlog", "psutil"}),
    ],
)
def test_a_command_loads_nothing_heavy(served, line, also):
    served.apply(node(cpu=1))

    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "allot", *line.split()],
        env=stack.environment(served.settings),
        capture_output=True,
        text=True,
        check=True,
    )

    loaded = {each.rpartition("|")[2].strip() for each in done.stderr.splitlines()}
    assert "aiokafka" in loaded
    assert loaded & (HEAVY | OTHER_COMMANDS | also) == set()
