"""Giving each of several claims items of its own, as a bipartite matching on sets of items."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from scheduler.specs.offers import lowest

Pick = Callable[[int, int], int]  # Chooses up to so many items out of a set.


def assign(eligible: Sequence[int], counts: Sequence[int], pick: Pick = lowest) -> list[int]:
    """A set of eligible items for each claim. Together the sets have as many items as possible.

    A claim keeps the number of items that it has got, so an earlier one never loses to a later.
    """
    given, free = [0] * len(counts), -1
    for claim, count in enumerate(counts):
        while (lacking := count - given[claim].bit_count()) > 0:
            if not (path := _path_to_free(claim, eligible, given, free)):
                break
            swaps = list(pairwise(path))
            most = min([lacking, *[(eligible[a] & given[b]).bit_count() for a, b in swaps]])
            new = pick(eligible[path[-1]] & free, most)
            for taker, giver in swaps:
                moved = lowest(eligible[taker] & given[giver], new.bit_count())
                given[taker], given[giver] = given[taker] | moved, given[giver] ^ moved
            given[path[-1]], free = given[path[-1]] | new, free & ~new
    return given


def _path_to_free(first: int, eligible: Sequence[int], given: list[int], free: int) -> list[int]:
    """The shortest chain of claims to a free item. Each can use an item that the next one has."""
    paths, seen = [[first]], {first}
    for path in paths:
        if (wanted := eligible[path[-1]]) & free:
            return path
        for other, items in enumerate(given):
            if items & wanted and other not in seen:
                seen.add(other)
                paths.append([*path, other])
    return []
