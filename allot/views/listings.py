"""The whole lists that the commands print and the client returns."""

from allot.views import bookings as calendar
from allot.views import state, stopping
from allot.views.links import LinkList
from allot.views.services import Services
from allot.views.tenants import Tenants
from allot.views.types.allocations import AllocationView, StoppingAllocation
from allot.views.types.calendar import CalendarEntry
from allot.views.types.links import LinkView
from allot.views.types.nodes import NodeView
from allot.views.types.requests import RequestView
from allot.views.types.resources import PoolView
from allot.views.types.services import ServiceView
from allot.views.types.tenants import TenantView
from scheduler.model.cell import Cell
from scheduler.policy import order


def nodes(cell: Cell) -> list[NodeView]:
    return [state.node(cell, each) for _, each in sorted(cell.nodes.items())]


def requests(cell: Cell, tenant: str | None = None) -> list[RequestView]:
    """The open requests and resolves, by arrival. A service with no instance is left out."""
    everyone = sorted([*cell.requests.values(), *cell.resolves.values()], key=lambda w: w.arrival)
    views = [
        state.waiter(cell, each)
        for each in everyone
        if getattr(each, "allocations", True) or each.unplaced or each in cell.timelines.booked
    ]
    return [each for each in views if tenant in (None, each.tenant)]


def queue(cell: Cell, tenant: str | None = None) -> list[RequestView]:
    views = [state.waiter(cell, each) for each in order.waiting(cell)]
    return [each for each in views if tenant in (None, each.tenant)]


def allocations(cell: Cell) -> list[AllocationView]:
    oldest_first = sorted(stopping.running(cell.allocations.values()), key=lambda each: each.serial)
    return [state.allocation(cell, each) for each in oldest_first]


def stopping_allocations(cell: Cell) -> list[StoppingAllocation]:
    return [state.stopping_allocation(cell, each) for each in stopping.in_cell(cell)]


def bookings(cell: Cell) -> list[CalendarEntry]:
    return [calendar.entry(cell, each, cell.now) for each in calendar.calendar(cell)]


def quotas(cell: Cell) -> list[TenantView]:
    tenants = Tenants(cell, cell.now)
    return [tenants.view(name) for _, name in sorted(tenants.by_path.items())]


def pools(cell: Cell) -> list[PoolView]:
    return [state.pool(cell, name) for name in sorted(cell.pools.resources)]


def services(cell: Cell) -> list[ServiceView]:
    return [*map(Services(cell).view, sorted(cell.services))]


def links(cell: Cell, node: str | None, site: str | None, only_reserved: bool) -> list[LinkView]:
    found = LinkList(cell, cell.now, node, site, only_reserved=only_reserved)
    return [*map(found.view, sorted(found.names))]
