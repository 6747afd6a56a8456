"""Finding the node, item or cleanup that a command names, with hints if it is missing."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from allot.cli import flags, formatting
from allot.cli.common import Exit, did_you_mean, fail
from allot.cli.connections import is_stored, with_store
from allot.cli.output import listing
from allot.common.settings import Settings
from allot.views.cordons import subject
from producers.encoding import encode
from scheduler.events import inbound
from scheduler.events.errors import quote
from scheduler.model.cell import Cell
from scheduler.specs.catalog import parse_pool
from scheduler.specs.nodes import ItemKey, parse_node
from scheduler.specs.offers import Offer
from scheduler.store.documents import text
from scheduler.store.keys import holder_field
from scheduler.store.restore import restore_to_read

_HINTS = 3


@dataclass(frozen=True)
class Target:
    """A node or an item, as it was before the command."""

    event: dict[str, Any]  # The `type`, and the fields that name it.
    key: ItemKey | None = None  # None for a whole node.
    absence: str = ""  # As in 'there is no node "n9"'.
    guess: str = ""  # As in ' (did you mean "px1"?)'.
    is_held: bool = False  # Whether the item has a holder.
    is_cordoned: bool = False  # Whether the item has a cordon or a drain.

    @property
    def listed_by(self) -> str:
        if self.key and not self.key.node:
            return "allot pools"
        return f"allot nodes {shlex.quote(self.key.node)}" if self.key else "allot nodes"


def ledger_of(key: ItemKey) -> str:
    """The Redis hash that has an item's holders."""
    return f"node:{key.node}" if key.node else f"pool:{key.resource}"


def find(
    settings: Settings,
    verb: str,
    node: str | None,
    resource: str | None,
    item: str | None,
    pool: str | None,
) -> Target:
    """Returns the node or item that the flags name. Exits if they name none, or several."""
    if (node is None) == (pool is None) or (pool is not None and resource is not None):
        fail("give a NODE, a NODE with --item, or only --pool with --item", Exit.USAGE)
    if item is None and (resource, pool) != (None, None):
        fail(f"--{'resource' if pool is None else 'pool'} needs --item; name one", Exit.USAGE)
    event = flags.given(type=verb, id=node, resource=resource, item=item, pool=pool)
    lacks_resource = item is not None and resource is None and pool is None
    encode(event | ({"resource": "-"} if lacks_resource else {}))  # Checks the names.
    if item is None:
        return _node(settings, event)
    offers = _offers(settings, node, pool)
    name = pool or resource or _only_resource(offers, event)
    key, event = ItemKey(node or "", name, item), event | ({} if pool else {"resource": name})
    is_held = is_stored(settings, (ledger_of(key), holder_field(name, item)))
    is_cordoned = is_stored(settings, ("item_cordons", text(key)))
    return _with_absence(Target(event, key, is_held=is_held, is_cordoned=is_cordoned), key, offers)


def after_uncordon(settings: Settings, target: Target) -> Iterator[str]:
    """Yields notes if the item had no cordon, or still awaits its cleanup."""
    if (key := target.key) is None:
        return
    name = formatting.subject_of_event(target.event)
    if not target.is_cordoned:
        yield f"{target.absence or name + ' had no cordon'}, so nothing was ended{target.guess}"
    closed = _field(settings, ledger_of(key), f"closed:{key.resource}") or b"{}"
    state, *allocations = msgspec.json.decode(closed).get(key.item, "").split(" ")
    if state == "cleaning":
        yield f"{name} still awaits its cleanup; report that with allot cleaned {allocations[0]}"


def check_uncleaned(settings: Settings, name: str) -> None:
    """Exits unless this allocation awaits a `cleaned`, naming the allocations that do."""
    if is_stored(settings, ("cleanups", name)):
        return
    cell = _cell(settings)
    if name in cell.allocations and not cell.allocations[name].handover:
        fail(f"the allocation {quote(name)} still runs; its items are cleaned once it is released")
    options, meant = [], []
    for allocation, each in sorted(cell.items.cleanups.items()):
        keys = [key for key, _ in each.items]
        items = listing([formatting.subject(subject(key)) for key in keys], 2)
        options.append(f"{allocation} ({items}, after {each.placed.request})")
        names = {each.placed.request, each.placed.node}
        if name in names or any(name in _spellings(key) for key in keys):
            meant.append(options[-1])
    cure = f"these do: {listing(meant or options, 5)}" if options else "none does now"
    fail(f"no allocation {quote(name)} awaits a cleanup; {cure}")


def items_named(cell: Cell, name: str) -> list[ItemKey]:
    """The items that a name such as "lab1/px1", "lab1/phone/px1" or "px1" could stand for."""
    found = [key for key in cell.items.cordoned if name in _spellings(key)]
    providers = {"": cell.pools.resources} | {n.id: n.resources for n in cell.nodes.values()}
    ends = [name, *[name[at + 1 :] for at, letter in enumerate(name) if letter == "/"]]
    for node, resources in providers.items():
        for resource in resources.values():
            for item in ends if resource.offer.items else ():
                key = ItemKey(node, resource.name, item)
                if _has(resource.offer, item) and name in _spellings(key):
                    found.append(key)
    return sorted(set(found))


def command_for(verb: str, key: ItemKey) -> str:
    where = [key.node, "--resource"] if key.node else ["--pool"]
    return shlex.join(["allot", verb, *where, key.resource, "--item", key.item])


def _spellings(key: ItemKey) -> list[str]:
    """The ways in which a user might write an item in place of a node."""
    node, resource, item = key
    owner = node or "pool"
    return [item, f"{resource}/{item}", f"{owner}/{item}", f"{owner}/{resource}/{item}"]


def _node(settings: Settings, event: dict[str, Any]) -> Target:
    """Returns a whole node as the target. Exits with a hint if the name is an item's instead."""
    name, verb = event["id"], event["type"]
    if is_stored(settings, (f"node:{name}", "status")):
        return Target(event)
    absence = f"there is no node {quote(name)}"
    is_closed = is_stored(settings, ("admissions", name), ("planned", name))
    if not (verb == "uncordon" and is_closed) and (keys := items_named(_cell(settings), name)):
        more = f" (and {len(keys) - _HINTS:,} more have that name)" if keys[_HINTS:] else ""
        commands = "; or ".join(command_for(verb, key) for key in keys[:_HINTS])
        fail(f"{absence}, so nothing was sent; for the item, run: {commands}{more}", Exit.USAGE)
    return Target(event, absence=absence)


def _offers(settings: Settings, node: str | None, pool: str | None) -> Mapping[str, Offer] | None:
    """What a node or a pool offers, or None if there is none of that name."""
    if pool is not None:
        stored = _field(settings, f"pool:{pool}", "pool")
        spec = parse_pool(msgspec.json.decode(stored, type=inbound.Pool)) if stored else None
        return {pool: spec.offer} if spec else None
    if (stored := _field(settings, f"node:{node}", "fingerprint")) is None:
        return None
    return parse_node(msgspec.json.decode(stored, type=inbound.Node)).fingerprint.offers


def _only_resource(offers: Mapping[str, Offer] | None, event: dict[str, Any]) -> str:
    """Returns the one resource of the node that has the item. Exits if none or several do."""
    node, item = quote(event["id"]), event["item"]
    names = sorted(name for name, offer in (offers or {}).items() if _has(offer, item))
    problem = f"{listing(names, 5)} on {node} each have an item {quote(item)}"
    if offers is None:
        problem = f"there is no node {node}"
    elif not names:
        listed = [e for offer in offers.values() if offer.items for e in offer.items.listed]
        problem = f"{node} offers no item {quote(item)}{_guess(item, listed)}"
    if len(names) != 1:
        fail(f"{problem}; add --resource to say which resource's item it is", Exit.USAGE)
    return names[0]


def _with_absence(target: Target, key: ItemKey, offers: Mapping[str, Offer] | None) -> Target:
    """Adds to the target which of its node, pool, resource or item is missing, if any is."""
    owner = f"node {quote(key.node)}" if key.node else f"pool {quote(key.resource)}"
    if offers is None:
        return replace(target, absence=f"there is no {owner}")
    if (offer := offers.get(key.resource)) is None:
        absence = f"the {owner} has no resource {quote(key.resource)}"
        return replace(target, absence=absence, guess=_guess(key.resource, list(offers)))
    if _has(offer, key.item):
        return target
    absence = f"the {owner} offers no {key.resource if key.node else 'item'} {quote(key.item)}"
    if offer.items is None:
        return replace(target, absence=absence, guess=" (it is an amount, and has no items)")
    return replace(target, absence=absence, guess=_guess(key.item, list(offer.items.listed)))


def _has(offer: Offer, item: str) -> bool:
    return offer.items is not None and offer.items.position(item) is not None


def _guess(name: str, known: list[str]) -> str:
    return f" ({guess})" if (guess := did_you_mean(name, known)) else ""


def _field(settings: Settings, key: str, name: str) -> bytes | None:
    return with_store(settings, lambda store: store.field(key, name))


def _cell(settings: Settings) -> Cell:
    return restore_to_read(with_store(settings, lambda store: store.snapshot(outbox=False)))[0]
