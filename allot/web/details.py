"""The API's answers about one tenant, pool or service, and the lists within a node or a request."""

import time
from functools import partial

from allot.views import state, stopping
from allot.views.cordons import item_status
from allot.views.items import ItemList
from allot.views.services import Services
from allot.views.tenants import Tenants
from allot.views.types.allocations import Instance, ReservationView, StoppingAllocation
from allot.views.types.base import Page
from allot.views.types.cordons import ItemStatusView
from allot.views.types.resources import ItemView, PoolSummary
from allot.views.types.services import ServiceDetail
from allot.views.types.tenants import TenantDetail
from allot.web.query import Query, find, one_of, page_by_position, required
from scheduler.model.cell import Cell


def tenant(cell: Cell, query: Query) -> TenantDetail:
    """One tenant's use and quota. A name that is not `known` holds nothing."""
    return Tenants(cell, time.time()).detail(required(query, "name"))


def pool(cell: Cell, query: Query) -> PoolSummary:
    return state.pool_summary(cell, find(cell.pools.resources.get, query, "name", "pool"))


def service(cell: Cell, query: Query) -> ServiceDetail:
    found, services = find(cell.services.get, query, "name", "service"), Services(cell)
    page = page_by_position(found.request.placed(), query, partial(services.instance_detail, found))
    return services.detail(found, page)


def callers(cell: Cell, query: Query) -> list[str]:
    """The ids of the resolves of a `service`, or of those that use or await an `allocation`."""
    found = list(cell.resolves.values())
    if "service" in query:
        found = [each for each in found if each.query.service == query["service"]]
    if "allocation" in query:
        found = [r for r in found if r.instance and r.instance.id == query["allocation"]]
    return [each.id for each in found]


def instances(cell: Cell, query: Query) -> Page[Instance]:
    """Lists a request's instances by index, or a node's or a pool's by age, with notices first."""
    of = one_of(query, "request", "node", "pool")
    if of == "request":
        found = find(cell.requests.get, query, of, "open request").placed()
    elif of == "node":
        found = list(find(cell.nodes.get, query, of, of).allocations)
    else:
        found = list(find(cell.pools.holders.get, query, of, of))
    found = sorted(stopping.running(found), key=lambda each: each.notice is None)
    return page_by_position(found, query, lambda each: state.instance(cell, each))


def stopping_allocations(cell: Cell, query: Query) -> Page[StoppingAllocation]:
    """Lists the allocations that are stopping and pass every filter, the oldest first."""
    found = stopping.named(cell, query["id"]) if "id" in query else stopping.in_cell(cell)
    if "node" in query:
        found = [each for each in found if each.node.id == query["node"]]
    if "pool" in query:
        found = [each for each in found if each in cell.pools.holders.get(query["pool"], ())]
    return page_by_position(found, query, lambda each: state.stopping_allocation(cell, each))


def reservations(cell: Cell, query: Query) -> Page[ReservationView]:
    if one_of(query, "request", "node") == "node":
        kept = list(cell.timelines.of(find(cell.nodes.get, query, "node", "node")).reservations)
    else:
        kept = list(cell.timelines.kept_for(find(cell.waiter, query, "request", "open request")))
    return page_by_position(state.by_start(kept), query, lambda r: state.reservation(cell, r))


def items(cell: Cell, query: Query) -> Page[ItemView]:
    if one_of(query, "node", "pool") == "node":
        node = find(cell.nodes.get, query, "node", "node")
        found = ItemList(cell, node.id, node.resources.values())
    else:
        found = ItemList(cell, "", [find(cell.pools.resources.get, query, "pool", "pool")])
    return page_by_position(found.matching(query.get("q", "")), query, found.view)


def item_statuses(cell: Cell, query: Query) -> Page[ItemStatusView]:
    keys = [key for node in cell.items.by_node for key, _ in cell.items.on(node)]
    return page_by_position(sorted(keys), query, lambda key: item_status(cell, key))
