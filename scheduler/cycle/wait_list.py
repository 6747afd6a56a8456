"""The lacks that wait on one source, as columns, so that new room finds its first taker at once."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from math import inf
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from scheduler.cycle.supply import Supply
from scheduler.model.accounts import Account
from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy import shares
from scheduler.policy.filters.reserved import PLENTY
from scheduler.policy.order import Position, precedence
from scheduler.policy.shares import Share
from scheduler.search.retry_conditions import ANY_AMOUNT, Judges, Need, RetryCondition
from scheduler.specs.claims import Claim

T = TypeVar("T")

# Each of these bounds can only wake a waiter in vain, and never miss one.
_NEEDS = 4  # That are compared, of each lack.
_MOST_BITS = 8192  # For each lack's nodes. In a larger cell, several nodes share a bit.
_MOST_FORMS = 64  # That are looked up for one need.
_MOST_JUDGED = 8  # Nodes that are redefined at once.
_VACANT = 2**62


class WaitList(Generic[T]):
    """Each lack has a slot, which is its index in every column."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self.added = 0
        self.entries: list[tuple[T, RetryCondition, Position] | None] = []
        self._positions: list[tuple[Position, int]] = []  # With their slots, in order.
        self._order: Ints = np.empty(0, np.int64)  # The same slots.
        self._spare: list[int] = []
        self._serials: Ints = np.empty(0, np.int64)  # The value of `added` when each came.
        self._missing: Ints = np.empty(0, np.int64)
        self._preempts_below = np.empty(0)
        self._terms = np.empty((3, 0))  # Its precedence, and the two figures of its `lasts`.
        self._reclaims: Mask = np.empty(0, np.bool_)
        self._is_kept: Mask = np.empty(0, np.bool_)  # From some room, by a guarantee.
        self._accounts: Ints = np.empty(0, np.int64)
        self._account_numbers: dict[Account, int] = {}
        self._forms: Ints = np.empty((_NEEDS, 0), np.int64)
        self._amounts: Ints = np.empty((_NEEDS, 0), np.int64)
        self._bits = np.empty((0, 0), np.uint8)
        self._numbers: dict[Hashable, int] = {}  # Of forms, from 1,
        self._claims: list[Need] = [Claim("", 0)]  # and a claim of each.
        self._judged_alike: dict[Hashable, tuple[Judges, set[int]]] = {}  # With their slots.
        self._most_needs = 0  # That any lack has had.
        self._least: dict[int, int] | None = {}  # The least first need of each form, if known.
        self._evictors = Counter[float]()  # The lacks, by the priority below which they evict.

    def __len__(self) -> int:
        return len(self._positions)

    def add(self, owner: T, condition: RetryCondition, position: Position) -> int:
        """Returns its slot."""
        if not self._spare:
            self._grow()
        if len(self._claims) + len(self._account_numbers) > 3 * _NEEDS * len(self.entries):
            self._renumber()
        slot = self._spare.pop()
        self.added += 1
        self.entries[slot] = owner, condition, position
        self._serials[slot], self._missing[slot] = self.added, condition.missing
        self._preempts_below[slot], self._reclaims[slot] = (
            condition.preempts_below,
            condition.reclaims,
        )
        self._terms[:, slot] = precedence(-position[0], condition.is_entitled), *condition.lasts
        self._set_needs(slot, condition)
        self._evictors[_evicts_below(condition)] += 1
        self._judged_alike.setdefault(_keys(condition), (condition.judges, set()))[1].add(slot)
        self._set_nodes(slot, condition.nodes)
        condition.nodes = None  # Its bits take an eighth of the memory.
        self._positions.insert(
            at := bisect_left(self._positions, (position, slot)), (position, slot)
        )
        self._order[at + 1 : len(self)] = self._order[at : len(self) - 1]
        self._order[at] = slot
        return slot

    def remove(self, slot: int) -> None:
        if entry := self.entries[slot]:
            del self._positions[at := bisect_left(self._positions, (entry[2], slot))]
            self._order[at : len(self)] = self._order[at + 1 : len(self) + 1]
            self.entries[slot], self._serials[slot] = None, _VACANT
            self._is_kept[slot] = self._reclaims[slot] = False
            self._spare.append(slot)
            self._evictors[level := _evicts_below(entry[1])] -= 1
            if not self._evictors[level]:
                del self._evictors[level]
            (alike := self._judged_alike[keys := _keys(entry[1])][1]).remove(slot)
            if not alike:
                del self._judged_alike[keys]
            if self._least and self._least[self._forms.item(0, slot)] == self._amounts[0, slot]:
                self._least = None

    def reopen(self, nodes: Sequence[Node]) -> None:
        """Judges again whether these nodes, which were redefined, could serve each lack."""
        self._widen(max([node.row for node in nodes]) // 8 + 1)
        if len(nodes) > _MOST_JUDGED:
            self._bits |= self._as_bits(nodes)
            return
        for node in nodes:
            byte, bit = _bit_of(node)
            verdicts: dict[Hashable, bool] = {}
            served: list[int] = []
            for judges, slots in self._judged_alike.values():
                for key, may_pass in judges:
                    if (verdict := verdicts.get(key)) is None:
                        verdict = verdicts[key] = may_pass(node)
                    if not verdict:
                        break
                else:
                    served += slots
            self._bits[served, byte] |= bit

    def served_by(self, nodes: Sequence[Node]) -> Ints:
        """In order, the slots that one of these nodes could serve, if the source has nodes."""
        slots = self._order[: len(self)].copy()
        if not nodes:
            return slots
        self._widen(max([node.row for node in nodes]) // 8 + 1)
        if len(nodes) == 1:
            byte, bit = _bit_of(nodes[0])
            is_served = self._bits[:, byte] & bit
        else:
            used = np.flatnonzero(bits := self._as_bits(nodes))
            is_served = (self._bits[:, used] & bits[used]).max(axis=1)
        return slots.compress(is_served[slots] != 0)

    def has_gangs(self, slots: Ints) -> bool:
        """Whether any of these misses room for several members."""
        return bool(self._missing[slots].any())

    def count_towards_gangs(self, slots: Ints, supply: Supply, nodes: int) -> Ints:
        """Counts new room against what gangs miss. Returns the slots that miss no more."""
        gangs = slots[self._missing[slots] > 0]
        members = np.full(len(gangs), _VACANT // 2**20 // nodes)
        for need in range(self._most_needs):
            amounts = self._amounts[need, gangs]
            fitting = np.maximum(self._rooms(need, gangs, supply), 0) // np.maximum(amounts, 1)
            np.minimum(members, fitting, out=members)
        self._missing[gangs] = np.maximum(self._missing[gangs] - members * nodes, 0)
        return slots.compress(self._missing[slots] == 0)

    def met_by(self, slots: Ints, supply: Supply, added: int) -> Ints:
        """Those of the slots whose needs it meets, and that were there when `added` was read."""
        slots = slots[self._serials[slots] <= added]
        for need in range(self._most_needs):
            if len(slots):
                slots = slots[self._rooms(need, slots, supply) >= self._amounts[need][slots]]
        return slots

    def fairest(self, slots: Ints) -> int:
        """Of slots that are in order, the first by precedence and share. It is -1 for none."""
        if len(slots) < 2:
            return int(slots[0]) if len(slots) else -1
        precedences = self._terms[0][slots]
        slots = slots[precedences == precedences.max()]
        names = list(self._account_numbers)
        numbers = self._accounts[slots].tolist()
        lowest = shares.lowest(self._cell, [names[each] for each in set(numbers)])
        return int(slots[min([numbers.index(self._account_numbers[each]) for each in lowest])])

    def kept_by_guarantees(self) -> list[T]:
        """Those that were not offered some room, because its holders were protected."""
        return [
            e[0] for slot in np.flatnonzero(self._is_kept).tolist() if (e := self.entries[slot])
        ]

    def highest_preempts_below(self) -> float:
        return max(self._evictors, default=-inf)

    def may_be_met_by(self, supply: Supply) -> bool:
        """A quick test that most new room fails, since it was taken again or is too little."""
        if self._least is None:
            slots = self._order[: len(self)]
            forms, amounts = self._forms[0][slots], self._amounts[0][slots]
            if len(numbers := np.bincount(forms).nonzero()[0].tolist()) > _MOST_FORMS:
                return True
            self._least = {number: int(amounts[forms == number].min()) for number in numbers}
        if 0 in self._least or len(self._least) > _MOST_FORMS:
            return True
        return any(max(supply.rooms(self._claims[n])) >= least for n, least in self._least.items())

    def _rooms(self, need: int, slots: Ints, supply: Supply) -> Ints:
        """For each slot, the room that there is for one of its needs."""
        forms = self._forms[need][slots]
        numbers = np.bincount(forms).nonzero()[0].tolist()
        levels: Any = 0
        if supply.levels:
            preempts_below = np.where(self._reclaims[slots], inf, self._preempts_below[slots])
            levels = np.searchsorted(supply.levels, preempts_below)
        rooms: Ints = self._table(numbers, supply, supply.rooms)[forms, levels]
        if supply.unprotected:
            lent = self._table(numbers, supply, supply.unprotected)[forms, levels]
            lowest = self._by_account(slots, lambda each: supply.protected.get(each.tenant, inf))
            is_kept = (lent < rooms) & (
                self._preempts_below[slots] <= lowest
            )  # Its own are not protected.
            self._is_kept[slots[is_kept]] = True
            rooms = np.where(is_kept, lent, rooms)
        for kept in supply.kept if numbers[-1] else ():
            lasts, own = self._terms[1 + kept.is_for_booking][slots], self._terms[0][slots]
            is_bound = (kept.lowest <= own) & (own <= kept.precedence)
            if kept.share:
                is_bound &= (own < kept.precedence) | self._share_is_at_least(slots, kept.share)
            is_bound &= (levels == 0) & (lasts > 0)
            for number in filter(None, numbers[:_MOST_FORMS]):
                times, left = kept.steps(self._claims[number])
                if times:
                    # A microsecond to spare, so that rounding misses nobody.
                    less = np.array([PLENTY, *left])[np.searchsorted(times, lasts - 1e-6)]
                    rooms = np.where(is_bound & (forms == number), np.minimum(rooms, less), rooms)
        return rooms

    def _table(self, numbers: list[int], supply: Supply, rooms: Callable[[Any], list[int]]) -> Ints:
        """The room for each of these forms, at each level."""
        table = np.full((numbers[-1] + 1, len(supply.levels) + 1), PLENTY)
        for number in filter(None, numbers[:_MOST_FORMS]):
            table[number] = rooms(self._claims[number])
        return table

    def _share_is_at_least(self, slots: Ints, share: Share) -> Mask:
        return self._by_account(slots, lambda each: shares.share(self._cell, each) >= share) > 0

    def _by_account(self, slots: Ints, figure: Callable[[Account], float]) -> Floats:
        names, accounts = list(self._account_numbers), self._accounts[slots]
        numbers, figures = np.bincount(accounts).nonzero()[0], np.zeros(len(names))
        figures[numbers] = [figure(names[each]) for each in numbers.tolist()]
        return figures[accounts]

    def _set_needs(self, slot: int, condition: RetryCondition) -> None:
        numbers = self._account_numbers
        self._accounts[slot] = numbers.setdefault(condition.account, len(numbers))
        forms, amounts = [0] * _NEEDS, [ANY_AMOUNT] * _NEEDS
        # Items are what most often runs out, and they come in the smallest numbers.
        for need, (claim, amount) in enumerate(
            sorted(condition.needs, key=lambda n: n[1])[:_NEEDS]
        ):
            if claim.form not in self._numbers:
                self._numbers[claim.form] = len(self._claims)
                self._claims.append(claim)
            forms[need], amounts[need] = self._numbers[claim.form], min(amount, PLENTY)
        self._forms[:, slot], self._amounts[:, slot] = forms, amounts
        self._most_needs = max(self._most_needs, min(len(condition.needs), _NEEDS))
        if self._least is not None:
            self._least[forms[0]] = min(self._least.get(forms[0], PLENTY), amounts[0])

    def _set_nodes(self, slot: int, nodes: Mask | None) -> None:
        if nodes is None:
            return
        bits = np.packbits(nodes, bitorder="little")
        self._widen(len(bits))
        self._bits[slot] = 0
        for start in range(0, len(bits), _MOST_BITS // 8):
            part = bits[start : start + _MOST_BITS // 8]
            self._bits[slot, : len(part)] |= part

    def _as_bits(self, nodes: Iterable[Node]) -> NDArray[np.uint8]:
        mask = np.zeros(self._bits.shape[1] * 8, np.bool_)
        mask[[node.row % _MOST_BITS for node in nodes]] = True
        return np.packbits(mask, bitorder="little")

    def _widen(self, width: int) -> None:
        if (more := min(width, _MOST_BITS // 8) - self._bits.shape[1]) > 0:
            self._bits = np.pad(self._bits, ((0, 0), (0, more)))

    def _renumber(self) -> None:
        """Forgets the forms and accounts that no lack has any more."""
        self._numbers, self._claims, self._account_numbers = {}, self._claims[:1], {}
        self._forms[:], self._least = 0, {}
        for slot, entry in enumerate(self.entries):
            if entry:
                self._set_needs(slot, entry[1])

    def _grow(self) -> None:
        size = len(self.entries)
        more = max(size, 8)
        self.entries += [None] * more
        self._spare = list(range(size + more - 1, size - 1, -1))
        self._serials = np.append(self._serials, np.full(more, _VACANT))
        self._order = np.append(self._order, np.zeros(more, np.int64))
        self._missing = np.append(self._missing, np.zeros(more, np.int64))
        self._preempts_below = np.append(self._preempts_below, np.zeros(more))
        self._reclaims = np.append(self._reclaims, np.zeros(more, np.bool_))
        self._is_kept = np.append(self._is_kept, np.zeros(more, np.bool_))
        self._accounts = np.append(self._accounts, np.zeros(more, np.int64))
        self._terms = np.hstack([self._terms, np.zeros((3, more))])
        self._forms = np.hstack([self._forms, np.zeros((_NEEDS, more), np.int64)])
        self._amounts = np.hstack([self._amounts, np.zeros((_NEEDS, more), np.int64)])
        self._bits = np.vstack([self._bits, np.zeros((more, self._bits.shape[1]), np.uint8)])


def _bit_of(node: Node) -> tuple[int, int]:
    """The byte and the bit that stand for a node."""
    byte, place = divmod(node.row % _MOST_BITS, 8)
    return byte, 1 << place


def _evicts_below(condition: RetryCondition) -> float:
    return inf if condition.reclaims else condition.preempts_below


def _keys(condition: RetryCondition) -> Hashable:
    return tuple([key for key, _ in condition.judges])
