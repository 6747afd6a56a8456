"""What an event on a tenant's topic may touch: that tenant's requests, resolves and services.

A resolve may not even reuse another tenant's instance, since a caller keeps it running, and so
keeps that tenant's quota spent.
"""

from msgspec import structs

from scheduler.events.errors import quote
from scheduler.model.cell import Cell
from scheduler.model.entities import Resolve
from scheduler.specs.catalog import ResolveSpec, ServiceSpec
from scheduler.specs.commands import Command, FromTenant, Invalid


def admit(cell: Cell, sent: FromTenant) -> Command:
    """The command to apply, or an Invalid if it would touch what is not its tenant's."""
    tenant, command = sent.tenant, sent.command
    name = command.request if isinstance(command, Invalid) else command.id
    token = command.token
    if name is not None and not _may_use(cell, tenant, name):
        # Anyone can read the owner's token, and an answer that has it would look like the owner's.
        if (waiter := cell.waiter(name)) and waiter.token == token:
            token = None
        if isinstance(command, Invalid):
            return structs.replace(command, token=token)
        problem = f"{quote(name)} does not belong to {quote(tenant)}, whose topic this is"
        return Invalid(f"id: {problem}; use another id, or its owner's topic", name, token=token)
    if isinstance(command, ResolveSpec):
        service = cell.services.get(command.query.service)
        if service and not _may_call(tenant, service.spec):
            problem = f"{quote(service.spec.name)} does not belong to {quote(tenant)}"
            cure = f"resolve a service whose allocation.tenant is {quote(tenant)}"
            return Invalid(f"service: {problem}, whose topic this is; {cure}", name, token=token)
    return command


def barred_from(cell: Cell, service: ServiceSpec) -> list[Resolve]:
    """The resolves that came before this service did, and may not call it."""
    return [
        each
        for each in cell.resolves.values()
        if each.query.service == service.name and not _may_call(each.tenant, service)
    ]


def _may_use(cell: Cell, tenant: str, name: str) -> bool:
    """Whether the id is free or the tenant's. A resolve from the shared topic is no tenant's."""
    if resolve := cell.resolves.get(name):
        return resolve.tenant == tenant
    if request := cell.requests.get(name):
        return request.requirements.tenant == tenant
    if (closed := cell.closed.get(name)) and closed.reason in ("finished", "failed"):
        return closed.body.spec.requirements.tenant == tenant
    clients = [each.handover.tenant for each in cell.stopping.get(name, ()) if each.handover]
    return {*clients} <= {tenant, None}


def _may_call(tenant: str | None, service: ServiceSpec) -> bool:
    return tenant in (None, service.requirements.tenant)
