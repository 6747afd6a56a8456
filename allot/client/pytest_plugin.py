"""The pytest fixtures that borrow a device. Nothing more is imported until a test uses one."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from allot.client.sync_client import SyncClient, SyncLease


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "allot(**fields): what the allot_lease fixture borrows")


@pytest.fixture(scope="session")
def allot_client() -> Iterator["SyncClient"]:
    """An allot.SyncClient for the cell that the ALLOT_* variables name."""
    from allot.client.sync_client import SyncClient

    with SyncClient() as client:
        yield client


@pytest.fixture
def allot_borrow(
    allot_client: "SyncClient", request: pytest.FixtureRequest
) -> Iterator[Callable[..., "SyncLease"]]:
    """A function with the arguments of SyncClient.lease, which borrows until the test's teardown.

    If a lease is lost, the test is interrupted and fails.
    """
    from allot.client.pytest_leases import LeasesOfATest

    with LeasesOfATest(allot_client, request.node) as leases:
        yield leases.borrow


@pytest.fixture
def allot_lease(
    allot_borrow: Callable[..., "SyncLease"], request: pytest.FixtureRequest
) -> "SyncLease":
    """The allot.SyncLease that the test's @pytest.mark.allot(resources=...) asks for."""
    marker = request.node.get_closest_marker("allot")
    if marker is None or not marker.kwargs:
        cure = 'mark the test, as in @pytest.mark.allot(resources={"phone": 1})'
        pytest.fail(f"allot_lease does not know what to borrow; {cure}", pytrace=False)
    return allot_borrow(*marker.args, **marker.kwargs)
