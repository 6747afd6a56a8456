"""Choosing all of an instance's grants together, from one node and the pools."""

from collections.abc import Sequence

from msgspec.structs import replace

from scheduler.model.cell import Cell
from scheduler.model.entities import Node, Placement
from scheduler.policy import items, pools, reservations, scopes
from scheduler.policy.demand import Demand
from scheduler.resources import matching
from scheduler.resources.items import ItemState
from scheduler.resources.resize import grant_of, grows
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Grant
from scheduler.specs.matches import Match
from scheduler.specs.requests import Requirements

Olds = Sequence[Grant | None]


def live(cell: Cell, wanted: Requirements, node: Node) -> list[ResourceState | None]:
    """The present state of the node's resource or the pool, for each of `all_claims`."""
    found = [node.resources.get(claim.resource) for claim in wanted.claims]
    return found + [cell.pools.resources.get(claim.resource) for claim in wanted.pools]


def needs_care(cell: Cell, demand: Demand, plain: Placement) -> bool:
    """Whether the grants that the strategy chose have to be chosen again by `choose`.

    They do if item labels, other waiters, planned drains or scoped limits bear on the choice.
    """
    for grant in plain.grants:
        if grant.items and (
            grant.published.labels or cell.contention.by_waiter or cell.items.planned
        ):
            return True
    return scopes.apply(cell, demand.requirements) and scopes.exceeded(cell, demand, plain)


def choose(
    cell: Cell, demand: Demand, node: Node, ranked_by: str, plain: Sequence[Grant] = ()
) -> Placement | None:
    """The placement on a node, if there is one.

    An update in place keeps as much of its old grants as it can. `plain` has the grants that the
    strategy chose. If they share an item with other work, that item is preferred, unless some items
    are to be avoided.
    """
    found = _choose(cell, demand, node, ranked_by, plain)
    if found is None and cell.timelines.booked:  # Perhaps only booked items go together.
        return _choose(cell, replace(demand, avoids_bookings=False), node, ranked_by, plain)
    return found


def _choose(
    cell: Cell, demand: Demand, node: Node, ranked_by: str, plain: Sequence[Grant]
) -> Placement | None:
    wanted, present = demand.requirements, list(filter(None, live(cell, demand.requirements, node)))
    if len(present) < len(claims := wanted.all_claims):
        return None
    left, olds, is_scoped = [], list[Grant | None](), scopes.apply(cell, wanted)
    old = demand.replaces if demand.is_in_place else None
    for claim, resource in zip(wanted.claims, present, strict=False):
        if is_scoped or node in cell.timelines.by_owner:
            resource = scopes.usable(cell, demand, node, resource, claim)
        if resource.offer.items:
            resource = items.clear_of_drains(cell, demand, node.id, resource)
            resource = _preferring_shared_items(
                items.considerate(cell, demand, node.id, resource, claim), plain
            )
        left.append(resource)
        olds.append(grant_of(old.grants, claim.resource) if old else None)
    for claim in wanted.pools:
        left.append(items.considerate(cell, demand, "", pools.usable(cell, demand, claim), claim))
        olds.append(pools.kept(cell, demand, claim))
    found = None
    if wanted.matches and any(olds):  # A mere preference is no reason to change any item.
        required = [each for each in wanted.matches if each.is_required]
        found = _meet(cell, demand, required, present, present, left, olds)
        found = None if found is None or any(map(grows, found, olds)) else found
    if (found := found or _meet(cell, demand, wanted.matches, left, present, left, olds)) is None:
        return None
    on_node = len(claims) - len(wanted.pools)
    placement = Placement(node, tuple(found[:on_node]), tuple(found[on_node:]), ranked_by)
    placement.alternative = wanted.alternative
    # One limit may cover both a node's resource and a pool of the same name.
    return None if is_scoped and scopes.exceeded(cell, demand, placement) else placement


def _preferring_shared_items(resource: ResourceState, plain: Sequence[Grant]) -> ResourceState:
    if not (plain and isinstance(resource, ItemState)) or resource.terms.avoided:
        return resource
    grant = grant_of(plain, resource.name)
    shared = resource.items.set_of(grant.items) & resource.taken if grant else 0
    return resource.on_terms(wished=shared) if shared else resource


def _meet(
    cell: Cell,
    demand: Demand,
    matches: Sequence[Match],
    searched: Sequence[ResourceState],
    present: Sequence[ResourceState],
    left: Sequence[ResourceState],
    olds: Olds,
) -> list[Grant] | None:
    """Chooses grants out of `left`, with the label values that suit `searched` best."""
    claims, found = demand.requirements.all_claims, []
    is_longer = reservations.is_longer(cell, demand, demand.replaces)
    narrowed: matching.Resources | None = searched
    if matches and any(olds):
        narrowed = [r.keeping(c, old) for r, c, old in zip(searched, claims, olds, strict=True)]
    if matches and narrowed and (narrowed := matching.narrow(matches, claims, narrowed)) is None:
        return None
    for claim, chosen, now, rest, old in zip(
        claims, narrowed or (), present, left, olds, strict=True
    ):
        if matches and isinstance(chosen, ItemState):
            if old is None and searched is left:
                now = rest = chosen
            else:
                now, rest = now.only(chosen.terms.within), rest.only(chosen.terms.within)
        if (grant := reservations.meet(now, rest, claim, old, is_longer)) is None:
            return None
        found.append(grant)
    return found
