import pytest

import allot


def test_the_app_starts(phone: str) -> None:
    print(f"adb -s {phone} shell am start com.example.app")


@pytest.mark.allot(
    resources={"phone": allot.Items(1, where=[allot.Constraint("version", "==", "14")])},
    wait="10m",
)
def test_on_android_14(allot_lease: allot.SyncLease) -> None:
    print(f"adb -s {allot_lease.grants['phone'].items[0]} shell getprop")
