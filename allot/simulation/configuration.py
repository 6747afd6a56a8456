"""A cell's quotas, pools and services, and how two such configurations differ."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from scheduler.events import inbound
from scheduler.model.cell import Cell

KINDS = ("quota", "pool", "service")


class Entry(NamedTuple):
    """The name of one quota, pool or service."""

    kind: str
    name: str


Configuration = dict[Entry, inbound.Quota | inbound.Pool | inbound.Service]


class FieldChange(msgspec.Struct):
    field: str  # Such as "weight" or "limits.gpu".
    before: Any
    after: Any


class EntryChange(msgspec.Struct):
    type: str
    name: str
    change: Literal["added", "changed", "removed"]
    fields: list[FieldChange]


def configuration_of(cell: Cell) -> Configuration:
    """Each entry as it was written. Later changes of the cell leave the result as it is."""
    found: Configuration = {}
    for name, tenant in cell.tenants.items():
        if tenant.quota:
            found[Entry("quota", name)] = tenant.quota.written
    for name, pool in cell.pools.specs.items():
        found[Entry("pool", name)] = pool.written
    for name, service in cell.services.items():
        found[Entry("service", name)] = service.spec.written
    return found


def entry_of(event: Mapping[str, Any]) -> Entry | None:
    """What an event sets or removes, if it is a config event."""
    kind = event["type"].removeprefix("remove_")
    return Entry(kind, str(event[_name_field(kind)])) if kind in KINDS else None


def declared_by(events: Iterable[Mapping[str, Any]]) -> set[Entry]:
    """The entries that these events set."""
    return {entry for each in events if each["type"] in KINDS and (entry := entry_of(each))}


def removal_of(entry: Entry) -> dict[str, Any]:
    return {"type": f"remove_{entry.kind}", _name_field(entry.kind): entry.name}


def differences(before: Configuration, after: Configuration) -> list[EntryChange]:
    """Quotas come first, then pools and then services, each by name."""
    found = []
    for entry in sorted({*before, *after}, key=lambda each: (KINDS.index(each.kind), each.name)):
        old, new = _fields(entry, before), _fields(entry, after)
        fields = [
            FieldChange(name, old.get(name), new.get(name))
            for name in old | new
            if _as_text(old.get(name)) != _as_text(new.get(name))
        ]
        if entry not in before:
            found.append(EntryChange(*entry, "added", fields))
        elif entry not in after:
            found.append(EntryChange(*entry, "removed", fields))
        elif fields:
            found.append(EntryChange(*entry, "changed", fields))
    return found


def _name_field(kind: str) -> str:
    return "tenant" if kind == "quota" else "name"


def _fields(entry: Entry, configuration: Configuration) -> dict[str, Any]:
    if entry not in configuration:
        return {}
    written = msgspec.json.decode(msgspec.json.encode(configuration[entry]))
    del written["type"], written[_name_field(entry.kind)]
    return _flat(written)


def _flat(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            found |= _flat(value, f"{prefix}{name}.")
        else:
            found[prefix + name] = value
    return found


def _as_text(value: Any) -> Any:
    """A flag sends "8" where a file has 8, and that is no difference."""
    if isinstance(value, list):
        return [_as_text(each) for each in value]
    if isinstance(value, dict):
        return {name: _as_text(each) for name, each in value.items()}
    return None if value is None else str(value)
