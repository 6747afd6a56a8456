import gc
import importlib
import os
import pkgutil
import secrets

import pytest
import structlog
from hypothesis import HealthCheck, settings

from allot.common.quiet import quieten_libraries
from allot.local import stack
from allot.local.servers import RedisServer
from tests.support.cell import LiveCell
from tests.support.rig import RedisRig
from tests.support.transports import GatewayCell

# Hypothesis draws on the constants of whatever modules are loaded. With all of them loaded, a test
# gets the same examples alone as in any worker of a whole run.
for package in ("allot", "benchmarks", "consumers", "producers", "scheduler"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)

# Collections over all those modules would take a tenth of the engine tests' time.
gc.freeze()
gc.set_threshold(20_000)

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=24,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=96)
settings.register_profile(
    "deep", settings.get_profile("quick"), derandomize=False, max_examples=3000
)
settings.load_profile("quick")
# The default renderer prints every local variable of a traceback, which here is a whole cell.
structlog.configure([structlog.processors.format_exc_info, structlog.processors.JSONRenderer()])


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """For tests of the store alone, which do not need it to outlive a crash."""
    server = RedisServer(tmp_path_factory.mktemp("redis"), options=["--appendonly", "no"])
    server.start()
    try:
        server.wait()
        yield server
    finally:
        server.stop()


@pytest.fixture
def cell_name():
    return f"test-{secrets.token_hex(4)}"


@pytest.fixture
def rig(redis_server):
    with RedisRig(redis_server.url) as made:
        yield made


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Apache Kafka, unless its jars cannot be had. CI sets TEST_BROKER=kafka to forbid that."""
    quieten_libraries()
    broker = os.environ.get("TEST_BROKER", "auto")
    with stack.running(tmp_path_factory.mktemp("servers"), broker=broker) as running:
        yield running


@pytest.fixture
def transport():
    """How clients reach the cell. A test with the mark `over_both` also runs with "http"."""
    return "kafka"


@pytest.fixture
def cell(servers, cell_name, tmp_path, transport):
    """With no scheduler yet."""
    kind = {"kafka": LiveCell, "http": GatewayCell}[transport]
    with kind(servers.settings(cell_name), tmp_path) as made:
        yield made


@pytest.fixture
def served(cell):
    cell.serve()
    return cell


@pytest.fixture
def apache_kafka(servers):
    if not isinstance(servers.kafka, stack.KafkaServer):
        pytest.skip("the in-memory broker cannot do this")
    return servers.kafka
