"""Each of these starts servers of its own."""

import os
import subprocess
import sys

import psutil

from allot.common.settings import Settings
from allot.local.process import Process
from tests.support.cell import LiveCell, eventually

ALLOT = [sys.executable, "-m", "allot"]
BROKER = os.environ.get("TEST_BROKER", "auto")


def test_the_demo_tells_its_whole_story():
    shown = subprocess.check_output([*ALLOT, "demo", "--broker", BROKER], text=True, timeout=600)

    story = ["io=100", "gpu=g1:0.25", "serial=ttyUSB0", "pending  render", "placed   render"]
    story += [
        "preempted by hotfix",
        "cable=usb2 phone=px2",
        "px2 is being cleaned",
        "placed   checkout",
        "regress starts by",
        "placed   smoke",
        "evicting smoke",
        "placed   regress",
        "tpu=1  borrowed",
        "reclaimed by dictate",
        "placed   dictate",
        "reused",
        "hello from allocation",
        "nothing listens",
        "ok: every",
    ]
    places = [shown.index(part) for part in story]
    assert places == sorted(places)


def test_dev_on_the_in_memory_broker(tmp_path):
    ports = ["--kafka-port", "0", "--redis-port", "0", "--http-port", "0"]
    command = [*ALLOT, "dev", "--data-dir", str(tmp_path / "d"), *ports, "--broker", "memory"]
    times = ["--max-grace", "90s", "--half-life", "0", "--min-run", "5m"]
    dev = Process("dev", [*command, *times], tmp_path / "dev.log")
    dev.start()
    try:
        dev.wait_for(lambda: "Ready" in dev.output)
        env = dict(line.split("=") for line in (tmp_path / "d/env").read_text().splitlines())
        cell = LiveCell(
            Settings(env.pop("ALLOT_KAFKA"), env.pop("ALLOT_REDIS"), "default"), tmp_path
        )
        cell.run("apply", "-", stdin='{"type": "node", "id": "n1"}')
        assert "a/0 on n1" in cell.run("submit", "a", "--timeout", "60")
        stored = [cell.field("meta", name) for name in ("max_grace", "half_life", "min_run")]
        assert list(map(float, stored)) == [90, 0, 300]
        children = psutil.Process(dev.pid).children()
    finally:
        dev.stop()

    assert "not Apache Kafka" in dev.output
    assert "Page   http://127.0.0.1:" in dev.output
    assert (dev.exit_code, env, len(children)) == (0, {}, 2)
    eventually(lambda: not any(child.is_running() for child in children))
