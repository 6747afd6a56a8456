"""Against stand-ins for NVML and sysfs."""

import sys
from types import SimpleNamespace

import pynvml
import pytest
from msgspec import convert
from structlog.testing import capture_logs

import allot.agent
from allot.agent import gpus, machine
from allot.agent.fingerprint import Fingerprinter
from scheduler.events.inbound import Resource
from scheduler.specs.offers import parse_offer

GIB = 2**30
SWITCH, CPU = pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH, pynvml.NVML_NVLINK_DEVICE_TYPE_IBMNPU
LOST = pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)


def answer(value, missing=pynvml.NVML_ERROR_NOT_SUPPORTED):
    if value is None:
        raise pynvml.NVMLError(missing)
    if isinstance(value, Exception):
        raise value
    return value


def pci(index):
    return SimpleNamespace(busId=f"00000000:{0xA0 + index:02X}:00.0")


def gpu(uuid, **fields):
    """`links` has the index of a GPU, or a 1-tuple of another kind of device, or None if down."""
    usual = {"name": "A100", "memory": 40 * GIB, "mig": None, "links": [], "peers": None}
    return SimpleNamespace(uuid=uuid, **usual | fields)


def mig(uuid, instance, compute=0):
    return gpu(uuid, name="A100 MIG 2g.10gb", memory=10 * GIB, ids=(instance, compute))


class Box:
    def __init__(self, root):
        self.root, self.gpus, self.warnings, self.init = root, [], [], True

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text + "\n")

    def detect(self, *found):
        self.gpus = list(found)
        return {each["id"]: each for each in gpus.detect(self.root, self.warnings)}

    def labels(self, name, *found):
        return [each["labels"].get(name) for each in self.detect(*found).values()]

    def nvml(self):
        def state(it, link):
            answer(link < len(it.links) or None, pynvml.NVML_ERROR_INVALID_ARGUMENT)
            return int(it.links[link] is not None)

        def remote_type(it, link):
            return it.links[link][0] if isinstance(it.links[link], tuple) else 0

        def remote_pci(it, link):
            return pci(90 if isinstance(it.links[link], tuple) else it.links[link])

        def p2p(a, b, capability):
            assert capability == pynvml.NVML_P2P_CAPS_INDEX_NVLINK
            return 0 if b.uuid in answer(a.peers) else pynvml.NVML_P2P_STATUS_NOT_SUPPORTED

        return {
            "Count": lambda: len(self.gpus),
            "HandleByIndex": lambda index: answer(self.gpus[index]),
            "Name": lambda it: answer(it.name),
            "UUID": lambda it: it.uuid,
            "MemoryInfo": lambda it: SimpleNamespace(total=answer(it.memory)),
            "PciInfo": lambda it: pci([each is it for each in self.gpus].index(True)),
            "MigMode": lambda it: [0, 1] if answer(it.mig) == "pending" else [1, 1],
            "MaxMigDeviceCount": lambda it: 7,
            "MigDeviceHandleByIndex": lambda it, slot: answer(
                it.mig.get(slot), pynvml.NVML_ERROR_NOT_FOUND
            ),
            "GpuInstanceId": lambda it: it.ids[0],
            "ComputeInstanceId": lambda it: it.ids[1],
            "NvLinkState": state,
            "NvLinkRemoteDeviceType": remote_type,
            "NvLinkRemotePciInfo": remote_pci,
            "P2PStatus": p2p,
        }


@pytest.fixture
def box(tmp_path, monkeypatch):
    made = Box(tmp_path)
    for name, call in made.nvml().items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", call)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: answer(made.init))
    monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    monkeypatch.setattr(machine, "detect", lambda real=machine.detect, **how: real(tmp_path, **how))
    return made


def test_a_gpu_is_kept_without_its_memory_and_left_out_when_lost(box):
    found = box.detect(LOST, gpu("GPU-1"), gpu("GPU-2", memory=None), gpu("GPU-3", memory=LOST))

    labels = {"model": "A100", "index": "1", "island": "1", "memory": str(40 * GIB)}
    assert list(found.values()) == [
        {"id": "GPU-1", "labels": labels, "capacity": "40960MiB"},
        {"id": "GPU-2", "labels": {"model": "A100", "index": "2", "island": "2"}},
    ]
    assert [each[:17] for each in box.warnings] == ["leaving out GPU 0", "leaving out GPU 3"]


def test_mig_devices_take_the_place_of_their_gpu(box):
    devices = {0: mig("MIG-a", 1), 2: mig("MIG-b", 2), 3: mig("MIG-c", 2, 1), 4: LOST}

    found = box.detect(gpu("GPU-0", mig="pending"), gpu("GPU-1", mig=devices), gpu("GPU-2", mig={}))

    assert {uuid: each["capacity"] for uuid, each in found.items()} == {
        "GPU-0": "40960MiB",
        "MIG-a": "10240MiB",
        "MIG-b": "5120MiB",
        "MIG-c": "5120MiB",
    }
    assert found["MIG-b"]["labels"] == {
        "model": "A100 MIG 2g.10gb",
        "memory": str(10 * GIB),
        "index": "1",
        "island": "1.2",
        "mig": "2g.10gb",
        "parent": "GPU-1",
    }
    assert "MIG device 4 of GPU 1" in box.warnings[0]
    assert "GPU 2, which is in MIG mode with no instances" in box.warnings[1]


@pytest.mark.parametrize(
    ("links", "islands"),
    [
        ([[2], [None, 3], [0], [1]], "0101"),
        ([[3], [2], [1, 3], [0, 2]], "0000"),
        ([[(SWITCH,)], [], [(SWITCH,)], [None]], "0103"),
        ([[(CPU,)], [(CPU,)]], "01"),
    ],
    ids=["pairs", "a chain", "a switch", "only to the CPU"],
)
def test_islands_from_links(box, links, islands):
    found = [gpu(f"GPU-{i}", links=each) for i, each in enumerate(links)]

    assert box.labels("island", *found) == list(islands)


def test_nvmls_word_on_peers_comes_before_links(box):
    halves = [["GPU-0", "GPU-1"], ["GPU-2", "GPU-3"]]
    found = [gpu(f"GPU-{i}", links=[(SWITCH,)], peers=halves[i // 2]) for i in range(4)]

    assert box.labels("island", *found) == list("0022")


async def test_cores_and_gpus_share_numa_labels_and_the_scheduler_takes_them(box, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2, 3, 9})
    for node, cores in enumerate(["0,2", "1,3-4", ""]):
        box.write(f"sys/devices/system/node/node{node}/cpulist", cores)
    box.write("sys/bus/pci/devices/0000:a0:00.0/numa_node", "1")
    box.write("sys/bus/pci/devices/0000:a1:00.0/numa_node", "-1")
    box.write("node.toml", "resources.gpu.shareable = true")
    box.gpus = [gpu("GPU-0", mig={0: mig("MIG-a", 1)}), gpu("GPU-1", memory=GIB + 1)]

    await (prints := Fingerprinter(box.root / "node.toml")).refresh()

    resources = prints.event["resources"]
    assert [each["labels"].get("numa") for each in resources["gpu"]["items"]] == ["1", None]
    assert resources["cores"]["items"] == [
        *({"id": str(core), "labels": {"numa": str(core % 2)}} for core in range(4)),
        "9",
    ]
    assert resources["gpu"]["shareable"]
    assert parse_offer("gpu", convert(resources["gpu"], Resource), "gpu").unit == "bytes"


def test_with_one_numa_node_every_gpu_is_on_it(box):
    box.write("sys/devices/system/node/node0/cpulist", "0-7")
    box.write("sys/bus/pci/devices/0000:a0:00.0/numa_node", "-1")

    assert box.labels("numa", gpu("GPU-0")) == ["0"]


@pytest.mark.parametrize(
    ("value", "offered", "warning"),
    [
        ("", "", None),
        ("-1", "", None),
        ("1, 0,", "GPU-aa1 GPU-aa2", None),
        ("1gpu", "GPU-aa2", None),
        ("0,-1,1", "GPU-aa1", '"-1" names no GPU'),
        ("0,9,1", "GPU-aa1", '"9" names no GPU'),
        ("all", "", '"all" names no GPU'),
        ("0,1,0", "", '"0" is a repeat'),
        ("3,1", "GPU-aa2", None),
        ("2", "MIG-x1 MIG-y1", None),
        ("GPU-aa2,GPU-b", "GPU-aa2 MIG-x1 MIG-y1", None),
        ("GPU-aa1,GPU-aa,GPU-b", "GPU-aa1", '"GPU-aa" names several'),
        ("MIG-y", "MIG-y1", None),
        ("MIG-GPU-bb/5/0", "MIG-x1", None),
        ("MIG-GPU-bb/5/1", "", "names no GPU"),
    ],
)
def test_the_agents_own_cuda_visible_devices(box, monkeypatch, value, offered, warning):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    split = gpu("GPU-bb", mig={0: mig("MIG-x1", 5), 1: mig("MIG-y1", 6)})

    assert list(box.detect(gpu("GPU-aa1"), gpu("GPU-aa2"), split, LOST)) == offered.split()
    assert [warning in each for each in box.warnings[1:]] == [True] * bool(warning)


def test_indexes_among_unlike_gpus_get_a_warning(box, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")

    assert box.labels("index", gpu("GPU-0", name="T4"), gpu("GPU-1")) == ["1"]
    assert "give UUIDs" in box.warnings[0]


@pytest.mark.parametrize(
    ("code", "has_driver", "is_logged"),
    [
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, False, False),
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, True, True),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, False, True),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, True, True),
    ],
)
async def test_a_failed_init_is_logged_once_if_there_is_a_driver(box, code, has_driver, is_logged):
    box.init = pynvml.NVMLError(code)
    if has_driver:
        box.write("proc/driver/nvidia/version", "NVRM")

    with capture_logs() as logs:
        await (prints := Fingerprinter(None)).refresh()
        await prints.refresh(everything=True)

    assert "gpu" not in prints.event["resources"]
    assert [f"nvmlInit failed: {box.init}" in each["event"] for each in logs] == [True] * is_logged


def test_a_driver_without_the_extra_gets_a_warning(box, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    monkeypatch.delitem(sys.modules, "allot.agent.nvml", raising=False)
    monkeypatch.delattr(allot.agent, "nvml", raising=False)
    assert (box.detect(), box.warnings) == ({}, [])

    box.write("dev/nvidiactl", "")

    assert box.detect() == {}
    assert "install the extra nvidia" in box.warnings[0]
