"""The NUMA node of each core and PCI device, from Linux's sysfs."""

from pathlib import Path

from allot.agent.files import read_or_empty


def of_cores(root: Path) -> dict[int, str]:
    """Returns each core's node. It is empty where the kernel shows none."""
    found: dict[int, str] = {}
    for folder in (root / "sys/devices/system/node").glob("node[0-9]*"):
        for span in read_or_empty(folder / "cpulist").strip().split(","):
            low, _, high = span.partition("-")
            if low.isdigit() and (high or low).isdigit():
                cores = range(int(low), int(high or low) + 1)
                found |= dict.fromkeys(cores, folder.name.removeprefix("node"))
    return found


def of_device(root: Path, bus_id: str | None) -> str | None:
    """Returns the node of the cores nearest to a PCI device, if that is known."""
    if len(nodes := set(of_cores(root).values())) == 1:
        return nodes.pop()  # With only one node, firmware often names none for a device.
    domain, _, rest = (bus_id or "").lower().partition(":")
    name = f"{domain.lstrip('0'):0>4}:{rest}"  # NVML pads the domain to 8 digits, and sysfs to 4.
    node = read_or_empty(root / "sys/bus/pci/devices" / name / "numa_node").strip()
    return node if node.isdigit() else None
