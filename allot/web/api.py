"""The JSON API's answers, each from a cell and a query."""

import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import asdict

from allot.views import bookings, overview, state, stopping
from allot.views import search as finder
from allot.views.links import LinkList
from allot.views.running import holding, running
from allot.views.services import Services
from allot.views.tenants import Tenants
from allot.views.timeline import Timeline
from allot.views.types.allocations import AllocationView
from allot.views.types.base import Page, View
from allot.views.types.calendar import SPAN_KINDS, CalendarEntry, SpanView
from allot.views.types.links import LinkView
from allot.views.types.nodes import NODE_STATUSES, NodeDetail, NodeView
from allot.views.types.overview import SEARCH_KINDS, Heatmap, SearchPage, Summary
from allot.views.types.requests import QueuedRequest, RequestView, RunningRequest
from allot.views.types.resources import PoolView
from allot.views.types.services import ServiceView
from allot.views.types.tenants import TenantPage
from allot.views.types.why import Explanation
from allot.views.why import Backlog, why
from allot.web import details
from allot.web.query import (
    BadQuery,
    Query,
    check_names,
    choice,
    find,
    number,
    page_by_name,
    page_by_position,
)
from allot.web.routes import ROUTES
from scheduler.events.errors import nearest, quote
from scheduler.model.cell import Cell
from scheduler.model.entities import Resolve, Waiter
from scheduler.policy import order


def summary(cell: Cell, _: Query) -> Summary:
    return overview.summary(cell)


def heatmap(cell: Cell, query: Query) -> Heatmap:
    return overview.heatmap(cell, query.get("resource"))


def nodes(cell: Cell, query: Query) -> Page[NodeView]:
    status = choice(query, "status", NODE_STATUSES)
    names = [name for name, each in cell.nodes.items() if status in (None, each.status)]
    return page_by_name(names, query, lambda name: state.node(cell, cell.nodes[name]))


def node(cell: Cell, query: Query) -> NodeDetail:
    return state.node_in_full(cell, find(cell.nodes.get, query, "id", "node"))


def requests(cell: Cell, query: Query) -> Page[RequestView]:
    if "service" in query or "allocation" in query:
        names = details.callers(cell, query)
    else:
        names = [*cell.requests, *cell.resolves]
    return page_by_name(
        names, query, lambda n: state.waiter(cell, cell.requests.get(n) or cell.resolves[n])
    )


def allocations(cell: Cell, query: Query) -> Page[AllocationView]:
    found = {each.id: each for each in stopping.running(cell.allocations.values())}
    return page_by_name(found, query, lambda name: state.allocation(cell, found[name]))


def waiting(cell: Cell, query: Query) -> Page[QueuedRequest]:
    """Returns a page of the queue. Each `position` is in the whole queue, whatever the filter."""
    queue = [entry for entry in enumerate(order.waiting(cell), 1) if _passes(cell, entry[1], query)]
    return page_by_position(queue, query, lambda entry: state.queued(cell, entry[1], entry[0]))


def _passes(cell: Cell, each: Waiter, query: Query) -> bool:
    if "cause" in query and not (each.last_pending and each.last_pending.cause == query["cause"]):
        return False
    if "user" in query and query["user"] != order.account_of(cell, each).user:
        return False
    if "tenant" in query:
        own = each.tenant if isinstance(each, Resolve) else None
        if query["tenant"] not in cell.tree.lineage(own or order.tenant_of(cell, each)):
            return False
    return "q" not in query or query["q"].strip().casefold() in each.id.casefold()


def holdings(cell: Cell, query: Query) -> Page[RunningRequest]:
    borrowed = bool(number(query, "borrowed", 0, 0, 1))
    names = running(cell, query.get("tenant"), query.get("resource"), only_borrowed=borrowed)
    if "user" in query:
        names = [each for each in names if cell.requests[each].requirements.user == query["user"]]
    return page_by_name(names, query, lambda name: holding(cell, cell.requests[name]))


def timeline(cell: Cell, query: Query) -> Page[SpanView]:
    on = find(cell.nodes.get, query, "node", "node") if "node" in query else None
    found = Timeline(cell, query.get("tenant"), on, choice(query, "kind", SPAN_KINDS))
    return page_by_position(found, query, lambda each: each.view(cell))


def search(cell: Cell, query: Query) -> SearchPage:
    found, is_cut = finder.search(cell, query.get("q", ""), choice(query, "kind", SEARCH_KINDS))
    return SearchPage(**asdict(page_by_position(found, query, finder.Match.view)), more=is_cut)


def calendar(cell: Cell, query: Query) -> Page[CalendarEntry]:
    now = time.time()
    return page_by_position(
        bookings.calendar(cell), query, lambda each: bookings.entry(cell, each, now)
    )


def explanation(cell: Cell, query: Query, backlog: Backlog | None = None) -> Explanation:
    on = find(cell.nodes.get, query, "node", "node") if "node" in query else None
    waiter = find(partial(state.find_waiter, cell), query, "id", "open request")
    return why(cell, waiter, time.time(), on, is_quick=True, backlog=backlog)


def quotas(cell: Cell, query: Query) -> TenantPage:
    tenants = Tenants(cell, time.time())
    names = tenants.by_path
    return tenants.with_guarantees(page_by_name(names, query, lambda at: tenants.view(names[at])))


def pools(cell: Cell, query: Query) -> Page[PoolView]:
    return page_by_name(cell.pools.resources, query, lambda name: state.pool(cell, name))


def services(cell: Cell, query: Query) -> Page[ServiceView]:
    return page_by_name(cell.services, query, Services(cell).view)


def links(cell: Cell, query: Query) -> Page[LinkView]:
    node, site = query.get("node"), query.get("site")
    only_reserved = bool(number(query, "reserved", 0, 0, 1))
    found = LinkList(cell, time.time(), node, site, only_reserved=only_reserved)
    return page_by_name(found.names, query, found.view)


# The other routes are answered in history_api.py.
CELL_ROUTES: dict[str, Callable[[Cell, Query], View]] = {
    "summary": summary,
    "heatmap": heatmap,
    "nodes": nodes,
    "node": node,
    "requests": requests,
    "running": holdings,
    "allocations": allocations,
    "waiting": waiting,
    "bookings": calendar,
    "why": explanation,
    "quotas": quotas,
    "pools": pools,
    "services": services,
    "links": links,
    "timeline": timeline,
    "search": search,
    "item-statuses": details.item_statuses,
    "tenant": details.tenant,
    "pool": details.pool,
    "service": details.service,
    "instances": details.instances,
    "stopping": details.stopping_allocations,
    "reservations": details.reservations,
    "items": details.items,
}
PARAMETERS = {name: tuple(each.name for each in route.parameters) for name, route in ROUTES.items()}


def check(route: str, query: Query) -> None:
    if route not in PARAMETERS:
        cure = nearest(route, [*PARAMETERS, "events"])
        raise BadQuery(404, f"there is no route {quote(route)}; {cure}")
    check_names(query, PARAMETERS[route], route)
