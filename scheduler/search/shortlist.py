"""The few of a quota's or pool's holders that are worth weighing as victims."""

from collections.abc import Iterator
from heapq import nsmallest
from itertools import chain, islice

from scheduler.model.entities import Allocation
from scheduler.model.holders import Holders, SizeClass

_ALL_UP_TO = 128
_SPARES = 16  # Holders that are listed beyond those that are needed.


def holders_below(holders: Holders, priority: float, name: str) -> Iterator[Allocation]:
    """The holders of a resource below a priority, by priority and then the youngest class first."""
    for level in sorted(holders.classes):
        if level < priority and holders.totals[level].get(name):
            classes = (each for each in holders.classes[level].values() if name in each.amounts)
            for alike in sorted(classes, key=_age):
                yield from reversed(alike.allocations)


def shortlist(holders: Holders, priority: float, name: str, lacking: int) -> list[Allocation]:
    """Holders below a priority that free `lacking` of a resource, if any can, with some to spare.

    They are of the lowest priorities that suffice. Holders that free the most for each instance
    come first. A tie goes to the smallest and then the youngest, which lose the least work.
    """
    classes: list[SizeClass] = []
    held = 0
    for level in sorted(holders.classes):
        if level < priority and held < lacking and holders.totals[level].get(name):
            held += holders.totals[level][name]
            classes += [each for each in holders.classes[level].values() if name in each.amounts]
    if sum([len(each.allocations) for each in classes]) <= _ALL_UP_TO:
        return [*chain.from_iterable(each.allocations for each in classes)]

    def rank(alike: SizeClass) -> tuple[float, int, int]:
        """How much of what is lacking one instance frees, on average if it is in a gang."""
        amount, request = alike.amounts[name], alike.allocations[0].request
        size = len(request.allocations) if request.body.spec.gang else 1
        return -min(amount, lacking / size), amount, -alike.allocations[-1].serial

    ranked = sorted([(*rank(each), number) for number, each in enumerate(classes)])
    best = (each for each in ranked if each[0] == ranked[0][0])
    youngest = nsmallest(_SPARES, best, key=lambda each: each[2])
    found = [classes[each[-1]].allocations[-1] for each in youngest]
    covered = 0
    for place, (_, amount, _, number) in enumerate(ranked):
        if covered >= lacking and place >= _SPARES:
            break
        wanted = -(-max(lacking - covered, 0) // amount) + 1
        found += (taken := list(islice(reversed(classes[number].allocations), wanted)))
        covered += amount * len(taken)
    return found


def _age(alike: SizeClass) -> int:
    return -alike.allocations[-1].serial
