"""Which instances of a changed or draining request are worth trying again."""

from collections.abc import Iterable, Iterator

from scheduler.model.entities import Allocation, Node, Request
from scheduler.model.index_set import IndexSet
from scheduler.model.instances import MIGRATING, OUTDATED


class Cohort:
    """The instances of one request that run the same revision, and have to be updated or moved.

    They all ask for the same resources. So when one fits nowhere, each of the others can do better
    only on its own node, where it gives back what it holds. The exception is a failure that the
    cheap bounds cannot explain, which puts the cohort in doubt and has every instance tried.
    """

    def __init__(self, request: Request, revision: int, indexes: IndexSet) -> None:
        self.untried = IndexSet(list(indexes.bounds), indexes.size)  # Since their node changed.
        self.is_in_doubt = False  # Whether an instance has failed although the bounds leave room.
        self.is_sweeping = True  # Whether all have been listed as untried in this turn.
        self._request, self._revision, self._indexes = request, revision, indexes

    def members(self) -> Iterator[Allocation]:
        """Yields the instances by index. The caller may update or move them as it goes."""
        index = -1
        while (index := self._current().after(index)) >= 0:
            if allocation := self.member(index):
                yield allocation
            elif self._revision != self._request.revision:
                self._indexes.remove(index, index + 1)

    def members_out(self) -> list[Allocation]:
        """The instances that count against `max_unavailable` already, by index."""
        return list(filter(None, map(self.member, sorted(self._request.out))))

    def member(self, index: int) -> Allocation | None:
        found = self._request.allocations.get(index)
        is_ours = found and found.revision == self._revision and index in self._current()
        return found if found and is_ours and not found.notice else None

    def tried(self, allocations: Iterable[Allocation]) -> None:
        """Marks these allocations as tried, if they belong to the cohort."""
        for each in allocations:
            is_ours = each.request is self._request and each.revision == self._revision
            if is_ours and each.index in self.untried:
                self.untried.remove(each.index, each.index + 1)

    def sweep(self) -> None:
        """Marks every instance as untried."""
        indexes = self._current()
        self.untried = IndexSet(list(indexes.bounds), indexes.size)
        self.is_in_doubt, self.is_sweeping = False, True

    def _current(self) -> IndexSet:
        is_latest = self._revision == self._request.revision
        return self._request.instances.in_state(MIGRATING) if is_latest else self._indexes


class Updates:
    """The cohorts of each request that has any."""

    def __init__(self) -> None:
        self._cohorts: dict[Request, dict[int, Cohort]] = {}

    def __bool__(self) -> bool:
        return bool(self._cohorts)

    def cohorts(self, request: Request) -> list[Cohort]:
        """A request's cohorts, the oldest revision first. The last has the draining instances."""
        if (found := self._cohorts.get(request)) is None:
            by_revision: dict[int, list[int]] = {}
            for index in request.instances.in_state(OUTDATED):
                by_revision.setdefault(request.allocations[index].revision, []).append(index)
            by_revision[request.revision] = []
            found = self._cohorts[request] = {
                revision: Cohort(request, revision, IndexSet.of(by_revision[revision]))
                for revision in sorted(by_revision)
            }
            # A draining instance cannot use its own node, unless only an item drains.
            found[request.revision].is_sweeping = False
            for index in request.instances.in_state(MIGRATING):
                self.look_again(request.allocations[index])
        return list(found.values())

    def forget(self, request: Request) -> None:
        """Drops a request's cohorts, so that all its instances are tried again."""
        self._cohorts.pop(request, None)

    def look_again(self, allocation: Allocation) -> bool:
        """Lists an instance as untried, if its own node may be of use. Returns whether it may."""
        request, index = allocation.request, allocation.index
        is_own_of_use = allocation.revision != request.revision or allocation.has_draining_item
        cohort = self._cohorts.get(request, {}).get(allocation.revision)
        if cohort and is_own_of_use and index not in cohort.untried:
            cohort.untried.add(index, index + 1)
        return is_own_of_use

    def nodes_gained(self, nodes: Iterable[Node]) -> dict[Request, None]:
        """Lists the outdated instances on these nodes as untried, and returns their requests."""
        helped: dict[Request, None] = {}
        for node in nodes if self._cohorts else ():
            for each in node.allocations.unordered():
                # A gang's own room counts towards a new plan.
                is_listed = each.request in self._cohorts and not each.notice
                if is_listed and (self.look_again(each) or each.request.is_gang):
                    helped[each.request] = None
        return helped
