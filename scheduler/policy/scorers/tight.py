"""The `tight` strategy: the node, and the device on it, where the least capacity is stranded."""

from collections.abc import Iterable
from math import floor, inf

import numpy as np

from scheduler.events.quantities import ONE
from scheduler.model.change_log import Cursor
from scheduler.model.entities import Node
from scheduler.model.table import Floats, Ints, Mask, NodeTable
from scheduler.policy.scorers.forecast import Forecast, FreeCapacity
from scheduler.policy.scorers.strategies import Fullness
from scheduler.resources.items import ItemState
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.requests import Requirements

Suited = tuple[tuple[int, ...], bool]  # What is free on shared devices, and whether any is whole.
Case = tuple[FreeCapacity, int, Suited | None]  # With the node's kind, and what `where` leaves.
_TIE_BREAK = 1e-4  # For the node with the least of the scarce resource left.
_AT_ONCE = 512
_REMEMBERED = 256  # Cases. There may be a strategy for each of 2,000 shapes.


class Tight:
    name = "tight"
    favours_full = False

    def __init__(self, table: NodeTable, requirements: Requirements, forecast: Forecast) -> None:
        self._table, self._claims = table, requirements.claims
        self._forecast = forecast
        self._pack = Fullness(table, requirements.claims, "pack")
        self._claim = forecast.claim_in(requirements)
        self._share = self._claim.amount if self._claim and self._claim.is_share else 0
        self._wants = np.array(forecast.wants(requirements), np.float32)
        self._whole_devices = forecast.on_devices(ONE) * (self._wants[:1] // ONE).sum()
        self._costs: Floats = np.empty(0)  # NaN until scored.
        self._choices: Ints = np.empty(0, np.int64)  # What is free on the device to share.
        self._cursor = Cursor(table.changes)
        self._known: dict[Case, tuple[float, int]] = {}  # The cost, and the choice of a device.
        self._known_for = -1  # The layout that `_known` is for, since kinds' codes change with it.

    def costs_of(self, nodes: list[Node]) -> Iterable[float]:
        if self._forecast.is_blank or not nodes:
            return self._pack.costs_of(nodes)
        costs = []
        for node, (cost, choice) in zip(nodes, self._score([n.row for n in nodes]), strict=True):
            # The cost is not kept: this may be a trial, whose rollback `_cursor` would miss.
            self._costs[node.row], self._choices[node.row] = np.nan, choice
            costs.append(cost)
        return costs

    def costs(self, fitting: Mask) -> Floats:
        if self._forecast.is_blank:
            return self._pack.costs(fitting)
        if (changed := self._cursor.advance()[0]) is None:
            self._costs = np.full(self._table.size, np.nan)
            self._choices = np.zeros(self._table.size, np.int64)
        else:
            self._costs[changed] = np.nan
        rows = np.flatnonzero(fitting & np.isnan(self._costs))
        if len(rows):
            self._costs[rows], self._choices[rows] = zip(*self._score(rows.tolist()), strict=True)
        return self._costs

    def grants(self, node: Node) -> tuple[Grant, ...]:
        if self._forecast.is_blank or not self._share:
            return self._pack.grants(node)
        return tuple(
            [self._grant(node.resources[claim.resource], claim, node) for claim in self._claims]
        )

    def _grant(self, resource: ResourceState, claim: Claim, node: Node) -> Grant:
        if claim != self._claim or not isinstance(resource, ItemState):
            return resource.choose(claim)
        shared = [
            item for free, item in resource.partly_free(claim) if free == self._choices[node.row]
        ]
        if not shared and not resource.unnamed_free(claim):
            return resource.choose(claim)
        items = [min(shared)] if shared else resource.pick(resource.unnamed_free(claim), 1)
        return resource.grant(items, claim.amount)

    def _score(self, rows: list[int]) -> list[tuple[float, int]]:
        """Each row's cost and choice. Nodes pass through the same states, so those are kept."""
        states, kinds, known = self._forecast.states(), self._forecast.kinds().data, self._known
        if self._known_for != (layout := self._table.layout.end):
            self._known_for = layout
            known.clear()
        claim = self._claim if self._share and self._claim and self._claim.where else None
        cases: list[Case] = [
            (states[row], kinds[row], self._suited(claim, row) if claim else None) for row in rows
        ]
        new = [each for each in dict.fromkeys(cases) if each not in known]
        for first in range(0, len(new), _AT_ONCE):
            part = new[first : first + _AT_ONCE]
            known.update(zip(part, self._losses(part), strict=True))
        found = [known[each] for each in cases]
        if len(known) > _REMEMBERED:
            known.clear()
        return found

    def _suited(self, claim: Claim, row: int) -> Suited | None:
        resource = self._table.node(row).resources[claim.resource]
        if not isinstance(resource, ItemState):
            return None
        partial = tuple(sorted(floor(free) for free, _ in resource.partly_free(claim)))
        return partial, resource.unnamed_free(claim) > 0

    def _devices(self, state: FreeCapacity, suited: Suited | None) -> tuple[int, ...]:
        """What is free on each kind of device that the request could take."""
        if not (share := self._share):
            return (ONE,)
        partial, has_whole = suited or (state.partial, state.whole > 0)
        fitting = [free for free in dict.fromkeys(partial) if free >= share]
        return (*fitting, ONE) if has_whole or not fitting else tuple(fitting)

    def _losses(self, cases: list[Case]) -> list[tuple[float, int]]:
        """For each case, the least usable capacity that a placement takes away, and its device."""
        forecast, count = self._forecast, len(cases)
        tries = [(i, d) for i, (s, _, only) in enumerate(cases) for d in self._devices(s, only)]
        # One line for each state as it is, and then one for each way to place the request in it.
        lines = cases + [cases[i] for i, _ in tries]
        free = np.array([state.free for state, _, _ in lines], np.float32)
        devices = np.array([forecast.on_all_devices(state) for state, _, _ in lines])
        scarce = (_TIE_BREAK * free[:count, 0]).tolist()
        free[count:] -= self._wants
        if self._share:
            tried = np.array([device for _, device in tries])
            devices[count:] -= forecast.on_devices(tried) - forecast.on_devices(tried - self._share)
        else:
            devices[count:] -= self._whole_devices
        kinds = np.array([kind for _, kind, _ in lines])
        usable = forecast.usable(np.maximum(free, 0), devices, kinds)
        losses = (usable.take([i for i, _ in tries]) - usable[count:]).tolist()
        best = [(inf, ONE)] * count
        for (i, device), loss in zip(tries, losses, strict=True):
            if loss < best[i][0]:
                best[i] = loss, device
        return [(loss + tie, device) for (loss, device), tie in zip(best, scarce, strict=True)]
