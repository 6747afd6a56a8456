"""The nodes that stand for a log's machine, and the request that stands for a job on them."""

from math import inf
from typing import Any, NamedTuple

from allot.files.jobs import Job, Workload
from scheduler.events.limits import GANG_COUNT
from scheduler.events.quantities import ONE, to_number

MOST_NODES = 100_000


class Machine(NamedTuple):
    nodes: int
    node_size: int

    @classmethod
    def of(cls, workload: Workload, node_size: int | None = None) -> "Machine":
        """Returns one node, or enough of `node_size`. Raises ValueError if that size will not do.

        The last node is as large as the rest, since a gang's instances are all alike.
        """
        processors = workload.processors
        if node_size is None:
            return cls(1, processors)
        if node_size > processors:
            raise ValueError(f"{node_size:,} is more than the machine's {processors:,} processors")
        largest = max(job.size for job in workload.jobs)
        least = max(divide_up(largest, GANG_COUNT), divide_up(processors, MOST_NODES))
        if node_size < least:
            limits = f"a gang of over {GANG_COUNT:,}, or over {MOST_NODES:,} nodes"
            raise ValueError(f"{node_size:,} would make {limits}; give at least {least:,}")
        return cls(divide_up(processors, node_size), node_size)

    @property
    def cpu(self) -> int:
        return self.nodes * self.node_size

    def setup_events(self) -> list[dict[str, Any]]:
        return [
            {"type": "node", "id": f"n{i}", "resources": {"cpu": self.node_size}}
            for i in range(self.nodes)
        ]

    def allocate_event(self, name: str, job: Job) -> dict[str, Any]:
        """Splits the job evenly over the fewest nodes that can hold it.

        It names no tenant, since the machine has no quotas.
        """
        count = divide_up(job.size, self.node_size)
        event = {
            "type": "allocate",
            "id": name,
            "count": count,
            "gang": count > 1,
            "resources": {"cpu": to_number(divide_up(job.size * ONE, count))},
        }
        return event | ({"run_for": job.requested_time} if job.requested_time < inf else {})


def divide_up(amount: int, by: int) -> int:
    return -(-amount // by)
