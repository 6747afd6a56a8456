"""The JSON API's answers, each from a cell and a query."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from allot.views import bookings, state, stopping
from allot.views import search as finder
from allot.views import timeline as spans
from allot.views.cordons import closed_counts, cordon
from allot.views.links import LinkList
from allot.views.running import holding, running
from allot.views.services import Services
from allot.views.tenants import Tenants
from allot.views.values import View
from allot.views.why import why
from allot.web import details
from allot.web.query import (
    BadQuery,
    Query,
    choice,
    find,
    number,
    page_by_name,
    page_by_position,
)
from scheduler.events.errors import nearest, quote
from scheduler.model.cell import Cell
from scheduler.model.entities import Node, Resolve, Waiter
from scheduler.policy import order

_STATUSES = ("ready", "cordoned", "draining", "down")


class NotOpen(BadQuery):
    """The request is not open, so the answer has to come from history."""


def summary(cell: Cell, _: Query) -> View:
    queue = order.waiting(cell)
    return {
        "epoch": cell.epoch,
        "seq": cell.seq,
        "strategy": cell.strategy,
        "nodes": Counter(node.status for node in cell.nodes.values()),
        "requests": len(cell.requests) + len(cell.resolves),
        **stopping.counts(cell),
        "waiting": Counter(each.last_pending.cause for each in queue if each.last_pending),
        "resources": state.usage(cell),
    }


def heatmap(cell: Cell, query: Query) -> View:
    """Returns every node's status and use, as columns to stay small.

    `use` is a percentage, or null where the node has no such resource.
    """
    nodes = [node for _, node in sorted(cell.nodes.items())]
    resource = query.get("resource")
    return {
        "ids": [node.id for node in nodes],
        "status": [node.status for node in nodes],
        "use": [_use(node, resource) for node in nodes],
        "cordons": [cordon(c) for c in cell.cordons.values() if c.reason or c.until],
        "closed_items": [
            {"id": name, "counts": counts}
            for name in sorted(cell.items.by_node)
            if name and (counts := closed_counts(cell, name))
        ],
    }


def _use(node: Node, resource: str | None) -> int | None:
    """Returns the percentage in use of one resource, or else of the node's fullest."""
    resources = (s for name, s in node.resources.items() if not resource or name == resource)
    uses = (100 - 100 * s.free // s.offer.capacity for s in resources if s.offer.capacity)
    return max(uses, default=None)


def nodes(cell: Cell, query: Query) -> View:
    status = choice(query, "status", _STATUSES)
    names = [name for name, each in cell.nodes.items() if status in (None, each.status)]
    return page_by_name(names, query, lambda name: state.node(cell, cell.nodes[name]))


def node(cell: Cell, query: Query) -> View:
    return state.node_in_full(cell, find(cell.nodes.get, query, "id", "node"))


def requests(cell: Cell, query: Query) -> View:
    if "service" in query:
        names = [n for n, each in cell.resolves.items() if each.query.service == query["service"]]
    else:
        names = [*cell.requests, *cell.resolves]
    return page_by_name(
        names, query, lambda n: state.waiter(cell, cell.requests.get(n) or cell.resolves[n])
    )


def allocations(cell: Cell, query: Query) -> View:
    found = {each.id: each for each in stopping.running(cell.allocations.values())}
    return page_by_name(found, query, lambda name: state.allocation(cell, found[name]))


def waiting(cell: Cell, query: Query) -> View:
    """Returns a page of the queue. A filter leaves each its `position` in the whole queue."""

    def view(entry: tuple[int, Waiter]) -> View:
        position, each = entry
        explained_at = each.last_pending.time if each.last_pending else None
        return state.waiter(cell, each) | {"position": position, "explained_at": explained_at}

    queue = [entry for entry in enumerate(order.waiting(cell), 1) if _passes(cell, entry[1], query)]
    return page_by_position(queue, query, view)


def _passes(cell: Cell, each: Waiter, query: Query) -> bool:
    if "cause" in query and not (each.last_pending and each.last_pending.cause == query["cause"]):
        return False
    if "tenant" in query:
        own = each.tenant if isinstance(each, Resolve) else None
        if query["tenant"] != (own or order.tenant_of(cell, each)):
            return False
    return "q" not in query or query["q"].casefold() in each.id.casefold()


def holdings(cell: Cell, query: Query) -> View:
    names = running(cell, query.get("tenant"), query.get("resource"))
    return page_by_name(names, query, lambda name: holding(cell, cell.requests[name]))


def timeline(cell: Cell, query: Query) -> View:
    on = find(cell.nodes.get, query, "node", "node") if "node" in query else None
    found = spans.timeline(cell, query.get("tenant"), on, choice(query, "kind", spans.KINDS))
    return page_by_position(found, query, spans.Span.view)


def search(cell: Cell, query: Query) -> View:
    found, is_cut = finder.search(cell, query.get("q", ""), choice(query, "kind", finder.KINDS))
    return page_by_position(found, query, finder.Match.view) | {"more": is_cut}


def calendar(cell: Cell, query: Query) -> View:
    now = time.time()
    return page_by_position(
        bookings.calendar(cell), query, lambda each: bookings.entry(cell, each, now)
    )


def explanation(cell: Cell, query: Query) -> View:
    on = find(cell.nodes.get, query, "node", "node") if "node" in query else None
    if "id" in query and state.find_waiter(cell, query["id"]) is None:
        raise NotOpen(404, f"there is no open request {quote(query['id'])}")
    waiter = find(partial(state.find_waiter, cell), query, "id", "open request")
    return why(cell, waiter, time.time(), on, is_quick=True)  # Placement waits meanwhile.


def quotas(cell: Cell, query: Query) -> View:
    tenants = Tenants(cell, time.time())
    return page_by_name(tenants.names, query, tenants.view) | {"guarantees": tenants.guarantees()}


def pools(cell: Cell, query: Query) -> View:
    return page_by_name(cell.pools.resources, query, lambda name: state.pool(cell, name))


def services(cell: Cell, query: Query) -> View:
    return page_by_name(cell.services, query, Services(cell).view)


def links(cell: Cell, query: Query) -> View:
    node, site, only_reserved = (
        query.get("node"),
        query.get("site"),
        number(query, "reserved", 0, 0, 1),
    )
    found = LinkList(cell, time.time(), node, site, only_reserved=bool(only_reserved))
    return page_by_name(found.names, query, found.view)


_PAGED = ("after", "limit")
Route = tuple[Callable[[Cell, Query], View], tuple[str, ...]]  # Its answer, and its parameters.
CELL_ROUTES: dict[str, Route] = {
    "summary": (summary, ()),
    "heatmap": (heatmap, ("resource",)),
    "nodes": (nodes, (*_PAGED, "q", "status")),
    "node": (node, ("id",)),
    "requests": (requests, (*_PAGED, "q", "service")),
    "running": (holdings, (*_PAGED, "q", "tenant", "resource")),
    "allocations": (allocations, _PAGED),
    "waiting": (waiting, (*_PAGED, "q", "tenant", "cause")),
    "bookings": (calendar, _PAGED),
    "why": (explanation, ("id", "node")),
    "quotas": (quotas, (*_PAGED, "q")),
    "pools": (pools, (*_PAGED, "q")),
    "services": (services, (*_PAGED, "q")),
    "links": (links, (*_PAGED, "node", "site", "reserved")),
    "timeline": (timeline, (*_PAGED, "tenant", "node", "kind")),
    "search": (search, (*_PAGED, "q", "kind")),
    "item-statuses": (details.item_statuses, _PAGED),
    "tenant": (details.tenant, ("name",)),
    "pool": (details.pool, ("name",)),
    "service": (details.service, (*_PAGED, "name")),
    "instances": (details.instances, (*_PAGED, "request", "node", "pool")),
    "stopping": (details.stopping_allocations, (*_PAGED, "id", "node", "pool")),
    "reservations": (details.reservations, (*_PAGED, "request", "node")),
    "items": (details.items, (*_PAGED, "node", "pool", "q")),
}
STORED_ROUTES = {
    "history": ("id", "tenant", "node", "item", "since", "until", "at", "limit"),
    "usage": ("since", "until", "tenant"),
    "snapshot": (),
    "closed": (*_PAGED, "request", "tenant"),
    "ended": (*_PAGED, "request", "tenant", "node"),
    "trend": ("tenant", "span"),
}
PARAMETERS = {route: names for route, (_, names) in CELL_ROUTES.items()} | STORED_ROUTES


def check(route: str, query: Query) -> None:
    if route not in PARAMETERS:
        raise BadQuery(404, f"there is no route {quote(route)}; {nearest(route, PARAMETERS)}")
    for name in query:
        if name not in (known := PARAMETERS[route]):
            cure = nearest(name, known) if known else "it takes none"
            raise BadQuery(400, f"{quote(name)} is not a parameter of {route}; {cure}")
