"""The record header by which the HTTP gateway says for whom the sender of an event may act.

The header can only restrict a record, so it does no harm that any producer can write one.
"""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import DecodeError, Struct, json

from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, quote

HEADER = "allot-scope"
Headers = Sequence[tuple[str, bytes | None]]

_REPORTS = (inbound.Started, inbound.Exited)
_ABOUT_AN_ALLOCATION = (*_REPORTS, inbound.Cleaned)


class Scope(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A tenant with the tenants below it, or else some nodes."""

    tenant: str | None = None
    nodes: tuple[str, ...] = ()

    @property
    def header(self) -> tuple[str, bytes]:
        return HEADER, json.encode(self)

    def check(self, event: inbound.InboundEvent) -> None:
        """Raises InvalidEvent if the event is out of this scope, whatever the cell has."""
        kind, stream = quote(event.__struct_config__.tag), inbound.STREAM_OF[type(event)]
        if self.tenant is not None:
            if stream != "requests" and not isinstance(event, _REPORTS):
                raise InvalidEvent("type", f"a tenant cannot send {kind}; use an admin's token")
        elif stream != "nodes":
            raise InvalidEvent("type", f"a node cannot send {kind}; use another role's token")
        elif isinstance(event, inbound.Links):
            self.check_node(event.source.node, "from.node")
        elif not isinstance(event, _ABOUT_AN_ALLOCATION):
            self.check_node(getattr(event, "id", None), "id")

    def check_node(self, node: str | None, field: str) -> None:
        if node not in self.nodes:
            problem = "is missing" if node is None else f"{quote(node)} is not the sender's node"
            raise InvalidEvent(field, f"{problem}; give one of the nodes that its token names")


def scope_in(headers: Headers) -> Scope | None:
    """Returns None for a record that is not restricted. Raises InvalidEvent."""
    values = [value for name, value in headers if name == HEADER]
    if not values:
        return None
    if len(values) > 1 or (scope := _decode(values[0] or b"")) is None:
        cure = 'send it once, as {"tenant": NAME} or {"nodes": [ID]}'
        raise InvalidEvent("", f"the header {HEADER} cannot be read; {cure}")
    return scope


@lru_cache(64)
def _decode(value: bytes) -> Scope | None:
    try:
        scope = json.decode(value, type=Scope)
    except (DecodeError, UnicodeDecodeError):
        return None
    is_of_tenant = bool(scope.tenant) and not scope.nodes
    return scope if is_of_tenant or (scope.tenant is None and scope.nodes) else None
