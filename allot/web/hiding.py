"""Keeping other tenants' private fields from a tenant, in every view and every event.

An object belongs to its `tenant`. An object with no such field belongs to the owner of the object
around it, so the outermost belongs to nobody. Private fields are emptied unless the reader owns the
object. stored_cell_hiding.py does the same for stored keys, and shares the rule for the audit log.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct, structs

from allot.views.types.records import AuditRecord, ChangedField
from scheduler.events import outbound
from scheduler.model.history import AuditEntry, FieldChange

PRIVATE = frozenset({"meta", "token", "command", "message", "output", "error"})
_AS_WRITTEN = frozenset({"body", "allocation"})  # These hold the fields of an event, by name.

Owns = Callable[[str | None], bool]  # Whether a tenant is the reader's own, or is below it.
Change = TypeVar("Change", ChangedField, FieldChange)


def encode_for(owns: Owns | None, value: object) -> bytes:
    """Encodes a view or an event as a tenant may see it. If `owns` is None, nothing is hidden."""
    return outbound.encode(value if owns is None else _hidden(value, owns, is_own=False))


def visible_changes(
    owns: Owns, entry: AuditRecord | AuditEntry, changes: list[Change], unlisted: int
) -> list[Change]:
    """Those of an audit entry's changes that a tenant may see.

    An entry that moves a service has the new tenant's name, but the old tenant's values. The
    move may also be among the entry's `unlisted` changes.
    """
    names_tenant = any(each.field == "allocation.tenant" for each in changes)
    is_service_change = entry.kind == "service" and entry.action == "change"
    may_be_a_move = is_service_change and (names_tenant or unlisted > 0)
    if owns(entry.tenant) and not may_be_a_move:
        return changes
    return [each for each in changes if not _is_private(each.field)]


def _is_private(path: str) -> bool:
    """A change is named by its path in the event, as in `allocation.meta.key`."""
    return path.removeprefix("allocation.").partition(".")[0] in PRIVATE


def _hidden(value: Any, owns: Owns, is_own: bool) -> Any:
    """Returns a copy without private fields. The original may share its parts with the cell."""
    if isinstance(value, list):
        return [_hidden(each, owns, is_own) for each in value]
    if isinstance(value, dict):
        return {name: _hidden(each, owns, is_own) for name, each in value.items()}
    if isinstance(value, AuditRecord):
        changes = visible_changes(owns, value, value.fields, value.more_fields)
        return structs.replace(value, fields=changes)
    return _hidden_in(value, owns, is_own) if isinstance(value, Struct) else value


def _hidden_in(value: Struct, owns: Owns, is_own: bool) -> Struct:
    fields = structs.asdict(value)
    changed: dict[str, Any] = {}
    if "tenant" in fields:
        is_own = owns(fields["tenant"])
    for name, each in fields.items():
        if not each:
            continue
        if name in PRIVATE and not is_own:
            changed[name] = None if name == "token" else type(each)()
        elif name in _AS_WRITTEN and isinstance(each, dict) and not is_own:
            changed[name] = {key: part for key, part in each.items() if key not in PRIVATE}
        elif isinstance(each, list | dict | Struct):
            changed[name] = _hidden(each, owns, is_own)
    return structs.replace(value, **changed) if changed else value
