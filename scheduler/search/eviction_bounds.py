"""A lower bound on the cost of making room on each node, so that few nodes need an exact look."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy.eviction import LEAVING, Evictor, PreemptionCost, Rank
from scheduler.policy.scorers.preferences import Scorer
from scheduler.search import victim_index as lines
from scheduler.search.victim_index import Candidates, VictimIndex
from scheduler.specs.claims import Claim

_ROUNDING = 1 + 1e-12


class Merit(NamedTuple):
    """Orders the nodes on which to evict. The least is the best."""

    rank: Rank  # The highest rank of any victim.
    cost: PreemptionCost
    scores: Sequence[Any]  # By each of the request's scorers.
    row: int


class _Levels(NamedTuple):
    """The victims' ranks, numbered from 1. Work that has notice is on level 0."""

    of_entries: Ints
    ranks: list[tuple[Rank, float]]  # By level, with the priority of its work.


def least_merits(
    index: VictimIndex,
    evictor: Evictor,
    rows: Mask,
    unreserved: Mapping[Claim, Floats | float],
    most_free: Mapping[str, float],
    scorers: Sequence[Scorer],
) -> Iterator[Merit]:
    """A bound for each of the rows on which evictions could free enough, the least first.

    `unreserved` has each claim, with the most that reservations leave for it on each row.
    """
    size = len(rows)
    entries = index.candidates(evictor, [claim.resource for claim in unreserved], rows)
    levels = _levels(index, evictor, entries)
    lacking = {c: _lacking(index, entries, c, room) for c, room in unreserved.items()}
    needed = _levels_needed(entries, levels, lacking, size)
    found = np.flatnonzero(needed < len(levels.ranks))
    is_taken = (levels.of_entries > 0) & (levels.of_entries <= needed[entries.rows])
    taken = Candidates(entries.figures[:, is_taken], entries.rows[is_taken], entries.resources)

    def by_row(extreme: np.ufunc, figures: Floats, blank: float) -> Floats:
        values = np.full(size, blank)
        extreme.at(values, taken.rows, figures)
        return values[found]

    is_evicting = needed[found] > 0
    instances = by_row(np.minimum, taken.figures[lines.FEWEST], inf)
    may_move = np.ones(len(taken.rows), np.bool_)
    for claim, amounts in lacking.items():
        best = by_row(np.maximum, taken.line(claim.resource, lines.YIELD), 1e-30)
        np.maximum(instances, np.ceil(amounts[found] / best / _ROUNDING), out=instances)
        may_move &= taken.line(claim.resource, lines.SMALLEST) <= most_free[claim.resource]
    instances[~is_evicting] = 0
    stranded = instances * (np.bincount(taken.rows, may_move, size)[found] == 0)
    age = evictor.cell.now - by_row(np.maximum, taken.figures[lines.NEWEST], 0.0)
    work = instances * (by_row(np.minimum, taken.figures[lines.LIGHTEST], 1e30) * age.clip(0))
    scores = [each.scores(found) for each in scorers] if len(found) else []
    keys = [needed[found], instances, stranded, work, *scores, found]
    return _merits(keys, levels.ranks)


def _merits(keys: list[Any], ranks: list[tuple[Rank, float]]) -> Iterator[Merit]:
    for at in _ascending(keys[:-1], np.arange(len(keys[0]))):
        level, instances, stranded, work, *scores, row = (each.item(at) for each in keys)
        rank, priority = ranks[level]
        yield Merit(rank, PreemptionCost(priority, instances, stranded, work), scores, row)


def _ascending(keys: Sequence[Any], among: Ints) -> Iterator[int]:
    """Sorts by one key after another, but only as far as the caller reads."""
    while keys and len(among) > 1:
        values = keys[0].take(among)
        is_least = values == values.min()
        yield from _ascending(keys[1:], among[is_least])
        among = among[~is_least]
    yield from map(int, among)


def _levels(index: VictimIndex, evictor: Evictor, entries: Candidates) -> _Levels:
    kinds = entries.figures[lines.KIND].astype(np.int64)
    counts = np.bincount(kinds)
    present = counts.nonzero()[0]
    own = [(evictor.rank(each), each.request.priority) for each in index.examples(present)]
    ranks = [(LEAVING, -inf), *sorted({each for each in own if each[0] != LEAVING})]
    numbers = {each: number for number, each in enumerate(ranks)}
    by_kind = np.zeros(len(counts), np.int64)
    by_kind[present] = [numbers.get(each, 0) for each in own]
    return _Levels(by_kind[kinds], ranks)


def _lacking(
    index: VictimIndex, entries: Candidates, claim: Claim, unreserved: Floats | float
) -> Floats:
    """What each row lacks for a claim, once the work that has notice has left."""
    room, is_leaving = index.free(claim.resource), entries.figures[lines.IS_LEAVING]
    if is_leaving.any():
        amounts = entries.line(claim.resource, lines.AMOUNT) * is_leaving
        room = room + np.bincount(entries.rows, amounts, len(room))
    found: Floats = float(claim.least) - np.minimum(room, unreserved) * _ROUNDING
    return found


def _levels_needed(
    entries: Candidates, levels: _Levels, lacking: Mapping[Claim, Floats], size: int
) -> Ints:
    """For each row, the lowest level up to which victims free enough. All rows bisect at once."""
    rows, own = entries.rows, levels.of_entries
    low, high = np.zeros(size, np.int64), np.full(size, len(levels.ranks))
    for _ in range(len(levels.ranks).bit_length()):
        middle = (low + high) >> 1
        is_counted = own <= middle[rows]
        is_enough = np.bincount(rows, is_counted, size) > 0
        is_counted &= own > 0
        for claim, amounts in lacking.items():
            freed = np.bincount(rows, entries.line(claim.resource, lines.AMOUNT) * is_counted, size)
            is_enough &= freed * _ROUNDING >= amounts
        high = np.where(is_enough, middle, high)
        low = np.where(is_enough, low, np.minimum(middle + 1, high))
    return high
