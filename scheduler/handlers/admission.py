"""The checks of a request's body that depend on the cell."""

from scheduler.events.errors import InvalidEvent, clip, nearest, quote
from scheduler.model.cell import Cell
from scheduler.model.entities import Request
from scheduler.model.tenants import NO_TENANT, held_of
from scheduler.policy import non_preemptible, quotas, stranding
from scheduler.specs.claims import check_item_total
from scheduler.specs.quotas import ANY_TENANT, Part
from scheduler.specs.requests import RequestSpec, Requirements

_USUALLY_ITEMS = ("port", "ports")


def check_new(cell: Cell, spec: RequestSpec) -> None:
    """The checks of a request that is about to open, and has its tenant's defaults."""
    check_tenant(cell, spec.requirements.tenant, "")
    if cell.quotas_with_max_priority:
        check_quota(cell, spec.requirements, None, "")
    if spec.requeues and all(each.run_for is None for each in spec.alternatives):
        raise InvalidEvent("on_time_limit", "the request has no limit; give run_for")


def check_tenant(cell: Cell, name: str, prefix: str) -> None:
    """Refuses a tenant with no quota, if the default quota has `admit` off."""
    if name == ANY_TENANT:
        raise InvalidEvent(f"{prefix}tenant", '"*" stands for the tenants with no quota; name one')
    if cell.default_quota and cell.default_quota.written.admit is False and not cell.is_known(name):
        cure = _nearest_tenant(cell, name) or "ask an operator for a quota"
        raise InvalidEvent(f"{prefix}tenant", f"{quote(name)} has no quota, and needs one; {cure}")


def _nearest_tenant(cell: Cell, name: str) -> str:
    """Suggests a known tenant for a mistyped name. It is empty if no tenant is known."""
    known = sorted([each for each in cell.tenants if each != ANY_TENANT and cell.is_known(each)])
    return clip(nearest(name, known), 300) if known else ""


def check_quota(cell: Cell, wanted: Requirements, request: Request | None, prefix: str) -> None:
    """Checks `max_priority`, and that running work may stop being preemptible.

    An open request may keep the priority that it has.
    """
    highest, whose = quotas.max_priority(cell, wanted.tenant)
    is_raised = request is None or wanted.priority > request.priority
    if wanted.priority > highest and is_raised:
        problem = f"is {wanted.priority}, and tenant {quote(whose)} may not go above"
        cure = "lower it, or raise max_priority in the quota"
        if cell.tenants.get(whose, NO_TENANT).quota is None:
            problem = f"is {wanted.priority}, and {quote(whose)} has no quota, so its limit is"
            cure = "lower it, check the tenant's name, or give the tenant a quota"
        raise InvalidEvent(f"{prefix}priority", f"{problem} {highest}; {cure}")
    if request is None or wanted.preemptible or not request.requirements.preemptible:
        return
    for part in (*map(Part, cell.guaranteed), *cell.guaranteed_scopes):
        held = sum([held_of(part, each, cell.pools) for each in request.allocations.values()])
        most = non_preemptible.room(cell, wanted.tenant, part).amount()
        left = max(quotas.left(cell, non_preemptible.limit_on(wanted.tenant, part, most)), 0)
        if left < held:
            name = part.resource
            problem = f"it holds {part} {cell.show(name, held)}, and its tenant may have only"
            cure = "lower count first, or raise the guarantee"
            more = f"{cell.show(name, left)} more that cannot be reclaimed"
            raise InvalidEvent(f"{prefix}preemptible", f"{problem} {more}; {cure}")
    if cell.guaranteed and (short := stranding.short_for_running(cell, request, wanted)):
        problem = f"it would strand guaranteed {short} on its nodes, which could not be reclaimed"
        cure = "lower count first, or raise the guarantee"
        raise InvalidEvent(f"{prefix}preemptible", f"{problem}; {cure}")


def check_items(cell: Cell, requirements: Requirements, prefix: str) -> None:
    """Checks the limit on items. A bare number counts too, if the cell offers it as items."""

    def is_items(name: str) -> bool:
        offered = cell.offered[name]
        return cell.offered_as_items[name] == offered if offered else name in _USUALLY_ITEMS

    claims = [each for each in requirements.claims if each.needs_items or is_items(each.resource)]
    check_item_total(claims, f"{prefix}resources")
    pools = cell.pools.specs
    claims += [
        each
        for each in requirements.pools
        if each.resource in pools and pools[each.resource].offer.items
    ]
    check_item_total(claims, f"{prefix}pools")
