"""The audit log: who changed a quota, a pool, a service, a cordon or a request.

Handlers know nothing of the log. A command's subject is described before and after the command's
handler has run, and the difference is the entry. So a command that is rejected, or that changes
nothing, leaves no entry.
"""

from collections.abc import Callable
from itertools import takewhile
from typing import Any

from msgspec import Struct, json, structs, to_builtins

from scheduler.actions.context import Context
from scheduler.events import inbound
from scheduler.events.durations import show_duration, timestamp
from scheduler.events.errors import clip
from scheduler.handlers.table import HANDLERS
from scheduler.model.cell import Cell
from scheduler.model.entities import Request, Waiter
from scheduler.model.history import AuditEntry, FieldChange
from scheduler.specs.catalog import PoolSpec, ServiceSpec
from scheduler.specs.commands import Command
from scheduler.specs.nodes import CordonState, ItemCordon, Subject
from scheduler.specs.quotas import QuotaSpec
from scheduler.specs.requests import Upsert

Fields = dict[str, str]  # As text, by names like "limits.gpu".
_MOST_FIELDS, _LONGEST_TEXT = 20, 200  # In one entry.
_CONTEXT_LENGTH = 20  # Characters that are kept before the first difference of two long values.
_CORDON_ACTIONS = {"cordoned": "cordon", "draining": "drain", "ready": "uncordon"}


def is_audited(command: Command, waiter: Waiter) -> bool:
    """Whether a command for an open id may leave an entry. A release by the owner never does."""
    if not isinstance(waiter, Request):
        return False
    if not isinstance(command, inbound.Release):
        return isinstance(command, Upsert | inbound.Update)
    owner = waiter.body.spec.requirements.user
    if command.user is not None:
        return command.user != owner
    # A sender that gives no user counts as the owner if it has the request's token.
    return bool(owner) and (command.token is None or command.token not in waiter.tokens)


def handle(ctx: Context, command: Command) -> None:
    """Runs a command's handler, and records what that changed. Raises InvalidEvent."""
    entry = _AUDITORS[type(command)](ctx, command)
    if entry and ctx.cell.history.keep:
        entry.more = max(len(entry.fields) - _MOST_FIELDS, 0)
        entry.fields = [*map(_clipped, entry.fields[:_MOST_FIELDS])]
        ctx.tx.changes.audit_entries.append(entry)
        ctx.cell.history.add_audit_entry(ctx.tx.now)


def _quota(ctx: Context, command: QuotaSpec | inbound.RemoveQuota) -> AuditEntry | None:
    def written() -> Struct | None:
        tenant = ctx.cell.tenants.get(command.tenant)
        return tenant.quota.written if tenant and tenant.quota else None

    entry = AuditEntry(ctx.tx.now, "quota", command.tenant, tenant=command.tenant)
    return _redefine(ctx, command, entry, written, "tenant")


def _pool(ctx: Context, command: PoolSpec | inbound.RemovePool) -> AuditEntry | None:
    def written() -> Struct | None:
        spec = ctx.cell.pools.specs.get(command.name)
        return spec.written if spec else None

    return _redefine(ctx, command, AuditEntry(ctx.tx.now, "pool", command.name), written, "name")


def _service(ctx: Context, command: ServiceSpec | inbound.RemoveService) -> AuditEntry | None:
    def written() -> Struct | None:
        service = ctx.cell.services.get(command.name)
        return service.spec.written if service else None

    entry = AuditEntry(ctx.tx.now, "service", command.name)
    if isinstance(command, ServiceSpec):
        entry.tenant = command.requirements.tenant
    elif removed := ctx.cell.services.get(command.name):
        entry.tenant = removed.spec.requirements.tenant
    return _redefine(ctx, command, entry, written, "name")


def _redefine(
    ctx: Context, command: Any, entry: AuditEntry, written: Callable[[], Struct | None], key: str
) -> AuditEntry | None:
    """Runs a command that sets or removes a definition, and fills in the entry.

    `written` reads the stored definition. Its field `key` has the name, and is not compared.
    """

    def fields() -> Fields | None:
        if (event := written()) is None:
            return None
        return _flat({k: v for k, v in to_builtins(event).items() if k not in ("type", key)})

    before = fields()
    _run_without_user(ctx, command)
    if (after := fields()) == before:
        return None
    entry.action = "create" if before is None else "remove" if after is None else "change"
    entry.user, entry.fields = command.user, _differences(before or {}, after or {})
    return entry


def _cordon(ctx: Context, command: CordonState | ItemCordon) -> AuditEntry | None:
    subject: Subject
    if isinstance(command, CordonState):
        subject, mode, entry = command.id, command.mode, AuditEntry(ctx.tx.now, "node", command.id)
    else:
        subject, mode = command.key, command.state.mode
        node, resource, item = command.key
        if node:
            entry = AuditEntry(ctx.tx.now, "node", node, item=f"{resource}:{item}")
        else:
            entry = AuditEntry(ctx.tx.now, "pool", resource, item=item)
    before = _cordon_fields(ctx.cell, subject)
    _run_without_user(ctx, command)
    entry.user, entry.action = command.user, _CORDON_ACTIONS[mode]
    entry.fields = _differences(before, _cordon_fields(ctx.cell, subject))
    return entry if entry.fields else None


def _remove_node(ctx: Context, command: inbound.RemoveNode) -> AuditEntry | None:
    """Removing a node ends its cordons too, even if the node never registered."""
    existed, before = command.id in ctx.cell.nodes, _cordon_fields(ctx.cell, command.id)
    _run_without_user(ctx, command)
    entry = AuditEntry(ctx.tx.now, "node", command.id, "remove", command.user)
    entry.fields = _differences(before, {})
    return entry if existed or before else None


def _cordon_fields(cell: Cell, subject: Subject) -> Fields:
    """Describes the cordon or drain in effect, and under "planned" the others by their starts."""
    found: dict[str, Any] = {}
    if subject in cell.suspects:
        found["suspect"] = True
    in_effect = cell.cordon_of(subject)
    for each in cell.closures(subject):
        terms = {
            "mode": each.mode,
            "reason": each.reason,
            "until": None if each.until is None else timestamp(each.until),
            "let_finish": each.let_finish or None,
        }
        if each.deadline is not None:
            terms["deadline"] = f"{show_duration(each.deadline)} after {timestamp(each.begins)}"
        if each is in_effect:
            found |= terms
        else:
            start = timestamp(each.begins) if each.begins > cell.now else f"still {each.mode}"
            found[f"planned.{start}"] = terms
    return _flat(found)


def _update(ctx: Context, command: Upsert | inbound.Update) -> AuditEntry | None:
    if (request := ctx.cell.requests.get(command.id)) is None:
        HANDLERS[type(command)](ctx, command)
        return None
    body, meta = request.body, request.meta
    HANDLERS[type(command)](ctx, command)
    if request.body is body and request.meta == meta:
        return None
    action = "update"
    if request.body.spec.suspended != body.spec.suspended:
        action = "resume" if body.spec.suspended else "suspend"
    user = command.body.spec.requirements.user if isinstance(command, Upsert) else command.user
    entry = _request_entry(ctx, request, action, user)
    entry.fields = _differences(
        _flat(json.decode(body.written) | {"meta": meta}),
        _flat(json.decode(request.body.written) | {"meta": request.meta}),
    )
    return entry


def _release(ctx: Context, command: inbound.Release) -> AuditEntry | None:
    request = ctx.cell.requests.get(command.id)
    was_released = request is not None and request.closing == "released"
    HANDLERS[inbound.Release](ctx, command)
    if request is None or was_released:
        return None
    return _request_entry(ctx, request, "release", command.user)


def _request_entry(ctx: Context, request: Request, action: str, user: str | None) -> AuditEntry:
    entry = AuditEntry(ctx.tx.now, "request", request.id, action, user or None)
    entry.tenant, entry.owner = request.requirements.tenant, request.requirements.user or None
    return entry


def _run_without_user(ctx: Context, command: Any) -> None:
    """Runs a handler without the sender's name, since the cell stores what the command has."""
    HANDLERS[type(command)](ctx, structs.replace(command, user=None))


def _flat(given: dict[str, Any], prefix: str = "") -> Fields:
    found: Fields = {}
    for name, value in given.items():
        if isinstance(value, dict):
            found |= _flat(value, f"{prefix}{name}.")
        elif value is not None:
            found[prefix + name] = _text(value)
    return found


def _text(value: object) -> str:
    """The values 8, 8.0 and "8" mean the same in an event, and so have the same text."""
    if isinstance(value, str):
        return value
    return json.encode(value).decode().removesuffix(".0")


def _differences(before: Fields, after: Fields) -> list[FieldChange]:
    return [
        FieldChange(name, before.get(name), after.get(name))
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    ]


def _clipped(change: FieldChange) -> FieldChange:
    """Shortens long values. If both begin alike, it keeps the part where they first differ."""
    field, before, after = change
    if before and after and max(len(before), len(after)) > _LONGEST_TEXT:
        pairs = zip(before, after, strict=False)
        alike = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        if (start := alike - _CONTEXT_LENGTH) > 0:
            before, after = f"...{before[start:]}", f"...{after[start:]}"
    before, after = (each and clip(each, _LONGEST_TEXT) for each in (before, after))
    return FieldChange(clip(field, _LONGEST_TEXT), before, after)


_Auditor = Callable[[Context, Any], AuditEntry | None]
_ALWAYS: dict[type, _Auditor] = {
    QuotaSpec: _quota,
    inbound.RemoveQuota: _quota,
    PoolSpec: _pool,
    inbound.RemovePool: _pool,
    ServiceSpec: _service,
    inbound.RemoveService: _service,
    CordonState: _cordon,
    ItemCordon: _cordon,
    inbound.RemoveNode: _remove_node,
}
_AUDITORS: dict[type, _Auditor] = {
    **_ALWAYS,
    Upsert: _update,
    inbound.Update: _update,
    inbound.Release: _release,
}
ALWAYS_AUDITED = frozenset(_ALWAYS)  # Types of command. For other types, see `is_audited`.
