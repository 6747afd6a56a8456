"""A cell's stored keys as a tenant's token may see them.

Other tenants' `meta`, tokens, commands, messages and output are left out. Every list here names
what is shown, so a key or a field that is added later stays hidden until it is listed. The audit
log follows the rule in hiding.py.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from allot.web.hiding import Owns, visible_changes
from scheduler.model.history import AuditEntry
from scheduler.specs.requests import SERVICE_PREFIX
from scheduler.store.keys import (
    AUDIT_LOG,
    DAY_PREFIXES,
    LEDGER_INDEXES,
    PAST_ALLOCATIONS,
    PAST_REQUESTS,
)
from scheduler.store.snapshot import Hash

_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_mix = msgspec.json.Decoder(list[tuple[Raw, int]]).decode
_HIDDEN = "(hidden)"


class Shown(NamedTuple):
    """The fields of a JSON object that every tenant sees."""

    as_stored: frozenset[str]
    changed: Mapping[str, Callable[[Raw], Any]]

    def of(self, value: bytes | Raw) -> dict[str, Any]:
        return {
            name: self.changed[name](each) if name in self.changed else each
            for name, each in _decode_object(value).items()
            if name in self.as_stored or name in self.changed
        }


def _shown(as_stored: str, **changed: Callable[[Raw], Any]) -> Shown:
    return Shown(frozenset(as_stored.split()), changed)


# Whether there is a command decides which nodes can take the work, so a stand-in stays.
BODY = _shown(
    """resources pools match constraints tolerations prefer spread max_per_node same group network
    strategy tenant priority preempt preemptible lost_after grace replace_on_item_loss count gang
    ttl wait retries run_for start_at max_running on_failure on_time_limit on_drain max_unavailable
    prefer_same after alternatives holder suspended user""",
    command=lambda _: [_HIDDEN],
)
REQUEST = _shown(
    """arrival waiting since revision attempt history service closing announcing rebalancing broken
    opened_at unmet unmeetable results changed_at gave_way hold_from replan_at waits waited
    lacks_room_since locked stopped last_eviction attempts out pause drained""",
    body=BODY.of,
)
HANDOVER = _shown("holder since tenant ttl lost_after")
STOPPING = _shown("request index", terms=HANDOVER.of)
ALLOCATION = _shown(
    """allocation node grants ranked_by pools revision started replaces image placed_at started_at
    ends_at notice borrowed resized_at lost reserved interrupted_at alternative epoch attempt""",
    stopping=STOPPING.of,
    command=lambda _: [_HIDDEN],
)
PENDING = _shown(
    """type epoch seq time request unplaced since cause possible nodes blocked fixes
    expected_start alternative tenant""",
    message=lambda _: "",
)
RESOLVE = _shown(
    """arrival service caller perf ttl since allocation answered reused tenant avoid reserved_mbps
    gave_way hold_from replan_at"""
)
SERVICE = _shown(
    """type name image perf max_instances idle_ttl await_start min_instances callers_per_instance
    replace_on_change max_unavailable user""",
    allocation=BODY.of,
)
CLOSED = _shown("reason results at", body=BODY.of)
PLACED = _shown(
    """type epoch seq time request index allocation tenant node address grants pools done replaces
    gang service image ends_at grace deadline borrowed reserved interrupted_at alternative fence
    holder machine started site count attempt""",
    meta=lambda _: {},
)
CLEANUP = _shown("items", placed=PLACED.of)
PAST_REQUEST = _shown(
    "request tenant reason closed_at count finished failed opened_at user", body=BODY.of
)
PAST_ALLOCATION = _shown(
    """allocation request index tenant node grants reason ended_at placed_at started_at pools by
    code user"""
)
WORKLOAD = _shown(
    "group_labels first_sample next_sample",
    mix=lambda mix: [(BODY.of(body), n) for body, n in _decode_mix(mix)],
)

_DOCUMENTS = {
    "requests": REQUEST,
    "allocations": ALLOCATION,
    "waiting": PENDING,
    "resolves": RESOLVE,
    "services": SERVICE,
    "ended": CLOSED,
    "cleanups": CLEANUP,
    PAST_REQUESTS: PAST_REQUEST,
    PAST_ALLOCATIONS: PAST_ALLOCATION,
}
# These have only names, amounts, times, and what operators and nodes have said of the cell.
_OPEN_KEYS = {"offsets", "links", "admissions", "planned", "reservations", "usage", "item_cordons"}
_OPEN_KEYS |= {"outcomes", "timers", *LEDGER_INDEXES.values()}
_OPEN_PREFIXES = (*DAY_PREFIXES, *[f"{kind}:" for kind in LEDGER_INDEXES])
_OPEN_META = {b"format", b"incarnation", b"batch", b"epoch", b"seq", b"arrivals", b"serial"}
_OPEN_META |= {b"published_offset", b"strategy", b"listings", b"queue_order", b"max_grace"}
_OPEN_META |= {b"half_life", b"min_run", b"keep_history", b"usage_label"}
_OPEN_META |= {b"history", b"history_marks"}


class _Owned(msgspec.Struct):
    tenant: str | None = None


class _Body(msgspec.Struct):
    tenant: str = "default"


class _WithBody(msgspec.Struct):
    body: _Body


class _Service(msgspec.Struct):
    allocation: _Body = msgspec.field(default_factory=_Body)


class _Cleanup(msgspec.Struct):
    placed: _Owned


class _Stopping(msgspec.Struct):
    terms: _Owned


class _Allocation(msgspec.Struct):
    stopping: _Stopping | None = None


class _WithMeta(msgspec.Struct):
    meta: dict[str, str] = {}


_decode_meta = msgspec.json.Decoder(_WithMeta).decode


class TenantsView:
    def __init__(self, keys: Mapping[str, Hash], owns: Owns) -> None:
        self._keys, self._owns = keys, owns
        self._tenants_of_requests: dict[bytes, str | None] = {}

    def of(self, key: str, fields: Hash) -> Hash:
        """Returns these fields of a key, without what the tenant may not see."""
        if key in _OPEN_KEYS or key.startswith(_OPEN_PREFIXES):
            return fields
        found = {}
        for name, value in fields.items():
            try:
                if (visible := self._visible(key, name, value)) is not None:
                    found[name] = visible
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue  # The owner of a damaged entry is unknown, so the entry is hidden.
        return found

    def _visible(self, key: str, name: bytes, value: bytes) -> bytes | None:
        if key == "meta":
            if name == b"workload":
                return msgspec.json.encode(WORKLOAD.of(value))
            return value if name in _OPEN_META else None
        if key == AUDIT_LOG:
            return self._audit_entry(value)
        if key not in _DOCUMENTS:
            return None
        if self._owns(self._owner(key, name, value)):
            return value
        return msgspec.json.encode(_DOCUMENTS[key].of(value))

    def _audit_entry(self, value: bytes) -> bytes:
        entry = msgspec.json.decode(value, type=AuditEntry)
        entry.fields = visible_changes(self._owns, entry, entry.fields, entry.more)
        return msgspec.json.encode(entry)

    def _owner(self, key: str, name: bytes, value: bytes) -> str | None:
        """The tenant of an entry, or None if that is not stored."""
        decode = msgspec.json.decode
        if key in ("requests", "ended"):
            return decode(value, type=_WithBody).body.tenant
        if key == "services":
            return decode(value, type=_Service).allocation.tenant
        if key == "cleanups":
            return decode(value, type=_Cleanup).placed.tenant
        if key == "waiting":
            return self._tenant_of_request(name) or decode(value, type=_Owned).tenant
        if key == "allocations":
            # The request id of a stopping allocation may belong to another tenant by now.
            if stopping := decode(value, type=_Allocation).stopping:
                return stopping.terms.tenant
            request = name.rpartition(b"/")[0]
            return None if self._is_outdated(request, value) else self._tenant_of_request(request)
        return decode(value, type=_Owned).tenant

    def _is_outdated(self, request: bytes, allocation: bytes) -> bool:
        """Whether a service's instance has an older `meta`, which may be an earlier tenant's."""
        if not request.startswith(SERVICE_PREFIX.encode()):
            return False
        present = self._keys.get("requests", {}).get(request, b"{}")
        return _decode_meta(allocation) != _decode_meta(present)

    def _tenant_of_request(self, name: bytes) -> str | None:
        if name not in self._tenants_of_requests:
            value = self._keys.get("requests", {}).get(name)
            self._tenants_of_requests[name] = (
                self._owner("requests", name, value) if value else None
            )
        return self._tenants_of_requests[name]
