"""What a cell has learnt from its requests. Placements depend on it, so it is stored."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model.entities import Request
from scheduler.specs.requests import Body, Requirements

_MOST_GROUP_LABELS = 8
_MOST_SHAPES = 512
_MOST_BYTES = 256 * 1024  # Of those shapes' bodies together.
_LONGEST_PAUSE = 5000  # Arrivals between two samples.


class Workload(Struct, frozen=True):
    # The labels whose groups of items are worth keeping whole: those that the agent sets, and those
    # that requests match on.
    group_labels: tuple[str, ...] = ("island", "numa")
    # For `tight`, a body of each shape with its number of instances, the commonest first.
    mix: tuple[tuple[Body, int], ...] = ()
    first_sample: int = 0  # Both of these are values of the cell's count of arrivals.
    next_sample: int = 0

    def with_labels_of(self, requirements: Requirements) -> "Workload":
        """This workload, with any new label that these requirements match on."""
        labels = self.group_labels
        for match in requirements.matches:
            if match.label not in labels:
                labels = (match.label, *labels)[:_MOST_GROUP_LABELS]
        return self if labels is self.group_labels else replace(self, group_labels=labels)

    def with_sample_if_due(self, requests: Iterable[Request], arrival: int) -> "Workload":
        """This workload, with a new mix if a sample is due.

        The new mix has the open requests, and the former mix at half its weight. Every node must
        then be scored again, so samples are taken less and less often.
        """
        if arrival < self.next_sample:
            return self
        earlier = [(body, count // 2) for body, count in self.mix]
        in_order = sorted(requests, key=attrgetter("arrival"))
        present = [(each.body, len(each.instances.by_index) or 1) for each in in_order]
        first = self.first_sample or arrival
        pause = min((arrival - first) // 2 + 1, _LONGEST_PAUSE)
        return Workload(
            self.group_labels, _commonest(chain(earlier, present)), first, arrival + pause
        )


def _commonest(counted: Iterable[tuple[Body, int]]) -> tuple[tuple[Body, int], ...]:
    counts, bodies = Counter[bytes](), dict[bytes, Body]()
    for body, count in counted:
        shape = body.spec.requirements.shape
        counts[shape] += count
        bodies.setdefault(shape, body)
    found, size = [], 0
    for shape, count in counts.most_common(_MOST_SHAPES):
        size += len(bodies[shape].written)
        if not count or size > _MOST_BYTES:
            break
        found.append((bodies[shape], count))
    return tuple(found)
