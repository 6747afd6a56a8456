"""Reading a request's stored body, and comparing it with a new body."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from allot.cli.common import note
from allot.cli.connections import with_store
from allot.common.errors import BadSetting
from allot.common.settings import Settings
from allot.common.transport import CellStore
from scheduler.events import outbound
from scheduler.events.errors import clip
from scheduler.specs.request_updates import BY_NAME
from scheduler.specs.terms import DEFAULT_FIELDS
from scheduler.store.documents import RequestDocument
from scheduler.store.errors import StoreError

Body = dict[str, Any]
_MOST_NAMED = 12
_ALWAYS_KEPT = ("tenant", "user", "suspended")
_UNREADABLE = (StoreError, OSError, BadSetting, UnicodeError, msgspec.DecodeError)
_decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode


class Change(msgspec.Struct):
    """One field that differs between two bodies. None stands for a field that is not set."""

    field: str  # Such as "priority" or "resources.gpu".
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.field}: {shown(self.before)} -> {shown(self.after)}"


def shown(value: object) -> str:
    if value is None:
        return "(unset)"
    return value if isinstance(value, str) else outbound.encode(value).decode()


async def stored_request(store: CellStore, id: str) -> RequestDocument | None:
    value = await store.field("requests", id)
    return msgspec.json.decode(value, type=RequestDocument) if value else None


def body_of(stored: RequestDocument) -> Body:
    return decoded(stored.body, stored.meta)


def decoded(written: bytes | msgspec.Raw, meta: dict[str, str]) -> Body:
    """Returns a stored body with its `meta`, which is stored apart from it."""
    body: Body = _decode_exactly(written)
    return body | ({"meta": meta} if meta else {})


def changes(before: Body, after: Body) -> list[Change]:
    old, new = _flat(before), _flat(after)
    return [Change(k, old.get(k), new.get(k)) for k in old | new if old.get(k) != new.get(k)]


def note_restart(changed: Sequence[Change]) -> None:
    """Warns if these changes make a request's running instances start again."""
    if any(each.field.startswith("meta") for each in changed):
        note("new meta replaces the allocations, so any instance that runs starts again")
    elif any(each.field == "command" for each in changed):
        note("a new command replaces the allocations, so any instance that runs starts again")


def dropped(settings: Settings, id: str, body: Body, timeout: float) -> list[str]:
    """Names the fields that the open request has and the new body lacks.

    The list is empty if the store does not answer within `timeout` seconds.
    """
    before: Body = {}
    with suppress(*_UNREADABLE):
        stored = with_store(settings, lambda s: asyncio.wait_for(stored_request(s, id), timeout))
        before = body_of(stored) if stored else {}
    before = {name: value for name, value in before.items() if name not in _ALWAYS_KEPT}
    names = [clip(each.field) for each in changes(before, body) if each.after is None]
    more = len(names) - _MOST_NAMED
    return [*names[:_MOST_NAMED], f"{more:,} more"] if more > 0 else names


async def without_kept_defaults(
    settings: Settings, id: str, names: list[str], timeout: float
) -> list[str]:
    """Removes from `names` the fields that the tenant's defaults have filled in again."""
    if set(names).isdisjoint(DEFAULT_FIELDS):
        return names
    store, after = settings.cell_store(), Body()
    with suppress(*_UNREADABLE):
        stored = await asyncio.wait_for(stored_request(store, id), timeout)
        after = body_of(stored) if stored else {}
    await store.close()
    return [name for name in names if name not in after]


def _flat(body: Body) -> Body:
    """Gives each entry of `resources` and the like a key of its own, such as "resources.gpu"."""
    flat: Body = {}
    for name, value in body.items():
        is_split = name in BY_NAME and isinstance(value, dict)
        flat |= {f"{name}.{k}": v for k, v in value.items()} if is_split else {name: value}
    return flat
