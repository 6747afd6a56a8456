"""The retry conditions that wait for room in one source.

They are kept as NumPy columns, so that new room finds its first taker without a loop over waiters.
"""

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

# Exceeding one of these bounds can wake a waiter in vain, but never leaves one asleep.
_COMPARED_NEEDS = 4  # Needs that are compared for each condition.
_MOST_BITS = 8192  # In each condition's set of nodes. In a larger cell, nodes share bits.
_MOST_FORMS = 64  # Forms of claim whose room is looked up for one need.
_MOST_JUDGED = 8  # Redefined nodes that are judged at once. More are all taken to pass.
_VACANT = 2**62


class WaitList(Generic[T]):
    """Each retry condition has a slot, which is its index in every column."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self.added = 0
        self.entries: list[tuple[T, RetryCondition, Position] | None] = []
        self._positions: list[tuple[Position, int]] = []  # Positions with their slots, in order.
        self._order: Ints = np.empty(0, np.int64)  # The slots of `_positions`.
        self._spare: list[int] = []
        # The value of `added` when each slot was filled.
        self._serials: Ints = np.empty(0, np.int64)
        self._missing: Ints = np.empty(0, np.int64)
        self._preempts_below = np.empty(0)
        self._terms = np.empty((3, 0))  # The rows are the precedence, and both figures of `lasts`.
        self._reclaims: Mask = np.empty(0, np.bool_)
        # Whether a guarantee has kept some room from the waiter.
        self._is_blocked: Mask = np.empty(0, np.bool_)
        self._accounts: Ints = np.empty(0, np.int64)
        self._account_numbers: dict[Account, int] = {}
        self._forms: Ints = np.empty((_COMPARED_NEEDS, 0), np.int64)
        self._amounts: Ints = np.empty((_COMPARED_NEEDS, 0), np.int64)
        self._bits = np.empty((0, 0), np.uint8)
        self._form_numbers: dict[Hashable, int] = {}  # A number for each form of claim, from 1.
        self._claims: list[Need] = [Claim("", 0)]  # A claim of each form, by that number.
        # The slots whose conditions have the same judges, by the keys of those judges.
        self._slots_by_judges: dict[Hashable, tuple[Judges, set[int]]] = {}
        self._most_needs = 0  # The most needs that any condition has had.
        # The smallest first need of each form. None when it must be worked out again.
        self._least: dict[int, int] | None = {}
        # Counts conditions by the priority that they evict below.
        self._evictors = Counter[float]()

    def __len__(self) -> int:
        return len(self._positions)

    def add(self, owner: T, condition: RetryCondition, position: Position) -> int:
        """Adds a retry condition, and returns its slot."""
        if not self._spare:
            self._grow()
        if len(self._claims) + len(self._account_numbers) > 3 * _COMPARED_NEEDS * len(self.entries):
            self._renumber()
        slot = self._spare.pop()
        self.added += 1
        self.entries[slot] = owner, condition, position
        self._serials[slot], self._missing[slot] = self.added, condition.missing
        self._preempts_below[slot] = condition.preempts_below
        self._reclaims[slot] = condition.reclaims
        self._terms[:, slot] = precedence(-position[0], condition.is_entitled), *condition.lasts
        self._set_needs(slot, condition)
        self._evictors[_evicts_below(condition)] += 1
        keys = _judge_keys(condition)
        self._slots_by_judges.setdefault(keys, (condition.judges, set()))[1].add(slot)
        self._set_nodes(slot, condition.nodes)
        condition.nodes = None  # The bits take an eighth of the mask's memory.
        at = bisect_left(self._positions, (position, slot))
        self._positions.insert(at, (position, slot))
        self._order[at + 1 : len(self)] = self._order[at : len(self) - 1]
        self._order[at] = slot
        return slot

    def remove(self, slot: int) -> None:
        if entry := self.entries[slot]:
            del self._positions[at := bisect_left(self._positions, (entry[2], slot))]
            self._order[at : len(self)] = self._order[at + 1 : len(self) + 1]
            self.entries[slot], self._serials[slot] = None, _VACANT
            self._is_blocked[slot] = self._reclaims[slot] = False
            self._spare.append(slot)
            self._evictors[level := _evicts_below(entry[1])] -= 1
            if not self._evictors[level]:
                del self._evictors[level]
            (alike := self._slots_by_judges[keys := _judge_keys(entry[1])][1]).remove(slot)
            if not alike:
                del self._slots_by_judges[keys]
            if self._least and self._least[self._forms.item(0, slot)] == self._amounts[0, slot]:
                self._least = None

    def reopen(self, nodes: Sequence[Node]) -> None:
        """Judges again whether these redefined nodes could serve each condition."""
        self._widen(max([node.row for node in nodes]) // 8 + 1)
        if len(nodes) > _MOST_JUDGED:
            self._bits |= self._as_bits(nodes)
            return
        for node in nodes:
            byte, bit = _bit_of(node)
            verdicts: dict[Hashable, bool] = {}
            served: list[int] = []
            for judges, slots in self._slots_by_judges.values():
                for key, may_pass in judges:
                    if (verdict := verdicts.get(key)) is None:
                        verdict = verdicts[key] = may_pass(node)
                    if not verdict:
                        break
                else:
                    served += slots
            self._bits[served, byte] |= bit

    def served_by(self, nodes: Sequence[Node]) -> Ints:
        """The slots that one of these nodes could serve, in order. With no nodes, all slots."""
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
        """Whether any of these slots is for a gang that is short of room for some members."""
        return bool(self._missing[slots].any())

    def count_towards_gangs(self, slots: Ints, supply: Supply, nodes: int) -> Ints:
        """Counts new room towards the gangs' missing members. Returns the slots that miss none."""
        gangs = slots[self._missing[slots] > 0]
        members = np.full(len(gangs), _VACANT // 2**20 // nodes)
        for need in range(self._most_needs):
            amounts = self._amounts[need, gangs]
            fitting = np.maximum(self._rooms(need, gangs, supply), 0) // np.maximum(amounts, 1)
            np.minimum(members, fitting, out=members)
        self._missing[gangs] = np.maximum(self._missing[gangs] - members * nodes, 0)
        return slots.compress(self._missing[slots] == 0)

    def met_by(self, slots: Ints, supply: Supply, added: int) -> Ints:
        """The slots whose needs a supply meets, except those filled since `added` was read."""
        slots = slots[self._serials[slots] <= added]
        for need in range(self._most_needs):
            if len(slots):
                slots = slots[self._rooms(need, slots, supply) >= self._amounts[need][slots]]
        return slots

    def fairest(self, slots: Ints) -> int:
        """The first of these ordered slots by precedence and then share, or -1 if there is none."""
        if len(slots) < 2:
            return int(slots[0]) if len(slots) else -1
        precedences = self._terms[0][slots]
        slots = slots[precedences == precedences.max()]
        names = list(self._account_numbers)
        numbers = self._accounts[slots].tolist()
        lowest = shares.lowest(self._cell, [names[each] for each in set(numbers)])
        return int(slots[min([numbers.index(self._account_numbers[each]) for each in lowest])])

    def kept_by_guarantees(self) -> list[T]:
        """The waiters that were not offered some room, because a guarantee covers its holders."""
        return [
            e[0] for slot in np.flatnonzero(self._is_blocked).tolist() if (e := self.entries[slot])
        ]

    def highest_preempts_below(self) -> float:
        return max(self._evictors, default=-inf)

    def may_be_met_by(self, supply: Supply) -> bool:
        """A quick test, which most new room fails because it is too small or was taken again."""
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
        rooms: Ints = self._room_table(numbers, supply, supply.rooms)[forms, levels]
        if supply.unprotected:
            unprotected = self._room_table(numbers, supply, supply.unprotected)[forms, levels]
            lowest = self._by_account(slots, lambda each: supply.protected.get(each.tenant, inf))
            # A guarantee does not protect a tenant's work from that tenant's higher priorities.
            is_blocked = (unprotected < rooms) & (self._preempts_below[slots] <= lowest)
            self._is_blocked[slots[is_blocked]] = True
            rooms = np.where(is_blocked, unprotected, rooms)
        for kept in supply.kept if numbers[-1] else ():
            lasts, own = self._terms[1 + kept.is_for_booking][slots], self._terms[0][slots]
            is_bound = (kept.lowest <= own) & (own <= kept.precedence)
            if kept.share:
                is_bound &= (own < kept.precedence) | self._share_is_at_least(slots, kept.share)
            is_bound &= (levels == 0) & (lasts > 0)
            for number in filter(None, numbers[:_MOST_FORMS]):
                times, left = kept.steps(self._claims[number])
                if times:
                    # The microsecond keeps rounding from leaving a waiter asleep.
                    less = np.array([PLENTY, *left])[np.searchsorted(times, lasts - 1e-6)]
                    rooms = np.where(is_bound & (forms == number), np.minimum(rooms, less), rooms)
        return rooms

    def _room_table(
        self, numbers: list[int], supply: Supply, rooms: Callable[[Any], list[int]]
    ) -> Ints:
        """The room for each of these forms of claim, after evicting up to each priority level."""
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
        forms, amounts = [0] * _COMPARED_NEEDS, [ANY_AMOUNT] * _COMPARED_NEEDS
        # Items are what most often runs out, and they come in the smallest numbers.
        smallest = sorted(condition.needs, key=lambda n: n[1])[:_COMPARED_NEEDS]
        for need, (claim, amount) in enumerate(smallest):
            if claim.form not in self._form_numbers:
                self._form_numbers[claim.form] = len(self._claims)
                self._claims.append(claim)
            forms[need], amounts[need] = self._form_numbers[claim.form], min(amount, PLENTY)
        self._forms[:, slot], self._amounts[:, slot] = forms, amounts
        self._most_needs = max(self._most_needs, min(len(condition.needs), _COMPARED_NEEDS))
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
        """Forgets the forms and accounts that no condition uses any more."""
        self._form_numbers, self._claims, self._account_numbers = {}, self._claims[:1], {}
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
        self._is_blocked = np.append(self._is_blocked, np.zeros(more, np.bool_))
        self._accounts = np.append(self._accounts, np.zeros(more, np.int64))
        self._terms = np.hstack([self._terms, np.zeros((3, more))])
        self._forms = np.hstack([self._forms, np.zeros((_COMPARED_NEEDS, more), np.int64)])
        self._amounts = np.hstack([self._amounts, np.zeros((_COMPARED_NEEDS, more), np.int64)])
        self._bits = np.vstack([self._bits, np.zeros((more, self._bits.shape[1]), np.uint8)])


def _bit_of(node: Node) -> tuple[int, int]:
    """The byte and the bit that stand for a node."""
    byte, place = divmod(node.row % _MOST_BITS, 8)
    return byte, 1 << place


def _evicts_below(condition: RetryCondition) -> float:
    return inf if condition.reclaims else condition.preempts_below


def _judge_keys(condition: RetryCondition) -> Hashable:
    return tuple([key for key, _ in condition.judges])
