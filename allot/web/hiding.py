"""Keeping other tenants' private fields from a tenant, in every answer and every event.

An object belongs to its `tenant`. One with no such field belongs to whoever has the object around
it, and so the outermost belongs to nobody. What is not the reader's has its private fields emptied.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, structs

from allot.views.types.records import AuditRecord
from scheduler.events import outbound

_PRIVATE = frozenset({"meta", "token", "command", "message", "output", "error"})
_AS_WRITTEN = frozenset({"body", "allocation"})  # These hold the fields of an event, by name.

IsWithin = Callable[[str | None, str], bool]  # Whether the first tenant is in the second's subtree.


def encode_for(tenant: str | None, is_within: IsWithin, value: object) -> bytes:
    """The JSON of a view or of an event, as this tenant may see it. None sees everything."""
    return outbound.encode(value if tenant is None else _hidden(value, tenant, is_within, False))


def _hidden(value: Any, reader: str, is_within: IsWithin, is_own: bool) -> Any:
    """Returns a copy, since views share their parts with the cell."""
    if isinstance(value, list):
        return [_hidden(each, reader, is_within, is_own) for each in value]
    if isinstance(value, dict):
        return {name: _hidden(each, reader, is_within, is_own) for name, each in value.items()}
    return _hidden_in(value, reader, is_within, is_own) if isinstance(value, Struct) else value


def _hidden_in(value: Struct, reader: str, is_within: IsWithin, is_own: bool) -> Struct:
    fields = structs.asdict(value)
    changed: dict[str, Any] = {}
    if "tenant" in fields:
        is_own = is_within(fields["tenant"], reader)
    if isinstance(value, AuditRecord):
        return value if is_own and not _changes_hands(value) else _public_changes(value)
    for name, each in fields.items():
        if not each:
            continue
        if name in _PRIVATE and not is_own:
            changed[name] = None if name == "token" else type(each)()
        elif name in _AS_WRITTEN and isinstance(each, dict) and not is_own:
            changed[name] = {key: part for key, part in each.items() if key not in _PRIVATE}
        elif isinstance(each, list | dict | Struct):
            changed[name] = _hidden(each, reader, is_within, is_own)
    return structs.replace(value, **changed) if changed else value


def _changes_hands(record: AuditRecord) -> bool:
    """Whether it moves a service, so that the values from before are another tenant's."""
    is_change = record.kind == "service" and record.action == "change"
    is_named = any(each.field == "allocation.tenant" for each in record.fields)
    return is_change and (is_named or record.more_fields > 0)


def _public_changes(record: AuditRecord) -> AuditRecord:
    """A change is named by its path in the event, as in `allocation.meta.key`."""
    public = [
        each
        for each in record.fields
        if each.field.removeprefix("allocation.").partition(".")[0] not in _PRIVATE
    ]
    return structs.replace(record, fields=public)
