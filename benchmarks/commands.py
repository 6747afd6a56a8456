"""How long a user waits for a command, against importing the clients of Kafka and Redis."""

import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median

from allot import SyncClient
from allot.local import stack
from allot.local.tools import say
from benchmarks.bench import Bench, Row

_TARGET = 1.7
_PAIRS_IN_A_RUN = 5
_IMPORTS = ["-c", "import aiokafka, redis"]
_COMMANDS: dict[str, Callable[[], str]] = {
    "allot submit": lambda: "submit -r cpu=1",
    "  with a new id": lambda: f"submit job-{secrets.token_hex(6)} -r cpu=1",
    "allot run -- true": lambda: "run -r cpu=1 -- true",
}


def rows(bench: Bench) -> Iterator[Row]:
    """Each command is timed from its start to its exit, just after one run of the imports."""
    settings = bench.servers.settings(f"bench-{secrets.token_hex(4)}")
    variables = stack.environment(settings)
    # An installed package has its bytecode, so the first pair writes it and does not count.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)

    def seconds(arguments: list[str]) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], env=variables, check=True, capture_output=True)
        return time.perf_counter() - began

    with stack.leading(settings, bench.servers.folder / "scheduler.log"):
        with SyncClient(settings.kafka, settings.redis, settings.cell) as client:
            client.apply([{"type": "node", "id": "n1", "resources": {"cpu": 10_000}}])
        for work, words in _COMMANDS.items():
            say(f"measuring {work.strip()}")
            pairs = [
                (seconds(_IMPORTS), seconds(["-m", "allot", *words().split()]))
                for _ in range(1 + _PAIRS_IN_A_RUN * bench.runs)
            ][1:]
            base, own = (1000 * median(each) for each in zip(*pairs, strict=True))
            ratio = median(after / before for before, after in pairs)
            result = f"{own:,.0f} ms against {base:,.0f} ms: {ratio:.2f}x"
            yield Row(work, result, f"{_TARGET}x", ratio <= _TARGET)
