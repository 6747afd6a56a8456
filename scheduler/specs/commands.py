"""Turns a Kafka record into a checked command for the engine."""

import codecs
from collections.abc import Callable
from typing import Any, Protocol, cast

from msgspec import DecodeError, Struct, json

from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, clip, quote
from scheduler.events.limits import MESSAGE_LENGTH, check_name, check_range
from scheduler.events.log_files import last_lines
from scheduler.events.reading import identify, names_a_tenant, read_event
from scheduler.specs import catalog, network, nodes, quotas, request_updates, requests
from scheduler.specs.scopes import HEADER, Headers, Scope, scope_in


class Origin(Protocol):
    """Where a command was read, for `rejected` to point at."""

    @property
    def topic(self) -> str: ...
    @property
    def partition(self) -> int: ...
    @property
    def offset(self) -> int: ...


class Invalid(Struct):
    """A record that will be answered with `rejected`."""

    error: str
    request: str | None = None
    node: str | None = None
    token: str | None = None
    machine: str | None = None


Command = (
    Invalid
    | requests.Upsert
    | nodes.NodeSpec
    | nodes.CordonState
    | nodes.ItemCordon
    | network.Measurements
    | catalog.ServiceSpec
    | catalog.ResolveSpec
    | quotas.QuotaSpec
    | catalog.PoolSpec
    | inbound.Heartbeat
    | inbound.RemoveNode
    | inbound.Sync
    | inbound.Started
    | inbound.Exited
    | inbound.Cleaned
    | inbound.Update
    | inbound.Release
    | inbound.Renew
    | inbound.RemoveService
    | inbound.RemoveQuota
    | inbound.RemovePool
)


class Restricted(Struct, gc=False):
    """A command from a tenant or from nodes. The engine has yet to check whose work it names."""

    scope: Scope
    command: Command
    is_by_topic: bool = False  # Whether it came on a tenant's topic, and not with a header.


Input = tuple[Command | Restricted, Origin]


def _naming(field: str) -> Callable[[Any], Command]:
    """The parser of an event that only names something."""

    def parse(event: Command) -> Command:
        check_name(getattr(event, field), field)
        return event

    return parse


def _parse_about_a_request(event: inbound.Release | inbound.Renew) -> Command:
    requests.check_request_id(event.id)
    requests.check_token(event.token)
    return event


def _parse_heartbeat(event: inbound.Heartbeat) -> Command:
    check_name(event.id, "id")
    if event.machine is not None:
        check_name(event.machine, "machine")
    return event


def _parse_exited(event: inbound.Exited) -> Command:
    """Cuts a long message short, since a rejected report would leave the allocation running."""
    check_name(event.allocation, "allocation")
    if event.code is not None:
        check_range(event.code, "code", -(2**63), 2**63 - 1)
    event.ok = not event.code if event.ok is None else event.ok
    event.message = clip(event.message, MESSAGE_LENGTH) if event.message else None
    event.output = last_lines(event.output) if event.output else None
    return event


def _parse_cleaned(event: inbound.Cleaned) -> Command:
    check_name(event.allocation, "allocation")
    if event.reason:
        check_name(event.reason, "reason")
    return event


_PARSERS: dict[type, Callable[[Any], Command]] = {
    inbound.Node: nodes.parse_node,
    inbound.Heartbeat: _parse_heartbeat,
    inbound.Cordon: nodes.parse_cordon,
    inbound.Drain: nodes.parse_cordon,
    inbound.Uncordon: nodes.parse_cordon,
    inbound.RemoveNode: _naming("id"),
    inbound.Links: network.parse_links,
    inbound.Sync: _naming("id"),
    inbound.Started: _naming("allocation"),
    inbound.Exited: _parse_exited,
    inbound.Cleaned: _parse_cleaned,
    inbound.Allocate: requests.parse_allocate,
    inbound.Update: request_updates.parse_update,
    inbound.Release: _parse_about_a_request,
    inbound.Renew: _parse_about_a_request,
    inbound.Resolve: catalog.parse_resolve,
    inbound.Service: catalog.parse_service,
    inbound.Quota: quotas.parse_quota,
    inbound.Pool: catalog.parse_pool,
    inbound.RemoveService: _naming("name"),
    inbound.RemoveQuota: _naming("tenant"),
    inbound.RemovePool: _naming("name"),
}


def parse(value: bytes | None, stream: str) -> Command:
    """The command in a record. Raises InvalidEvent."""
    return _checked(read_event(value, stream))


def _checked(event: inbound.InboundEvent) -> Command:
    if event.user is not None:
        check_name(event.user, "user")
    return _PARSERS[type(event)](event)


def decode(value: bytes | None, stream: str) -> Command:
    """The command in a record, or an Invalid for a bad one."""
    try:
        return parse(value, stream)
    except InvalidEvent as error:
        return invalid(value, stream, str(error))


def parse_from(value: bytes | None, tenant: str) -> Command:
    """The command in a record on a tenant's topic, which has that tenant. Raises InvalidEvent."""
    event = _read_as(tenant, value, "requests")
    if isinstance(event, inbound.Allocate) and event.tenant != tenant:
        problem = f"is {quote(event.tenant)}, but this is the topic of {quote(tenant)}"
        raise InvalidEvent("tenant", f"{problem}; leave it out, or use that tenant's topic")
    return _checked_as(tenant, event)


def _read_as(tenant: str | None, value: bytes | None, stream: str) -> inbound.InboundEvent:
    """Reads an event, and gives the sender's tenant to an `allocate` that names none."""
    event = read_event(value, stream)
    is_default = isinstance(event, inbound.Allocate) and event.tenant == "default"
    if tenant and is_default and not names_a_tenant(value):
        cast(inbound.Allocate, event).tenant = tenant
    return event


def _checked_as(tenant: str | None, event: inbound.InboundEvent) -> Command:
    command = _checked(event)
    if isinstance(command, catalog.ResolveSpec):
        command.tenant = tenant
    return command


def decode_from(value: bytes | None, tenant: str, error: str | None = None) -> Restricted:
    """As `decode`, for a tenant's topic. With an `error`, the record is rejected unread."""
    try:
        command = invalid(value, "requests", error) if error else parse_from(value, tenant)
    except InvalidEvent as problem:
        command = invalid(value, "requests", str(problem))
    return Restricted(Scope(tenant), command, is_by_topic=True)


def _decode_within(scope: Scope, value: bytes | None, stream: str, error: str | None) -> Command:
    if error:
        return invalid(value, stream, error)
    try:
        scope.check(event := _read_as(scope.tenant, value, stream))
        return _checked_as(scope.tenant, event)
    except InvalidEvent as problem:
        return invalid(value, stream, str(problem))


def decode_record(
    value: bytes | None, headers: Headers, stream: str, tenant: str | None, error: str | None = None
) -> Command | Restricted:
    """The command in a record, restricted by its topic's `tenant` or by its headers.

    With an `error`, the record is rejected unread.
    """
    try:
        scope = scope_in(headers) if headers else None
    except InvalidEvent as problem:
        scope, error = None, str(problem)
    if tenant:
        if scope:
            error = f"the header {HEADER} is not for a tenant's topic; leave it out"
        return decode_from(value, tenant, error)
    if scope:
        return Restricted(scope, _decode_within(scope, value, stream, error))
    return invalid(value, stream, error) if error else decode(value, stream)


def invalid(value: bytes | None, stream: str, error: str) -> Invalid:
    sender, token = identify(value)
    if stream == "requests":
        return Invalid(error, request=sender, token=token)
    if stream == "nodes":
        return Invalid(error, node=sender, token=token)
    return Invalid(error + _subject_in(value), token=token)


def subject_of(command: Command) -> str:
    """Names a quota, a service or a pool for the end of an error, since they have no id."""
    if isinstance(command, quotas.QuotaSpec):
        return _subject("quota", command.tenant)
    if isinstance(command, catalog.ServiceSpec):
        return _subject("service", command.name)
    return _subject("pool", command.name) if isinstance(command, catalog.PoolSpec) else ""


class _Named(Struct):
    type: str
    tenant: Any = None
    name: Any = None


def _subject_in(value: bytes | None) -> str:
    """As `subject_of`, for a bad record, as far as it can be read."""
    try:
        event = json.decode((value or b"").removeprefix(codecs.BOM_UTF8), type=_Named)
    except (DecodeError, UnicodeDecodeError, RecursionError):
        return ""
    name = {"quota": event.tenant, "service": event.name, "pool": event.name}.get(event.type)
    return _subject(event.type, str(name)) if name and isinstance(name, str | int) else ""


def _subject(kind: str, name: str) -> str:
    return f" (in the {'quota of' if kind == 'quota' else kind} {quote(name)})"
