"""The requests whose instances count together, and how many instances each node has."""

from collections.abc import Callable, Hashable, Iterable, Mapping

import numpy as np

from scheduler.model.cache import LruCache
from scheduler.model.entities import Group, Node, Request
from scheduler.model.table import Ints, NodeTable

_CACHED_COUNTS = 128
_CACHED_LEVELS = 8  # Levels of `spread` that are cached for one group.


class Groups:
    def __init__(self, table: NodeTable, requests: Mapping[str, Request]) -> None:
        self._table, self._requests = table, requests
        self._members: dict[Group, dict[Request, None]] = {}
        self._counts: LruCache[Ints] = LruCache()
        # By group and labels: each row's domain, and how many instances each domain has.
        self._by_domain: LruCache[dict[Hashable, tuple[Ints, Ints]]] = LruCache()
        self.has_counts = False  # Until counts are first cached, `count` has nothing to do.

    def add(self, request: Request) -> None:
        """Enters a request that names its group."""
        self._members.setdefault(request.group, {})[request] = None

    def remove(self, request: Request) -> None:
        if self.has_counts:
            self._counts.discard(request)
        if request.body.spec.requirements.group is not None:
            members = self._members[request.group]
            del members[request]
            if not members:
                del self._members[request.group]

    def count(self, request: Request, node: Node, times: int) -> None:
        """Notes that a node has so many more of a request's instances."""
        for key in (group := request.group, request):
            counts = self._counts.get(key)
            if counts is not None and node.row < len(counts):  # Otherwise the next read recounts.
                counts[node.row] += times
        for codes, counts in (self._by_domain.get(group) or {}).values():
            if node.row < len(codes):
                counts[codes[node.row]] += times

    def members(self, group: Group) -> list[Request]:
        """The requests whose instances count together."""
        members = list(self._members.get(group, ()))
        namesake = self._requests.get(group[1])
        if namesake and namesake.requirements.group is None and namesake.group == group:
            members.append(namesake)
        return members

    def is_first(self, request: Request) -> bool:
        """Whether a request has no allocations, and shares its group with no other request."""
        is_alone = request.requirements.group is None and request.group not in self._members
        return is_alone and not request.allocations

    def counts(self, group: Group) -> Ints:
        """How many of the group's instances each node has."""
        return self._counted(group, lambda: self.members(group))

    def in_domains(self, group: Group, labels: Hashable, codes: Ints) -> Ints:
        """How many of the group's instances each domain has. The caller must not change it.

        The counts are made again whenever `codes` is a different array for these labels.
        """
        if (known := self._by_domain.get(group)) is None or len(known) > _CACHED_LEVELS:
            known = self._by_domain.put(group, {}, _CACHED_COUNTS)
        if labels not in known or known[labels][0] is not codes:
            known[labels] = codes, np.bincount(codes, self.counts(group)).astype(np.int64)
        return known[labels][1]

    def own_counts(self, request: Request) -> Ints:
        """How many of the request's instances each node has."""
        if not request.allocations:
            return np.zeros(self._table.size, np.int64)
        return self._counted(request, lambda: [request])

    def _counted(self, key: Hashable, requests: Callable[[], Iterable[Request]]) -> Ints:
        """Cached counts by row, which `count` keeps up to date. The caller must not change them."""
        counts = self._counts.get(key)
        if counts is None or len(counts) != self._table.size:
            rows = [each.node.row for one in requests() for each in one.allocations.values()]
            counts = np.bincount(np.array(rows, np.int64), minlength=self._table.size)
            self._counts.put(key, counts, _CACHED_COUNTS)
            self.has_counts = True
        return counts
