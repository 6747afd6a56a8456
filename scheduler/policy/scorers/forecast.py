"""How much of a node's scarce resources the expected requests could still use.

For one shape that is the mean of two figures: what is free on devices that one more such request
could take, and what the node would give out if it were filled with such requests. The rest of
what is free is stranded.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from math import floor
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from scheduler.events.quantities import ONE
from scheduler.model.cache import LruCache
from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Column, Ints, Mask
from scheduler.resources.items import ItemState
from scheduler.specs.claims import Claim
from scheduler.specs.requests import Requirements

Mix = Sequence[tuple[Requirements, int]]  # Shapes with how often each came, the commonest first.
Matrix = NDArray[np.float32]

_MOST_SHAPES = 192
_MOST_RESOURCES = 8
_SUMS_KEPT = 4096
_DEVICE_FAVOUR = 10  # Whole devices strand far more readily than amounts do.
_ROUNDING = np.float32(1.00001)  # So that what fits exactly still does in single precision.


class FreeCapacity(Struct, frozen=True, cache_hash=True, gc=False):
    """All that matters about a node. Nodes in one state get one score."""

    free: tuple[float, ...]  # Of each of `Forecast.resources`.
    whole: int  # Free devices of the scarce resource.
    partial: tuple[int, ...]  # What is free on each of its shared devices.


class Prices(NamedTuple):
    resources: list[str]  # The scarcest first.
    is_devices: bool  # Whether the scarcest is offered as items.
    worth: list[float]  # In units of the scarcest. Beside scarce devices, the rest only set limits.


class Forecast:
    def __init__(self, cell: Cell, mix: Mix, allowed: Callable[[Requirements], Mask]) -> None:
        self._cell, self._allowed = cell, allowed
        self._demand = _demand(mix)
        self._prices = _prices(cell, self._demand)
        self.resources, self.is_devices, valued = self._prices
        self.scarce = self.resources[0] if self.resources else ""
        self._worth = np.array(valued, np.float32)
        found = [(p, n) for p, n in mix if any(self.wants(p)[: len(valued)])][:_MOST_SHAPES]
        self._shapes = [requirements for requirements, _ in found]
        self._counts = np.array([count for _, count in found], np.float32)
        wants = np.array([*map(self.wants, self._shapes)], np.float32).reshape(
            len(found), len(self.resources)
        )
        self._needs = (wants[:, : len(valued)] * self._worth).sum(axis=1)
        self._per_want = _ROUNDING / np.maximum(wants, 1e-9).T
        # Shapes differ far more in their amounts than in the piece of a device that they take.
        pieces, self._piece_of = np.unique(np.clip(self._needs, 1, ONE), return_inverse=True)
        self._per_piece = _ROUNDING / np.maximum(self._needs / ONE, 1)
        free = np.arange(ONE + 1, dtype=np.float32)[:, None]
        self._on_device = np.hstack([free // pieces, free * (free >= pieces)])
        self._pieces = len(pieces)
        self._states = Column(cell.table.nodes, cell.table.changes, self._state, None)
        self._sums: LruCache[Matrix] = LruCache()
        self._layout = -1
        self._kinds: Ints = np.zeros(0, np.int64)
        self._weights: Matrix = np.zeros((0, 0), np.float32)

    @property
    def is_blank(self) -> bool:
        return not self._shapes

    def has_same_prices(self) -> bool:
        """Whether the cell's nodes, as they are now, leave each resource's worth as it was."""
        return self._prices == _prices(self._cell, self._demand)

    def claim_in(self, requirements: Requirements) -> Claim | None:
        return next((claim for claim in requirements.claims if claim.resource == self.scarce), None)

    def wants(self, requirements: Requirements) -> list[int]:
        totals = {claim.resource: claim.total for claim in requirements.claims}
        return [totals.get(name, 0) for name in self.resources]

    def states(self) -> NDArray[Any]:
        return self._states.read()

    def kinds(self) -> Ints:
        """A code for each row, equal for nodes on which the same shapes are allowed."""
        table = self._cell.table
        if self._layout != table.layout.end:
            allowed = np.array([self._allowed(each) for each in self._shapes]).T
            packed = np.ascontiguousarray(np.packbits(allowed, axis=1))
            keys = packed.view(f"V{packed.shape[1]}").ravel()
            _, firsts, self._kinds = np.unique(keys, return_index=True, return_inverse=True)
            self._weights = allowed[firsts] * (self._counts / self._counts.sum())
            self._layout = table.layout.end
        return self._kinds

    def on_devices(self, free: Ints | int) -> Matrix:
        """For a device with this much free: the pieces of each size, then the usable amounts."""
        return self._on_device.take(free, axis=0)

    def on_all_devices(self, state: FreeCapacity) -> Matrix:
        """The sum of `on_devices` over a node."""
        if (found := self._sums.get(key := (state.whole, state.partial))) is None:
            shared = self.on_devices(np.array(state.partial, np.int64)).sum(axis=0)
            found = self._sums.put(key, shared + state.whole * self.on_devices(ONE), _SUMS_KEPT)
        return found

    def usable(self, free: Matrix, devices: Matrix, kinds: Ints) -> Matrix:
        """The usable capacity in each of many states. `devices` are from `on_all_devices`."""
        lenient = free + 1e-3
        fits = lenient[:, :1] * self._per_want[0]
        for i in range(1, len(self.resources)):
            np.minimum(fits, lenient[:, i : i + 1] * self._per_want[i], out=fits)
        if self.is_devices:
            np.minimum(fits, devices.take(self._piece_of, axis=1) * self._per_piece, out=fits)
            reachable = devices.take(self._piece_of + self._pieces, axis=1)
        else:
            reachable = (free * self._worth).sum(axis=1, keepdims=True)
        np.floor(fits, out=fits)
        both = fits * self._needs + reachable * (fits > 0)
        usable: Matrix = np.einsum("ij,ij->i", both, self._weights.take(kinds, axis=0)) / 2
        return usable

    def _state(self, node: Node) -> FreeCapacity:
        states = [node.resources.get(name) for name in self.resources]
        free = tuple(
            [0 if s is None else 1e20 if s.offer.kind == "ratio" else s.free for s in states]
        )
        scarce = states[0]
        if not isinstance(scarce, ItemState):
            return FreeCapacity(free, max(int(free[0]), 0) // ONE if self.is_devices else 0, ())
        partial = sorted([floor(ONE - share) for share in scarce.held.values() if share < ONE])
        return FreeCapacity(free, (scarce.open & ~scarce.taken).bit_count(), tuple(partial))


def _demand(mix: Mix) -> Counter[str]:
    demand: Counter[str] = Counter()
    for requirements, count in mix:
        for claim in requirements.claims:
            demand[claim.resource] += claim.amount * count
    return demand


def _prices(cell: Cell, demand: Counter[str]) -> Prices:
    """What a unit of each resource is worth, by demand against capacity."""
    capacity = cell.capacity
    pressures = {
        name: asked / capacity[name] * (_DEVICE_FAVOUR if name in cell.offered_as_items else 1)
        for name, asked in demand.items()
        if asked and capacity[name]
    }
    names = sorted(pressures, key=lambda name: -pressures[name])[:_MOST_RESOURCES]
    if names and names[0] in cell.offered_as_items:
        return Prices(names, True, [1.0])
    per_unit = [pressures[name] / capacity[name] for name in names]
    return Prices(names, False, [each / per_unit[0] for each in per_unit])
