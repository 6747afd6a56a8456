"""The filter on one resource, of any kind."""

from difflib import get_close_matches

import numpy as np

from scheduler.events.errors import clip
from scheduler.events.limits import ITEMS_PER_INSTANCE
from scheduler.events.quantities import BYTE_RESOURCES, MIB, ONE, show, to_number
from scheduler.filters.base import Filter
from scheduler.model.entities import Allocation, Node
from scheduler.model.stock import NAMED_ITEM_MISSING, Stock
from scheduler.model.table import Floats, Ints, Mask, Table
from scheduler.specs.asks import Ask


class Resource(Filter):
    def __init__(self, table: Table, ask: Ask) -> None:
        super().__init__(table)
        self.name = f"resource:{ask.resource}"
        self.ask = ask
        self._room = table.column(("room", ask.form), table.changes, self._room_on, -1)

    def _room_on(self, node: Node) -> int:
        stock = node.stocks.get(self.ask.resource)
        return NAMED_ITEM_MISSING if stock is None else stock.room(self.ask)

    def _room_when_empty(self, node: Node) -> int:
        stock = node.stocks.get(self.ask.resource)
        return NAMED_ITEM_MISSING if stock is None else stock.emptied().room(self.ask)

    def room(self) -> Ints:
        return self._room.read()

    def room_when_empty(self) -> Ints:
        key = ("room when empty", self.ask.form)
        return self.table.column(key, self.table.layout, self._room_when_empty, -1).read()

    def passes(self, node: Node) -> bool:
        return self._room_on(node) >= self.ask.amount

    def mask(self) -> Mask:
        return self._room.read() >= self.ask.amount

    def mask_when_empty(self) -> Mask:
        return self.room_when_empty() >= self.ask.amount

    def closeness(self) -> Floats:
        if self.ask.named:
            return np.where(self.mask_when_empty(), 0.5, 0.0)
        fraction: Floats = self.room() / self.ask.amount
        return fraction.clip(0, 1)

    def complaint(self, rows: Ints) -> str:
        return f"lack {self.ask.resource}"

    def detail(self, rows: Ints) -> str:
        offering = rows[self._offered()[rows]]
        if not len(offering):
            return f"asked {self.ask}, not offered"
        best = self.table.node(offering[self.closeness()[offering].argmax()])
        return f"asked {self.ask}, {describe_shortage(best.stocks[self.ask.resource], self.ask)}"

    def _offered(self) -> Mask:
        name = self.ask.resource
        return self.table.column(
            ("offered", name), self.table.layout, lambda n: name in n.fingerprint.offers, False
        ).read()

    def suggest(self, node: Node) -> object:
        stock = node.stocks.get(self.ask.resource)
        return as_written(nearest_ask(stock, self.ask)) if stock else 0

    def advice(self, node: Node) -> str:
        stock = node.stocks.get(self.ask.resource)
        nearest = nearest_ask(stock, self.ask) if stock else None
        if nearest and nearest.total:
            return f"ask for {self.ask.resource} {nearest}"
        if holder := next(filter(self._holds_a_named_item, node.allocations.values()), None):
            return f"release {holder.request.id}, which holds {self.ask.resource} on {node.id}"
        if stock is None and (meant := self._misspelt_for(node)):
            return f"ask for {meant}, as no node offers {self.ask.resource}"
        return f"do without {self.ask.resource}"

    def _misspelt_for(self, node: Node) -> str | None:
        name = self.ask.resource.lower()
        close = get_close_matches(name, list(node.fingerprint.offers), n=1, cutoff=0.8)
        return close[0] if close and not self._offered().any() else None

    def _holds_a_named_item(self, allocation: Allocation) -> bool:
        name, named = self.ask.resource, set(self.ask.named)
        return any(g.resource == name and not named.isdisjoint(g.items) for g in allocation.grants)


def describe_shortage(stock: Stock, ask: Ask) -> str:
    """Why this stock, the nearest miss, cannot serve the ask."""
    offer = stock.offer
    if offer.items is None:
        if ask.needs_items:
            return "offered as an amount, not as items"
        return f"most free {show(ask.resource, max(stock.free, 0))}"
    if missing := stock.unavailable(ask):
        state = "held" if missing[0] in stock.held else "not offered"
        return state if len(ask.named) == 1 else f"{clip(missing[0])} is {state}"
    if not offer.unnamed and offer.capacity:
        return f'given by name only, like ["{clip(offer.items.name(0))}"]'
    if ask.total > ITEMS_PER_INSTANCE * ONE:
        return (
            f'read as a count of items; for the one of that name write ["{to_number(ask.amount)}"]'
        )
    if not ask.suits_items or (ask.is_share and not offer.shareable):
        return "given as whole items only"
    return f"most free {show('', nearest_ask(stock, ask).amount)}"


def nearest_ask(stock: Stock, ask: Ask) -> Ask:
    """The ask most like this one that the stock can serve."""
    items = stock.offer.items
    if items is None:
        amount = 0 if ask.needs_items else min(ask.amount, stock.room(ask))
        too_small = ask.resource in BYTE_RESOURCES and amount < MIB * ONE
        return Ask(ask.resource, 0 if too_small else amount)
    missing = set(stock.unavailable(ask))
    named = tuple(item for item in ask.named if item not in missing)
    probe = Ask(ask.resource, ONE, named, ask.where)
    free = stock.unnamed_free(probe).bit_count()
    others = stock.next_items(items, probe, min(len(missing), free))
    most = min(free - len(others), ITEMS_PER_INSTANCE - len(named) - len(others))
    amount = min(max(ask.amount // ONE, int(ask.is_share)), most) * ONE
    if ask.amount and not ask.named and stock.offer.shareable and (ask.is_share or not amount):
        amount = min(ask.amount, stock.largest_share(ask))
    return Ask(ask.resource, amount, named + others, ask.where, ask.needs_items)


def as_written(ask: Ask) -> object:
    """The value to put in a request. With `where`, it is the new count."""
    if not ask.named:
        counted = ask.amount and ask.needs_items and ask.resource in BYTE_RESOURCES
        return {"count": to_number(ask.amount)} if counted else to_number(ask.amount)
    return (
        {"count": to_number(ask.amount), "items": list(ask.named)}
        if ask.amount
        else list(ask.named)
    )
