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
    """The session's allot.SyncClient, for the cell that the ALLOT_* variables name.

    Override this fixture to give other settings.
    """
    from allot.client.sync_client import SyncClient

    with SyncClient() as client:
        yield client


@pytest.fixture
def allot_borrow(
    allot_client: "SyncClient", request: pytest.FixtureRequest
) -> Iterator[Callable[..., "SyncLease"]]:
    """A function with the arguments of SyncClient.lease, which borrows until the test's teardown.

    Use it in your own fixtures, or for several leases in one test. Each lease has the test's id as
    `meta.test`, and history shows whether the test failed.

    A test that loses a lease is interrupted, and fails with the reason. The tests after it run as
    usual. Async tests are interrupted too, and so is the setup of a fixture that is not async. A
    teardown is never interrupted, and the device goes to its next holder only after the teardown of
    every fixture that depends on the lease.
    """
    from allot.client.pytest_leases import LeasesOfATest

    with LeasesOfATest(allot_client, request.node) as leases:
        yield leases.borrow


@pytest.fixture
def allot_lease(
    allot_borrow: Callable[..., "SyncLease"], request: pytest.FixtureRequest
) -> "SyncLease":
    """The allot.SyncLease that the test's mark asks for, which lasts for that one test.

        @pytest.mark.allot(resources={"phone": 1}, wait="10m")
        def test_the_app_starts(allot_lease):
            start_app(allot_lease.grants["phone"].items[0])

    The mark takes the arguments of `lease`, and may be on the test, its class or its module. To
    hold a device for a whole session, use `allot run -r phone=1 -- pytest`.
    """
    marker = request.node.get_closest_marker("allot")
    if marker is None or not marker.kwargs:
        cure = 'mark the test, as in @pytest.mark.allot(resources={"phone": 1})'
        pytest.fail(f"allot_lease does not know what to borrow; {cure}", pytrace=False)
    return allot_borrow(*marker.args, **marker.kwargs)
