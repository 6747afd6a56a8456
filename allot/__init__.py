"""Allot, a placement scheduler. What this module exports is its public Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from allot.agent.agent import run_agent
    from allot.agent.driver import Driver, Work
    from allot.client.answers import Answer
    from allot.client.client import Client
    from allot.client.following import EventStream
    from allot.client.lease import Lease
    from allot.client.resolver import Resolver
    from allot.client.sync_client import SyncClient, SyncLease, SyncResolver
    from allot.common.errors import (
        EventsMissed,
        LeaseInterrupt,
        LeaseLost,
        NoAnswer,
        NotFound,
        NotGranted,
        Unavailable,
    )
    from allot.views.records import (
        AllocationRecord,
        History,
        RequestRecord,
        Snapshot,
        TenantUsage,
        Usage,
    )
    from scheduler.events.errors import InvalidEvent
    from scheduler.events.inbound import (
        After,
        Alternative,
        Constraint,
        Item,
        Items,
        Match,
        NetworkNeed,
        Preference,
        Resource,
        ScopedGuarantee,
        ScopedLimit,
        Spread,
        Target,
    )
    from scheduler.events.outbound import (
        Assigned,
        Booked,
        Closed,
        Evicting,
        Grant,
        ItemLost,
        Pending,
        Placed,
        Rejected,
        Released,
        ReservedPath,
        Resolved,
    )

__all__ = [
    "After",
    "AllocationRecord",
    "Alternative",
    "Answer",
    "Assigned",
    "Booked",
    "Client",
    "Closed",
    "Constraint",
    "Driver",
    "EventStream",
    "EventsMissed",
    "Evicting",
    "Grant",
    "History",
    "InvalidEvent",
    "Item",
    "ItemLost",
    "Items",
    "Lease",
    "LeaseInterrupt",
    "LeaseLost",
    "Match",
    "NetworkNeed",
    "NoAnswer",
    "NotFound",
    "NotGranted",
    "Pending",
    "Placed",
    "Preference",
    "Rejected",
    "Released",
    "RequestRecord",
    "ReservedPath",
    "Resolved",
    "Resolver",
    "Resource",
    "ScopedGuarantee",
    "ScopedLimit",
    "Snapshot",
    "Spread",
    "SyncClient",
    "SyncLease",
    "SyncResolver",
    "Target",
    "TenantUsage",
    "Unavailable",
    "Usage",
    "Work",
    "run_agent",
]

_HOMES = {
    "AllocationRecord": "allot.views.records",
    "Answer": "allot.client.answers",
    "Client": "allot.client.client",
    "Driver": "allot.agent.driver",
    "EventStream": "allot.client.following",
    "EventsMissed": "allot.common.errors",
    "History": "allot.views.records",
    "InvalidEvent": "scheduler.events.errors",
    "Lease": "allot.client.lease",
    "LeaseInterrupt": "allot.common.errors",
    "LeaseLost": "allot.common.errors",
    "NoAnswer": "allot.common.errors",
    "NotFound": "allot.common.errors",
    "NotGranted": "allot.common.errors",
    "RequestRecord": "allot.views.records",
    "Resolver": "allot.client.resolver",
    "Snapshot": "allot.views.records",
    "SyncClient": "allot.client.sync_client",
    "SyncLease": "allot.client.sync_client",
    "SyncResolver": "allot.client.sync_client",
    "TenantUsage": "allot.views.records",
    "Unavailable": "allot.common.errors",
    "Usage": "allot.views.records",
    "Work": "allot.agent.driver",
    "run_agent": "allot.agent.agent",
}
_EVENTS = ["scheduler.events.outbound", "scheduler.events.inbound"]


def __getattr__(name: str) -> Any:
    """Imports an exported name on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'allot' has no attribute {name!r}")
    homes = [_HOMES[name]] if name in _HOMES else _EVENTS
    return next(getattr(each, name) for each in map(import_module, homes) if hasattr(each, name))
