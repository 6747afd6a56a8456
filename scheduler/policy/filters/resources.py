"""The filter on a node's resources, of any kind."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial, reduce
from itertools import islice
from operator import and_
from typing import Self

import numpy as np
from msgspec.structs import replace

from scheduler.events.errors import clip, near_spelling
from scheduler.events.quantities import BYTE_RESOURCES, Unit, show, to_number
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node
from scheduler.model.item_status import ItemStatus
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy import shortfall
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, Refusal, Remedy
from scheduler.policy.rules import Dependency
from scheduler.resources.allocator import Allocator
from scheduler.resources.matching import values, with_value
from scheduler.resources.state import NO_ROOM, ResourceState
from scheduler.specs.claims import Claim
from scheduler.specs.derived import derived
from scheduler.specs.matches import Match
from scheduler.specs.nodes import ItemKey
from scheduler.specs.requests import Requirements

_CLOSED_NAMED = 2


class Resources(Filter, Allocator):
    """The allocator as a filter: it passes the nodes that can meet all of an instance's claims."""

    name = "resources"
    depends_on = Dependency.LOCAL
    evictions_help = judges_grants = True
    passes = Allocator.fits
    run_length = Allocator.equal_grants

    def __init__(
        self, cell: Cell, claims: tuple[Claim, ...], matches: Sequence[Match] = ()
    ) -> None:
        Filter.__init__(self, cell)
        Allocator.__init__(self, claims)
        self._matches = matches

    @derived
    def _parts(self) -> list["Resource"]:
        required = [each for each in self._matches if each.is_required]
        return [
            Resource(self.cell, claim, [each.label for each in required if i in each.members])
            for i, claim in enumerate(self.claims)
        ]

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return bool(requirements.claims)

    @classmethod
    def build(cls, cell: Cell, requirements: Requirements) -> Iterable[Self]:
        return (cls(cell, requirements.claims, requirements.matches),)

    @property
    def key(self) -> Hashable:
        return self.claims

    def mask(self) -> Mask:
        return reduce(and_, [_has_room(self.cell, claim) for claim in self.claims])

    def mask_when_empty(self) -> Mask:
        return self.table.for_layout(
            (self.name, self.claims),
            lambda: reduce(and_, [each.mask_when_empty() for each in self._parts]),
        )

    def slots(self, *, empty: bool) -> Ints:
        def fewest() -> Ints:
            return reduce(np.minimum, [each.slots(empty=empty) for each in self._parts]).copy()

        return self.table.for_layout(("slots", self.claims), fewest) if empty else fewest()

    def shortfalls(self, node: Node) -> Sequence[shortfall.Shortfall]:
        return [
            shortfall.on_node(node, part.claim) for part in self._parts if not part.passes(node)
        ]

    def parts(self) -> Sequence["Resource"]:
        return self._parts

    def refusal(self, rows: Ints) -> Refusal:
        return Refusal("lack resources")


class Resource(Filter):
    """One claim, as a part of Resources. Claims of one form share a column of room."""

    evictions_help = True

    def __init__(self, cell: Cell, claim: Claim, labels: Sequence[str] = ()) -> None:
        super().__init__(cell)
        self._labels = labels
        self.name = f"resource:{claim.resource}"
        self.claim = claim

    def passes(self, node: Node) -> bool:
        resource = node.resources.get(self.claim.resource)
        return resource is not None and resource.fits(self.claim)

    def mask(self) -> Mask:
        return _has_room(self.cell, self.claim)

    def mask_when_empty(self) -> Mask:
        return self._room_when_empty() >= self.claim.amount

    def slots(self, *, empty: bool) -> Ints:
        if self.claim.divides_room:
            free = self._room_when_empty() if empty else room(self.cell, self.claim)
            return np.maximum(free, 0) // self.claim.amount
        log = self.table.layout if empty else self.table.changes
        compute = partial(_slots, self.claim, empty)
        return self.table.column(("slots", self.claim, empty), log, compute, 0)

    def closeness(self) -> Floats:
        if self.claim.named:
            return np.where(self.mask_when_empty(), 0.5, 0.0)
        fraction: Floats = room(self.cell, self.claim) / self.claim.amount
        return fraction.clip(0, 1)

    def resemblance(self) -> Floats:
        offered = self._offered(self._meant() or self.claim.resource)
        size = (self._room_when_empty() / (self.claim.amount or 1)).clip(0, 1)
        found: Floats = (offered + size) / 2
        return found

    def amount_needed(self) -> str:
        name = self.claim.resource
        asked = self.claim.shown(self.cell.unit_of(name))
        return f"{asked} free {name}" if self._is_a_plain_amount() else f"free {name} ({asked})"

    def lasting_refusal(self, rows: Ints) -> str:
        name = self.claim.resource
        if not self._offered(name)[rows].any():
            return f"have no {name}"
        return f"have too little {name}" if self._is_a_plain_amount() else f"have no such {name}"

    def why_no_node_passes(self) -> str:
        name, meant = self.claim.resource, self._meant()
        if not self.cell.offered[name]:
            return f"no node offers {name}" + (f' (did you mean "{meant}"?)' if meant else "")
        sizes = self._room_when_empty()
        if not self._is_a_plain_amount() or sizes.max() <= 0:
            return ""
        largest, unit = self.table.node(int(sizes.argmax())), self.cell.unit_of(name)
        has = show(name, int(sizes.max()), unit)
        return (
            f"no node is large enough: it asks for {self.claim.shown(unit)} {name}, and the "
            f"largest node, {largest.id}, has {has}"
        )

    def refusal(self, rows: Ints) -> Refusal:
        claim, offering = self.claim, rows[self._offered(self.claim.resource)[rows]]
        unit, lack = self.cell.unit_of(claim.resource), "not offered"
        if len(offering):
            best = self.table.node(offering[self.closeness()[offering].argmax()])
            resource = best.resources[claim.resource]
            closed = closed_items(self.cell, best.id, resource, claim)
            unit, lack = resource.offer.unit, resource.shortage(claim) + closed
        return Refusal(f"lack {claim.resource}", f"asked {claim.shown(unit)}, {lack}")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        name = self.claim.resource
        if (resource := node.resources.get(name)) is None:
            meant = self._meant()  # Dropping a resource altogether is no advice.
            return Remedy(f"ask for {meant}, as no node offers {name}" if meant else "", 0)
        if (nearest := self._nearest(resource)).total:
            smaller = asking_for(nearest, resource.offer.unit)
            # Running instances may have to move for other items, and would come first.
            is_unsure = nearest.parts or (resource.offer.items and demand.request.allocations)
            return smaller._replace(change=None) if is_unsure else smaller
        value = _as_written(nearest)
        for item, status in _closed(self.cell, node.id, resource, self.claim)[:1]:
            text = f"{reopening(self.cell, node.id, resource, self.claim)} on {node.id}"
            return Remedy(text, value, opens=[] if status.dirty else [ItemKey(node.id, name, item)])
        if (holder := next(filter(self._holds_a_named_item, node.allocations), None)) is None:
            return Remedy("", value)
        text = f"release {holder.request.id}, which holds {name} on {node.id}"
        would_return = holder.request.service or holder.request is demand.request
        return Remedy(text, value, releases=[] if would_return else [holder.request])

    def _nearest(self, resource: ResourceState) -> Claim:
        """The nearest claim that fits, on items with one value of each label that is matched."""
        for label in self._labels:
            options = [with_value(resource, label, each) for each in values(label, [resource])]
            resource = max(
                options, key=lambda each: each.nearest(self.claim).total, default=resource
            )
        return resource.nearest(self.claim)

    def _room_when_empty(self) -> Ints:
        table, claim = self.table, self.claim
        compute = partial(_room_when_empty, claim)
        return table.column(("empty", claim.form), table.layout, compute, NO_ROOM)

    def _is_a_plain_amount(self) -> bool:
        return self.claim.is_simple and not (self.claim.named or self.claim.where)

    def _offered(self, name: str) -> Mask:
        table = self.table
        return table.column(
            ("offered", name), table.layout, lambda node: name in node.fingerprint.offers, False
        )

    def _meant(self) -> str | None:
        """The resource that was probably meant, if no node offers the one that is asked for."""
        name, offered = self.claim.resource, self.cell.offered
        return None if offered[name] else near_spelling(name, offered)

    def _holds_a_named_item(self, allocation: Allocation) -> bool:
        name, named = self.claim.resource, set(self.claim.named)
        return any(g.resource == name and not named.isdisjoint(g.items) for g in allocation.grants)


def room(cell: Cell, claim: Claim) -> Ints:
    """For each row, the largest amount that a claim of this form could get."""
    table = cell.table
    return table.column(("room", claim.form), table.changes, partial(room_on, claim), NO_ROOM)


def _has_room(cell: Cell, claim: Claim) -> Mask:
    return room(cell, claim) >= claim.amount


def room_on(claim: Claim, node: Node) -> int:
    resource = node.resources.get(claim.resource)
    return NO_ROOM if resource is None else resource.room(claim)


def closed_items(cell: Cell, node: str, resource: ResourceState, claim: Claim) -> str:
    """A remark on a few items that would suit, as in ", px1 is cordoned: battery"."""
    found = _closed(cell, node, resource, claim)
    return "".join([f", {clip(item)} is {clip(str(status), 120)}" for item, status in found])


def asking_for(claim: Claim, unit: Unit) -> Remedy:
    """The remedy of asking for this claim, in place of the request's own for its resource."""

    def change(wanted: Requirements) -> Requirements:
        claims = [claim if each.resource == claim.resource else each for each in wanted.claims]
        return replace(wanted, claims=tuple(claims))

    return Remedy(f"ask for {claim.resource} {claim.shown(unit)}", _as_written(claim), change)


def reopening(cell: Cell, node: str, resource: ResourceState, claim: Claim) -> str | None:
    """What would open an item that would suit, as in "uncordon phone px1"."""
    for item, status in _closed(cell, node, resource, claim):
        remedy = "uncordon" if status.cordon else "wait for the cleanup of"
        return f"{remedy} {resource.name} {item}"
    return None


def _closed(
    cell: Cell, node: str, resource: ResourceState, claim: Claim
) -> list[tuple[str, ItemStatus]]:
    found = (
        (item, status)
        for item, status in sorted(cell.items.of_resource(node, resource.name).items())
        for part in claim.parts or (claim,)
        if status.state and (part.amount or item in part.named) and resource.suits(item, part)
    )
    return list(dict(islice(found, _CLOSED_NAMED)).items())


def _room_when_empty(claim: Claim, node: Node) -> int:
    resource = node.resources.get(claim.resource)
    return NO_ROOM if resource is None else resource.emptied().room(claim)


def _slots(claim: Claim, empty: bool, node: Node) -> int:
    resource = node.resources.get(claim.resource)
    return 0 if resource is None else (resource.emptied() if empty else resource).slots(claim)


def _as_written(claim: Claim) -> object:
    """The value to put in a request. With `where`, it is the new count."""
    if claim.parts:
        return [{"count": to_number(c.amount), "items": list(c.named)} for c in claim.parts]
    if claim.size:
        return {"amount": to_number(claim.size)}
    count = to_number(claim.amount)
    if claim.named:
        return {"count": count, "items": list(claim.named)} if claim.amount else list(claim.named)
    is_counted = claim.amount and claim.needs_items and claim.resource in BYTE_RESOURCES
    return {"count": count} if is_counted else count
