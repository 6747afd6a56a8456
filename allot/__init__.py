"""Allot, a placement scheduler. What this module exports is its public Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from allot.agent.agent import run_agent
    from allot.agent.driver import Driver, Work
    from allot.answers import Answer
    from allot.client import Client
    from allot.errors import (
        EventsMissed,
        LeaseInterrupt,
        LeaseLost,
        NoAnswer,
        NotFound,
        NotGranted,
        Unavailable,
    )
    from allot.following import EventStream
    from allot.lease import Lease
    from allot.records import (
        AllocationRecord,
        History,
        RequestRecord,
        Snapshot,
        TenantUsage,
        Usage,
    )
    from allot.resolver import Resolver
    from allot.sync_client import SyncClient, SyncLease, SyncResolver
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
    "AllocationRecord": "allot.records",
    "Answer": "allot.answers",
    "Client": "allot.client",
    "Driver": "allot.agent.driver",
    "EventStream": "allot.following",
    "EventsMissed": "allot.errors",
    "History": "allot.records",
    "InvalidEvent": "scheduler.events.errors",
    "Lease": "allot.lease",
    "LeaseInterrupt": "allot.errors",
    "LeaseLost": "allot.errors",
    "NoAnswer": "allot.errors",
    "NotFound": "allot.errors",
    "NotGranted": "allot.errors",
    "RequestRecord": "allot.records",
    "Resolver": "allot.resolver",
    "Snapshot": "allot.records",
    "SyncClient": "allot.sync_client",
    "SyncLease": "allot.sync_client",
    "SyncResolver": "allot.sync_client",
    "TenantUsage": "allot.records",
    "Unavailable": "allot.errors",
    "Usage": "allot.records",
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
