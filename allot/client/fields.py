"""The keyword arguments of `Client`'s methods, which are their events' fields."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from msgspec import Struct, structs

from scheduler.events.inbound import (
    After,
    Alternative,
    Constraint,
    Defaults,
    Match,
    NetworkNeed,
    Preference,
    ScopedGuarantee,
    ScopedLimit,
    Spread,
)

Duration = float | str | timedelta
Time = str | datetime  # With a zone.
Timeout = float | timedelta | None
State = Literal["pending", "booked", "placed", "suspended"]
Plain = Mapping[str, Any]  # An object as it is written in an event.


class LeaseFields(TypedDict, total=False):
    """The fields of `allocate` that a lease takes."""

    same: list[str]
    resources: Mapping[str, Any]
    pools: Mapping[str, Any]
    match: Sequence[Match | Plain]
    replace_on_item_loss: bool
    constraints: Sequence[Constraint | Plain]
    tolerations: list[str]
    prefer: Sequence[Preference | Plain]
    spread: Sequence[Spread | Plain]
    max_per_node: int
    group: str
    network: Sequence[NetworkNeed | Plain]
    strategy: str
    tenant: str
    priority: int
    preempt: bool
    preemptible: bool
    ttl: Duration
    wait: Duration
    lost_after: Duration
    run_for: Duration
    grace: Duration
    start_at: Time
    meta: dict[str, str]
    after: Sequence[After | Plain]
    alternatives: Sequence[Alternative | Plain]
    suspended: bool
    user: str


class RequestFields(LeaseFields, total=False):
    """Those of `LeaseFields`, and the other fields of `allocate`."""

    count: int
    gang: bool
    retries: int | Literal["unlimited"]
    holder: Literal["node", "client"]
    max_running: int
    on_failure: Literal["close", "continue"]
    on_time_limit: Literal["fail", "requeue"]
    on_drain: Literal["move", "finish"]
    max_unavailable: int
    prefer_same: list[str]
    command: list[str]
    create_only: bool
    update_only: bool
    token: str
    force: bool


class Selectors(TypedDict, total=False):
    """The selectors of `allot requests`."""

    tenant: str | None
    user: str | None
    state: State | Sequence[State] | None
    pattern: str | None


class ItemFields(TypedDict, total=False):
    """One item: `resource` and `item` with a node, or `pool` and `item` with none."""

    resource: str | None
    item: str | int | None
    pool: str | None


class QuotaFields(TypedDict, total=False):
    """The other fields of `quota`."""

    max_instances: int | None
    guaranteed: dict[str, Any]
    weight: float
    max_priority: int
    scoped_limits: Sequence[ScopedLimit | Plain]
    scoped_guarantees: Sequence[ScopedGuarantee | Plain]
    parent: str
    user_limits: Mapping[str, Any]
    defaults: Defaults | Plain
    max_run_for: Duration
    admit: bool
    user: str
    update: bool
    clear: list[str]


def in_seconds(value: Any, depth: int = 6) -> Any:
    """Returns a value with every `timedelta` in it as seconds."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if depth and isinstance(value, Struct):
        return structs.replace(value, **in_seconds(structs.asdict(value), depth))
    if depth and isinstance(value, Mapping):
        return {name: in_seconds(each, depth - 1) for name, each in value.items()}
    if depth and isinstance(value, list | tuple):
        return [in_seconds(each, depth - 1) for each in value]
    return value
