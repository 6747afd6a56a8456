"""A `quota` with `update`, which changes only what it names.

The scheduler merges the update, so that two senders at once cannot lose each other's change.
"""

from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict

from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, nearest, quote
from scheduler.events.limits import check_length
from scheduler.specs.conditions import parse_conditions
from scheduler.specs.terms import DEFAULT_FIELDS

_BY_NAME = ("limits", "guaranteed", "user_limits", "defaults")
_SCOPED = ("scoped_limits", "scoped_guarantees")
_BY_RESOURCE = _BY_NAME + _SCOPED
_SINGLE = ("max_instances", "weight", "max_priority", "parent", "max_run_for", "admit")


def check_clear(event: inbound.Quota) -> None:
    if event.clear and not event.update:
        raise InvalidEvent("clear", 'is only for an update; add "update": true')
    check_length(event.clear, "clear")
    for name in event.clear:
        field, dot, resource = name.partition(".")
        if field not in (known := _BY_RESOURCE + _SINGLE):
            raise InvalidEvent("clear", f"{quote(field)} is not a field; {nearest(field, known)}")
        if dot and not (resource and field in _BY_RESOURCE):
            raise InvalidEvent("clear", f'{quote(name)} names no resource; write "{field}"')
        if dot and field == "defaults" and resource not in DEFAULT_FIELDS:
            cure = nearest(resource, DEFAULT_FIELDS)
            raise InvalidEvent("clear", f"{quote(resource)} has no default; {cure}")


def merged(before: inbound.Quota | None, update: inbound.Quota) -> inbound.Quota:
    """The whole quota after an update: first `clear` is taken out, and then the rest put in."""
    kept = {
        key: value
        for key, value in settings(before).items()
        if not any(is_named(key, name) for name in update.clear)
    }
    fields: dict[str, Any] = {}
    for (field, *within), value in (kept | settings(update)).items():
        if field in _BY_NAME:
            fields.setdefault(field, {})[within[0]] = value
        elif within:
            fields.setdefault(field, []).append(value)
        else:
            fields[field] = value
    if "defaults" in fields:
        fields["defaults"] = inbound.Defaults(**fields["defaults"])
    return inbound.Quota(update.tenant, **fields)


def settings(quota: inbound.Quota | None) -> dict[tuple[Any, ...], Any]:
    """A quota's settings, keyed by (field,), (field, resource) or (field, resource, conditions)."""
    if quota is None:
        return {}
    given = asdict(quota) | {"defaults": to_builtins(quota.defaults) or {}}
    found: dict[tuple[Any, ...], Any] = {
        (field, resource): amount for field in _BY_NAME for resource, amount in given[field].items()
    }
    for field in _SCOPED:
        for each in given[field]:
            found[field, each.resource, parse_conditions(each.where, "where")] = each
    return found | {(field,): given[field] for field in _SINGLE if given[field] is not None}


def is_named(key: tuple[Any, ...], name: str) -> bool:
    """Whether an entry of `clear`, such as "weight" or "limits.gpu", covers this setting."""
    return name in (key[0], ".".join(key[:2]))
