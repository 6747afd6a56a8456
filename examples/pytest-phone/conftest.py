"""A fixture of your own on top of Allot's. Run pytest after: allot apply ../ci-farm/farm.yaml"""

from collections.abc import Callable, Iterator

import pytest

import allot


@pytest.fixture
def phone(allot_borrow: Callable[..., allot.SyncLease]) -> Iterator[str]:
    """A phone with the app on it. Its next holder waits until the teardown has run."""
    serial = allot_borrow(resources={"phone": 1}, wait="10m").grants["phone"].items[0]
    print(f"adb -s {serial} install app.apk")
    yield serial
    print(f"adb -s {serial} uninstall com.example.app")
