"""What a restricted sender may touch.

A sender is restricted if it writes to a tenant's topic, or if its HTTP token has a scope. A tenant
may touch its own requests, resolves and services, and report on the work that its clients hold. A
node may report on the work that it has.

A resolve may not even reuse another tenant's instance, since a caller keeps the instance running,
and so keeps that tenant's quota spent.
"""

from msgspec import structs

from scheduler.events import inbound
from scheduler.events.errors import quote
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Request, Resolve
from scheduler.specs.catalog import ResolveSpec, ServiceSpec
from scheduler.specs.commands import Command, Invalid, Restricted
from scheduler.specs.requests import Upsert

_ABOUT_A_WAITER = (Upsert, ResolveSpec, inbound.Update, inbound.Release, inbound.Renew)
_ABOUT_AN_ALLOCATION = (inbound.Started, inbound.Exited, inbound.Cleaned)


def admit(cell: Cell, sent: Restricted) -> Command:
    """The command to apply, or an Invalid if the command touches what the sender does not own."""
    command = sent.command
    if isinstance(command, _ABOUT_AN_ALLOCATION):
        if _may_report(cell, sent, command.allocation):
            return command
        return _refuse_report(sent, command)
    if isinstance(command, Invalid):
        if command.request is None or _may_use(cell, sent, command.request):
            return command
        return structs.replace(command, token=_token_to_echo(cell, command.request, command.token))
    if not isinstance(command, _ABOUT_A_WAITER):
        return command  # The command names its node, which the scope has checked.
    if not _may_use(cell, sent, command.id):
        way = "topic" if sent.is_by_topic else "token"
        error = f"id: {_does_not_belong(sent, command.id)}; use another id, or its owner's {way}"
        return Invalid(error, command.id, token=_token_to_echo(cell, command.id, command.token))
    if problem := _foreign_tenant_error(cell, sent):
        return Invalid(problem, command.id, token=command.token)
    return command


def barred_from(service: ServiceSpec, callers: list[Resolve]) -> list[Resolve]:
    """Those of its resolves that were opened before this service existed, and may not call it.

    A resolve does not record whether it came by topic or by token, so only the service's own tenant
    is allowed.
    """
    return [each for each in callers if each.tenant not in (None, service.requirements.tenant)]


def _acts_for(cell: Cell, sent: Restricted, owner: str | None) -> bool:
    """Whether the sender may act for the tenant `owner`.

    A topic acts only for its own tenant. A token also acts for the tenants below.
    """
    if owner is None:
        return False
    return sent.scope.tenant in ((owner,) if sent.is_by_topic else cell.tree.lineage(owner))


def _may_use(cell: Cell, sent: Restricted, name: str) -> bool:
    """Whether an id is free, or belongs to the sender.

    A resolve from an unrestricted sender belongs to no tenant.
    """
    if resolve := cell.resolves.get(name):
        return _acts_for(cell, sent, resolve.tenant)
    if request := cell.requests.get(name):
        return _acts_for(cell, sent, request.requirements.tenant)
    if (closed := cell.closed.get(name)) and closed.reason in ("finished", "failed"):
        return _acts_for(cell, sent, closed.body.spec.requirements.tenant)
    clients = map(_client_of, cell.stopping.get(name, ()))
    return all(each is None or _acts_for(cell, sent, each) for each in clients)


def _may_report(cell: Cell, sent: Restricted, name: str) -> bool:
    """Whether the sender may report on an allocation.

    A report on an unknown allocation changes nothing, so it is allowed.
    """
    if allocation := cell.allocations.get(name):
        is_on_its_node = allocation.node.id in sent.scope.nodes
        return is_on_its_node or _acts_for(cell, sent, _client_of(allocation))
    cleanup = cell.items.cleanups.get(name)
    if cleanup is None or not isinstance(sent.command, inbound.Cleaned):
        return True
    return cleanup.placed.node in sent.scope.nodes


def _client_of(allocation: Allocation) -> str | None:
    """The tenant whose client runs the work, or None if the node runs it."""
    if allocation.handover:
        return allocation.handover.tenant
    spec = allocation.request.body.spec
    return spec.requirements.tenant if spec.holder == "client" else None


def _foreign_tenant_error(cell: Cell, sent: Restricted) -> str | None:
    """The error for a command that would spend another tenant's quota."""
    command = sent.command
    if isinstance(command, Upsert):
        if not _acts_for(cell, sent, named := command.body.spec.requirements.tenant):
            return (
                f"tenant: {_does_not_belong(sent, named)}; leave it out, or use that tenant's token"
            )
    elif isinstance(command, ResolveSpec):
        service = cell.services.get(command.query.service)
        if service and not _acts_for(cell, sent, service.spec.requirements.tenant):
            cure = f"resolve a service whose allocation.tenant is {quote(sent.scope.tenant)}"
            return f"service: {_does_not_belong(sent, service.spec.name)}; {cure}"
    return None


def _refuse_report(
    sent: Restricted, report: inbound.Started | inbound.Exited | inbound.Cleaned
) -> Invalid:
    if sent.scope.tenant is None:
        problem = "is on none of the sender's nodes"
    else:
        problem = f"is not held by a client of {quote(sent.scope.tenant)}"
    return Invalid(f"allocation: {quote(report.allocation)} {problem}; let its holder report it")


def _does_not_belong(sent: Restricted, name: str) -> str:
    way = "topic" if sent.is_by_topic else "token"
    return f"{quote(name)} does not belong to {quote(sent.scope.tenant)}, whose {way} this is"


def _token_to_echo(cell: Cell, name: str, token: str | None) -> str | None:
    """The token for a rejection, or None if it is the token of the id's owner.

    Any reader of Kafka can copy that token, and the owner would take the rejection for its own.
    """
    waiter = cell.waiter(name)
    if isinstance(waiter, Request) and token in waiter.tokens:
        return None
    return None if waiter and waiter.token == token else token
