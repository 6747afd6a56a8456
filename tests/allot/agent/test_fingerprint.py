import asyncio
import math
import os
import socket
import threading

import pytest
from structlog.testing import capture_logs

from allot.agent import cgroups, machine
from allot.agent.disk import DiskOffer
from allot.agent.fingerprint import Fingerprinter
from allot.files.text import BadFile

GIB = 2**30


@pytest.fixture
def configured(tmp_path, monkeypatch):
    gpus = [{"id": "GPU-1"}]
    found = machine.Machine("box", {"os": "linux"}, [0, 1, 2, 3], 3.5, 8 * GIB, gpus, {}, [])
    monkeypatch.setattr(machine, "detect", lambda **_: found)

    def make(text, name="node.toml"):
        (tmp_path / name).write_text(text)
        return Fingerprinter(tmp_path / name)

    return make


def test_no_file_at_all():
    event = Fingerprinter(None).event

    assert event["id"] == socket.gethostname()
    assert event["resources"].keys() >= {"cpu", "cores", "memory", "disk"}
    assert event["labels"].keys() == {"os", "arch", "kernel", "hostname"}


def test_numbers_are_read_as_their_fields_need(configured):
    event = configured("""
        id = 7
        labels = {python = 3.10}
        resources.port = {ranges = [["1", 9.0]]}
    """).event

    assert (event["id"], event["labels"]["python"]) == ("7", "3.10")
    assert list(event["resources"]["port"]["ranges"][0]) == [1, 9]


def test_an_odd_space_is_named(configured):
    with pytest.raises(BadFile, match=r"node\.toml:2: has a no-break space"):
        configured('id = "a"\nsite\u00a0= "b"')


def test_the_file_adds_overrides_and_reserves(configured):
    resources = configured("""
        reserve = {cpu = 1, memory = "1GiB"}
        [resources]
        disk = false
        seats = 3
        gpu = {shareable = true}
        io = {kind = "ratio"}
    """).event["resources"]

    assert resources == {
        "cpu": {"kind": "capped-ratio", "capacity": 2.5},
        "cores": {"kind": "dynamic", "items": ["2", "3"]},
        "memory": {"kind": "countable", "capacity": 7 * GIB},
        "gpu": {"kind": "dynamic", "items": [{"id": "GPU-1"}], "shareable": True},
        "seats": 3,
        "io": {"kind": "ratio"},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'id = "a"\n[drivr]\ncommand = ["x"]',
            'node.toml:2: drivr: unknown field; did you mean "driver"?',
        ),
        ('\n[driver]\ncommand = "run me"', "node.toml:3: driver.command: is"),
        (
            "[resources.memory]\ncapacity = 512",
            "node.toml:2: resources.memory.capacity: 512 is under 1MiB",
        ),
        ('[driver]\ncommand = ["./nope"]', 'node.toml:2: driver.command: "./nope" is missing'),
        ('[driver]\ncleanup = ["./nope"]', 'node.toml:2: driver.cleanup: "./nope" is missing'),
        ("[driver]\ngrace = 1", "node.toml:1: driver.command: is required"),
        ('[driver]\ncleanup = ["true"]\nmax_cleanups = 0', "3: driver.max_cleanups: is 0; give"),
        ('[driver]\ncleanup = ["true"]\ncleanup_timeout = 0', "3: driver.cleanup_timeout: 0 would"),
        ('[driver]\ncommand = ["true"]\ncleanup_timeout = 5', "3: driver.cleanup_timeout: needs"),
        ("[resources.gpu]\ncleanup_timeout = 5", "2: resources.gpu.cleanup_timeout: does nothing"),
        ("[resources.memory]\ncleanup = true", "2: resources.memory.cleanup: a countable"),
        ('[[measure.peers]]\nnode = "n"\naddress = "n"', "node.toml:3: measure.peers[0].address"),
    ],
)
def test_a_mistake_names_its_line(configured, text, message):
    with pytest.raises(BadFile) as raised:
        configured(text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("output", "fields"),
    [
        ("a\n\nb\n", {"items": ["a", "b"]}),
        ('[{"id": "a"}]', {"items": [{"id": "a"}]}),
        ('{"capacity": 3}', {"capacity": 3}),
    ],
)
async def test_discovery_keeps_its_last_good_result(configured, tmp_path, output, fields):
    prints = configured("resources: {x: {discover: [cat, out]}}", "node.yaml")
    for text in (output, "twice\ntwice", "{broken", None):
        (tmp_path / "out").write_text(text) if text else (tmp_path / "out").unlink()
        await prints.refresh(everything=True)
        assert fields.items() <= prints.event["resources"]["x"].items()


async def test_discovery_gets_no_secret_on_an_agent_with_no_driver(configured, monkeypatch):
    for name in ("ALLOT_TOKEN", "KAFKA_PASSWORD", "TZ"):
        monkeypatch.setenv(name, name)
    script = "echo $ALLOT_TOKEN$KAFKA_PASSWORD$TZ"
    prints = configured(f"resources: {{x: {{discover: [sh, -c, '{script}']}}}}", "node.yaml")

    await prints.refresh()

    assert prints.event["resources"]["x"]["items"] == ["TZ"]


@pytest.mark.parametrize(
    ("files", "limits"),
    [
        (
            {
                "proc/self/cgroup": "0::/a/b",
                "a/cpu.max": "150000 100000",
                "a/b/cpu.max": "max 100000",
                "a/b/memory.max": "4096",
            },
            (1.5, 4096),
        ),
        (
            {
                "proc/self/cgroup": "2:cpu,cpuacct:/x\n1:memory:/x",
                "cpu,cpuacct/cpu.cfs_quota_us": "50",
                "cpu,cpuacct/cpu.cfs_period_us": "100",
                "memory/x/memory.limit_in_bytes": "8",
            },
            (0.5, 8),
        ),
        ({}, (math.inf, math.inf)),
    ],
    ids=["v2", "v1", "none"],
)
def test_cgroup_limits(tmp_path, files, limits):
    for name, text in files.items():
        path = tmp_path / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    assert cgroups.limits(tmp_path) == limits


def test_the_file_declares_cleanup_and_capacity(configured):
    resources = configured("""
        [resources]
        gpu = {cleanup = true}
        board = {items = [{id = "b0", capacity = "4GiB"}], cleanup = true, cleanup_timeout = "1m"}
    """).event["resources"]

    assert resources["gpu"] == {"kind": "dynamic", "items": [{"id": "GPU-1"}], "cleanup": True}
    assert resources["board"] == {
        "kind": "dynamic",
        "items": [{"id": "b0", "capacity": "4GiB"}],
        "cleanup": True,
        "cleanup_timeout": "1m",
    }


@pytest.mark.parametrize(
    ("driver", "warnings"),
    [("", 1), ('driver.command = ["true"]', 1), ('driver.cleanup = ["true"]', 0)],
)
async def test_a_resource_that_nothing_cleans_gets_one_warning(configured, driver, warnings):
    prints = configured(f"resources.gpu.cleanup = true\n{driver}")

    with capture_logs() as logs:
        await prints.refresh()
        await prints.refresh(everything=True)

    assert [each["event"].split(",")[0] for each in logs] == warnings * [
        "resources.gpu.cleanup: this agent has no [driver] cleanup"
    ]


DRIVER = 'driver.command = ["true"]\n'


@pytest.mark.parametrize(
    ("gpu", "problem"),
    [
        ("2", "is an amount"),
        ("{capacity = 2}", "is an amount"),
        ('["left", "right"]', 'CUDA does not know the name "left"'),
        ('{items = [{id = "0,1"}]}', 'CUDA does not know the name "0,1"'),
        ('["GPU-2"]', '"GPU-2" is none of this machine\'s GPUs'),
    ],
)
def test_gpus_that_cuda_cannot_name_are_an_error_only_with_a_driver(configured, gpu, problem):
    assert "gpu" in configured(f"resources.gpu = {gpu}").event["resources"]

    with pytest.raises(BadFile, match=f"node.toml:2: resources.gpu: {problem}"):
        configured(f"{DRIVER}resources.gpu = {gpu}")


async def test_discovered_gpus_are_checked_at_the_start(configured):
    prints = configured(DRIVER + 'resources.gpu.discover = ["echo", "left"]')

    with pytest.raises(BadFile, match='CUDA does not know the name "left"'):
        await prints.refresh()


async def test_an_edit_applies_while_nvml_hangs(configured, tmp_path, monkeypatch):
    await (prints := configured("")).refresh()
    answers = threading.Event()
    monkeypatch.setattr(machine, "detect", answers.wait)
    monkeypatch.setattr("allot.agent.fingerprint._DETECT_EVERY", 0)
    (tmp_path / "node.toml").write_text('site = "lab"')

    await asyncio.wait_for(prints.refresh(), 30)

    assert prints.event["site"] == "lab"
    answers.set()


def test_disk_follows_the_free_space_except_as_work_fills_its_grant(tmp_path):
    def restarted():
        offer = DiskOffer()
        offer.remember_in(tmp_path / "disk")
        return offer

    steps = [
        (30, 0, 30),
        (29.9, 0, 30),  # Too small a change.
        (20, 10, 30),  # Work fills its grant,
        (15, 10, 25),  # and something fills more.
        (15, 0, 15),  # The work has ended, and left its files.
        (40, 0, 40),
    ]

    for free, granted, offered in steps:
        assert restarted().update(int(free * GIB), granted * GIB) == offered * GIB


@pytest.mark.parametrize("user", [0, 1000])
def test_root_makes_groups_only_where_they_were_delegated(tmp_path, monkeypatch, user):
    (own := tmp_path / "sys/fs/cgroup/allot.service").mkdir(parents=True)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("1:cpu:/\n0::/allot.service\n")
    monkeypatch.setattr(os, "geteuid", lambda: user)
    assert cgroups.delegated(tmp_path) is None

    (own / "cgroup.procs").touch()
    assert cgroups.delegated(tmp_path) == (own if user else None)

    monkeypatch.setattr(os, "getxattr", lambda *_: b"1")
    assert cgroups.delegated(tmp_path) == own
