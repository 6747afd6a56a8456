import os

import pytest

from allot.local import stack
from allot.logs import quieten_libraries
from tests.support.cell import LiveCell


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Apache Kafka, unless its jars cannot be had. CI sets TEST_BROKER=kafka to forbid that."""
    quieten_libraries()
    broker = os.environ.get("TEST_BROKER", "auto")
    with stack.running(tmp_path_factory.mktemp("servers"), broker=broker) as running:
        yield running


@pytest.fixture
def cell(servers, cell_name, tmp_path):
    """With no scheduler yet."""
    with LiveCell(servers.settings(cell_name), tmp_path) as made:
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
