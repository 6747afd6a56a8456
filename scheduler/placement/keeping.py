"""Serving a changed ask while keeping as much of the old grant as it can use."""

from collections.abc import Iterable

from scheduler.events.quantities import ONE
from scheduler.model.stock import Stock
from scheduler.specs.asks import Ask, Grant


def grant_of(grants: Iterable[Grant], resource: str) -> Grant | None:
    return next((grant for grant in grants if grant.resource == resource), None)


def regrant(stock: Stock, ask: Ask, old: Grant | None) -> Grant | None:
    """`old` has been given back to the stock. What does not grow fits, even in a deficit."""
    if old is not None and (kept := _keep(stock, ask, old)) is not None:
        return kept
    return stock.choose(ask) if stock.room(ask) >= ask.amount else None


def grows(new: Grant, old: Grant | None) -> bool:
    return old is None or new.amount > old.amount or not set(new.items) <= set(old.items)


def _keep(stock: Stock, ask: Ask, old: Grant) -> Grant | None:
    kind = old.published.kind
    if not old.items:
        fits = not ask.needs_items and ask.amount <= old.amount
        return Grant.of_amount(ask.resource, kind, ask.amount) if fits else None
    if not ask.suits_items:
        return None
    # An item that vanished stays with its holder, but no more of it can be had.
    share = ask.amount if ask.is_share else ONE
    usable = [item for item in old.items if _can_keep(stock, ask, item, share, old.share)]
    if ask.is_share:
        return Grant.of_items(ask.resource, kind, (usable[0],), share) if usable else None
    kept = [item for item in usable if item not in ask.named and not _is_reserved(stock, item)]
    kept = kept[: ask.amount // ONE]
    missing = tuple(item for item in ask.named if item not in usable)
    rest = Ask(ask.resource, ask.amount - len(kept) * ONE, missing, ask.where, needs_items=True)
    added: tuple[str, ...] = ()
    if rest.total:
        others = stock.copy()
        others.take(Grant.of_items(ask.resource, kind, (*kept, *set(ask.named) - set(missing))))
        if others.room(rest) < rest.amount:
            return None
        added = others.choose(rest).items[len(missing) :]
    return Grant.of_items(ask.resource, kind, (*ask.named, *kept, *added))


def _can_keep(stock: Stock, ask: Ask, item: str, share: int, old_share: int) -> bool:
    if ask.where and not stock.suits(item, ask):
        return False
    if share < ONE and share != old_share and not stock.offer.shareable:
        return False
    if share < ONE and _is_reserved(stock, item):
        return False
    enough = stock.held.get(item, 0) + share <= ONE
    return enough and (share <= old_share or stock.suits(item, ask))


def _is_reserved(stock: Stock, item: str) -> bool:
    """Whether the item is offered, but only to those who name it."""
    anything = Ask(stock.resource, ONE)
    return stock.suits(item, anything) and not stock.can_count(item, anything)
