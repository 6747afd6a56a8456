"""Strategies: the last word on which of several fitting nodes is best."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from math import inf, log2
from typing import Protocol

from scheduler.model.entities import Node
from scheduler.model.table import Floats, Mask, NodeTable
from scheduler.resources.allocator import Allocator
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.offers import WITHDRAWN, Offer

Cost = Callable[[Node], float]

# NumPy finds the best node by one number, so a strategy's keys are the digits of one, the first
# key highest. These are their bases, whose product is at most 2**53, up to which a float is exact.
_DEVICE_LEVELS = 2.0**12  # For `pack`, which gives up some of the next two to make room for it.
_PACK_FULLNESS, _SPREAD_FULLNESS = 2.0**18, 2.0**20
_PACK_ALLOCATIONS, _SPREAD_ALLOCATIONS = 2**10, 2**17
_KINDS = 2**4  # Of resource.
_SIZES = 2.0**9  # See Offer.magnitude.

_LEVELS_PER_DOUBLING = 16


class Strategy(Protocol):
    """Scores nodes for one set of claims. The lowest cost wins."""

    name: str
    favours_full: bool  # Whether a placement, of any request, can only lower its node's cost.

    def costs_of(self, nodes: list[Node]) -> Iterable[float]:
        """The costs of a few nodes that fit, after `costs` has been called once."""

    def costs(self, fitting: Mask) -> Floats:
        """The cost of each row, right for at least those in `fitting`."""

    @property
    def grants(self) -> Callable[[Node], tuple[Grant, ...]]:
        """What an instance gets on a node that has just been scored."""


class Fullness:
    """`pack` and `spread`, which judge a node by itself and by the names of what is asked for.

    No other node has a say, so a change to one node leaves every other's cost as it is.
    """

    def __init__(self, table: NodeTable, claims: tuple[Claim, ...], name: str) -> None:
        self.name = name
        self.favours_full = name == "pack"
        self.grants = Allocator(claims).choose
        names = tuple([claim.resource for claim in claims])
        self._table, self._key = table, (name, names)
        self.cost = _pack_cost(names) if self.favours_full else _spread_cost(names)

    def costs_of(self, nodes: list[Node]) -> Iterable[float]:
        return map(self.cost, nodes)

    def costs(self, fitting: Mask) -> Floats:
        return self._table.column(self._key, self._table.changes, self.cost, 0.0)


@lru_cache(256)
def _pack_cost(names: tuple[str, ...]) -> Cost:
    """The fewest free devices first, whether asked for or not, and then the fullest.

    Ties go to the most allocations, then the fewest kinds of resource, and then the smallest.
    """
    asked = len(names)
    divisor = asked or 1

    def cost(node: Node) -> float:
        resources, devices, full, size = node.resources, 0.0, 0.0, 0
        for name in names:
            resource = resources.get(name)
            if resource is None or resource.fullness >= 1.0:
                return inf  # It cannot fit, and in a packed cell most nodes end here.
            offer = resource.offer
            full += resource.fullness
            size += offer.magnitude
            if offer.is_devices:
                devices += _level(resource.free)
        offers = node.fingerprint.offers
        count, kinds = len(node.allocations), len(offers)
        if kinds > asked:
            for name, offer in offers.items():
                if name in names or (free := resources[name].free) <= 0:
                    continue
                if offer.is_devices or _is_scarce_amount(offer, offers, names):
                    devices += _level(free)
        digits = (devices if devices < _DEVICE_LEVELS else _DEVICE_LEVELS - 1) * _PACK_FULLNESS
        digits = (digits - full / divisor * _PACK_FULLNESS // 1.0) * _PACK_ALLOCATIONS
        digits -= count if count < _PACK_ALLOCATIONS else _PACK_ALLOCATIONS - 1
        digits = digits * _KINDS + (kinds if kinds < _KINDS else _KINDS - 1)
        return digits * _SIZES + size // divisor

    return cost


def _is_scarce_amount(offer: Offer, offers: dict[str, Offer], asked: tuple[str, ...]) -> bool:
    """Whether an amount that is not asked for counts as devices.

    It does if the node has fewer units of it than of anything asked for, as 4 GPUs beside 64 cores
    are, and 500 GB of disk is not. Each such unit needs much of the node to be of use.
    """
    if offer.items:
        return False
    is_fewest = False
    for name in asked:
        if capacity := offers.get(name, WITHDRAWN).capacity:  # A ratio has none.
            if capacity <= offer.capacity:
                return False
            is_fewest = True
    return is_fewest


@lru_cache(4096)
def _level(free: int) -> float:
    """What is free, on a logarithmic scale, so that no resource's unit outweighs another's."""
    return _LEVELS_PER_DOUBLING * log2(free + 1) // 1 if free > 0 else 0.0


@lru_cache(256)
def _spread_cost(names: tuple[str, ...]) -> Cost:
    """The emptiest first.

    Ties go to the fewest allocations, then the fewest kinds of resource, and then the largest.
    """
    asked = len(names) or 1

    def cost(node: Node) -> float:
        resources, full, size = node.resources, 0.0, 0
        for name in names:
            if resource := resources.get(name):
                full += resource.fullness
                size += resource.offer.magnitude
        count, kinds = len(node.allocations), len(node.fingerprint.offers)
        digits = full / asked * _SPREAD_FULLNESS // 1 * _SPREAD_ALLOCATIONS
        digits += count if count < _SPREAD_ALLOCATIONS else _SPREAD_ALLOCATIONS - 1
        digits = digits * _KINDS + (kinds if kinds < _KINDS else _KINDS - 1)
        return digits * _SIZES - size // asked

    return cost
