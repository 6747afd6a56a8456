"""The pytest plugin, in a project of its own and a pytest process of its own."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from allot.local import stack
from tests.support.cell import ROOT, allocate, eventually, node, whole_lines

# The app's teardown lasts until the outer test has seen that the next holder still waits.
PROJECT = """
import asyncio, pathlib, subprocess, time
import pytest

def log(line):
    with open("log", "a") as file:
        print(line, file=file)

@pytest.fixture
def app(allot_lease):
    yield allot_lease.grants["phone"].items[0]
    log("teardown")
    while not pathlib.Path("seen").exists():
        time.sleep(0.02)
    log("torn down")

@pytest.fixture
def flashed(app):
    log(app)
    time.sleep(600)

pytestmark = pytest.mark.allot(resources={"phone": 1})

def test_sync(app):
    log(app)
    subprocess.run(["sleep", "600"])

@pytest.mark.asyncio(loop_scope="session")
async def test_async(app):
    log(app)
    await asyncio.sleep(600)

def test_setup(flashed):
    log("the test ran")

def test_afterwards():
    pass
"""


def start_pytest(folder, *arguments, env=None):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments]
    return subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)


def preempting():
    return {"priority": 9}


def booking():
    start = datetime.now(UTC) + timedelta(seconds=1)
    return {"start_at": start.isoformat(), "run_for": "1h", "priority": 9}


@pytest.mark.parametrize(
    ("test", "rival", "said"),
    [
        ("test_sync", preempting, ["preempted by next", "1 failed, 1 passed", "subprocess.run("]),
        ("test_async", booking, ["booked by next", "1 failed, 1 passed", "asyncio.sleep(600)"]),
        ("test_setup", preempting, ["preempted by next", "1 passed, 1 error", "time.sleep(600)"]),
    ],
)
def test_a_test_that_loses_its_phone_stops_before_the_next_holder_starts(served, test, rival, said):
    served.apply(node(phone=["p1"]))
    folder, log = served.folder, served.folder / "log"
    (folder / "test_app.py").write_text(PROJECT)
    chosen = [f"test_app.py::{each}" for each in (test, "test_afterwards")]
    run = start_pytest(folder, "--strict-markers", *chosen, env=stack.environment(served.settings))
    try:
        assert eventually(lambda: whole_lines(log)) == ["p1"]

        served.send(allocate("next", phone=1) | rival())

        served.expect("pending", "next", cause="handover")
        eventually(lambda: "teardown" in whole_lines(log))
        assert not served.field("allocations", "next/0")
        (folder / "seen").touch()
        served.expect("placed", "next")
        assert whole_lines(log) == ["p1", "teardown", "torn down"]
        output = run.communicate(timeout=60)[0]
    finally:
        run.kill()
    assert [each for each in said if each not in output] == [], output


def test_the_example_passes_and_history_has_each_tests_result(served):
    served.run("apply", ROOT / "examples/ci-farm/farm.yaml")
    env = stack.environment(served.settings)
    (served.folder / "test_bad.py").write_text(
        "def test_fails(allot_borrow):\n"
        "    assert allot_borrow('fails', resources={'phone': 1}).fence < 0\n"
        "def test_unmarked(allot_lease): pass\n"
        "def test_gets_none(allot_borrow): allot_borrow(resources={'moon': 1}, timeout=6)\n"
    )

    example = start_pytest(ROOT / "examples/pytest-phone", "-s", ".", env=env).communicate()[0]
    bad = start_pytest(served.folder, env=env).communicate()[0]

    assert ("adb -s pixel-2" in example, "2 passed" in example) == (True, True), example
    assert "test_phone.py::test_the_app_starts" in served.expect("placed")["meta"]["test"]
    served.expect("closed", reason="finished")
    served.expect("released", "fails", reason="failed", message="the test failed")
    assert all(each in bad for each in ("mark the test", "was not placed in 6 s", "moon")), bad


def test_a_project_that_does_not_use_it_imports_nothing_more(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    ours = ('allot', 'scheduler', 'consumers', 'producers', 'aiokafka', 'msgspec')\n"
        "    loaded = {name for name in sys.modules if name.startswith(ours)}\n"
        "    assert loaded == {'allot', 'allot.client', 'allot.client.pytest_plugin'}\n"
    )

    output = start_pytest(tmp_path).communicate()[0]

    assert "1 passed" in output, output
