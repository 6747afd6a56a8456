import secrets

import pytest
from hypothesis import HealthCheck, settings

from allot.local.servers import RedisServer
from tests.support.rig import Rig

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "deep", settings.get_profile("quick"), derandomize=False, max_examples=3000
)
settings.load_profile("quick")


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
    with Rig(redis_server.url) as made:
        yield made
