"""Keeping `allot run` to this machine's nodes, when it asks for what only works locally."""

import socket
from collections.abc import Iterable, Mapping
from typing import Any

from scheduler.events.errors import quote
from scheduler.events.outbound import OutboundEvent, Pending

LABEL = "hostname"  # Every agent gives its node this label.
_LOCAL = ("gpu", "cores")


def is_local_only(resources: Iterable[str]) -> bool:
    return any(name in _LOCAL for name in resources)


def is_here(labels: Mapping[str, str]) -> bool:
    return labels.get(LABEL) == socket.gethostname()


def on_this_machine(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a request's fields, with a constraint on each part that asks for a gpu or cores."""
    if is_local_only(fields.get("resources", ())):
        return {**fields, "constraints": [*fields.get("constraints", ()), _constraint()]}
    if alternatives := fields.get("alternatives"):
        return {**fields, "alternatives": [on_this_machine(each) for each in alternatives]}
    return dict(fields)


def has_no_node(event: OutboundEvent, fields: Mapping[str, Any]) -> bool:
    """Whether the event says that the request needs this machine, and that no node is on it."""
    if not isinstance(event, Pending) or event.possible:
        return False
    parts = [fields, *fields.get("alternatives", ())]
    is_bound = [_constraint() in each.get("constraints", ()) for each in parts]
    elsewhere = sum(each.nodes for each in event.blocked if f"constraint:{LABEL}" in each.filters)
    return (is_bound[0] or (any(is_bound) and all(is_bound[1:]))) and elsewhere == event.nodes


def no_node() -> str:
    return (
        "the command runs on this machine, so its gpu or cores must be here too, but no node has "
        f"the label {LABEL}={quote(socket.gethostname())}; run allot agent here, give this "
        "machine's node that label, or add --any-node"
    )


def _constraint() -> dict[str, str]:
    return {"label": LABEL, "op": "==", "value": socket.gethostname()}
