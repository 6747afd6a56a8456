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
    from allot.views.types.allocations import (
        AllocationView,
        GrantView,
        HandoverView,
        NoticeView,
        ReservationView,
        StoppingAllocation,
    )
    from allot.views.types.calendar import CalendarEntry
    from allot.views.types.cordons import AwaitedCleanup, CordonView, ItemStatusView
    from allot.views.types.links import LinkView, PathEnd, PathReservation
    from allot.views.types.nodes import NodeDetail, NodeView, Suspicion
    from allot.views.types.records import (
        AllocationRecord,
        AuditLog,
        AuditRecord,
        ChangedField,
        History,
        RequestRecord,
        Snapshot,
        TenantUsage,
        Usage,
    )
    from allot.views.types.requests import AlternativeView, Dependency, PendingReason, RequestView
    from allot.views.types.resources import (
        ItemHolder,
        PoolView,
        ResourceDetail,
        ResourceHolder,
        ResourceItem,
        ResourceView,
    )
    from allot.views.types.services import BriefReason, ServiceInstance, ServiceSummary, ServiceView
    from allot.views.types.tenants import (
        GuaranteeTotals,
        ScopedGuaranteeView,
        ScopedLimitView,
        TenantView,
        UserUse,
    )
    from allot.views.types.why import (
        Advice,
        AwaitedWork,
        ClosedRequest,
        EndCount,
        EndedAllocation,
        ExplainedAllocation,
        Explanation,
        FixView,
        LastEviction,
        LastFailure,
        MatchView,
        Move,
        NearMiss,
        NodeVerdicts,
        Obstacle,
        PastDependency,
        StoppingOnly,
        Tasks,
        Verdict,
        Waiting,
    )
    from scheduler.events.errors import InvalidEvent
    from scheduler.events.inbound import (
        After,
        Alternative,
        Constraint,
        Defaults,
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
    "Advice",
    "After",
    "AllocationRecord",
    "AllocationView",
    "Alternative",
    "AlternativeView",
    "Answer",
    "Assigned",
    "AuditLog",
    "AuditRecord",
    "AwaitedCleanup",
    "AwaitedWork",
    "Booked",
    "BriefReason",
    "CalendarEntry",
    "ChangedField",
    "Client",
    "Closed",
    "ClosedRequest",
    "Constraint",
    "CordonView",
    "Defaults",
    "Dependency",
    "Driver",
    "EndCount",
    "EndedAllocation",
    "EventStream",
    "EventsMissed",
    "Evicting",
    "ExplainedAllocation",
    "Explanation",
    "FixView",
    "Grant",
    "GrantView",
    "GuaranteeTotals",
    "HandoverView",
    "History",
    "InvalidEvent",
    "Item",
    "ItemHolder",
    "ItemLost",
    "ItemStatusView",
    "Items",
    "LastEviction",
    "LastFailure",
    "Lease",
    "LeaseInterrupt",
    "LeaseLost",
    "LinkView",
    "Match",
    "MatchView",
    "Move",
    "NearMiss",
    "NetworkNeed",
    "NoAnswer",
    "NodeDetail",
    "NodeVerdicts",
    "NodeView",
    "NotFound",
    "NotGranted",
    "NoticeView",
    "Obstacle",
    "PastDependency",
    "PathEnd",
    "PathReservation",
    "Pending",
    "PendingReason",
    "Placed",
    "PoolView",
    "Preference",
    "Rejected",
    "Released",
    "RequestRecord",
    "RequestView",
    "ReservationView",
    "ReservedPath",
    "Resolved",
    "Resolver",
    "Resource",
    "ResourceDetail",
    "ResourceHolder",
    "ResourceItem",
    "ResourceView",
    "ScopedGuarantee",
    "ScopedGuaranteeView",
    "ScopedLimit",
    "ScopedLimitView",
    "ServiceInstance",
    "ServiceSummary",
    "ServiceView",
    "Snapshot",
    "Spread",
    "StoppingAllocation",
    "StoppingOnly",
    "Suspicion",
    "SyncClient",
    "SyncLease",
    "SyncResolver",
    "Target",
    "Tasks",
    "TenantUsage",
    "TenantView",
    "Unavailable",
    "Usage",
    "UserUse",
    "Verdict",
    "Waiting",
    "Work",
    "run_agent",
]

_MODULE_OF = {
    "Answer": "allot.client.answers",
    "Client": "allot.client.client",
    "Driver": "allot.agent.driver",
    "EventStream": "allot.client.following",
    "EventsMissed": "allot.common.errors",
    "InvalidEvent": "scheduler.events.errors",
    "Lease": "allot.client.lease",
    "LeaseInterrupt": "allot.common.errors",
    "LeaseLost": "allot.common.errors",
    "NoAnswer": "allot.common.errors",
    "NotFound": "allot.common.errors",
    "NotGranted": "allot.common.errors",
    "Resolver": "allot.client.resolver",
    "SyncClient": "allot.client.sync_client",
    "SyncLease": "allot.client.sync_client",
    "SyncResolver": "allot.client.sync_client",
    "Unavailable": "allot.common.errors",
    "Work": "allot.agent.driver",
    "run_agent": "allot.agent.agent",
}
# Every other name is a struct from one of these modules, which are quick to import.
_STRUCT_MODULES = [
    "scheduler.events.outbound",
    "scheduler.events.inbound",
    "allot.views.types.allocations",
    "allot.views.types.calendar",
    "allot.views.types.cordons",
    "allot.views.types.links",
    "allot.views.types.nodes",
    "allot.views.types.records",
    "allot.views.types.requests",
    "allot.views.types.resources",
    "allot.views.types.services",
    "allot.views.types.tenants",
    "allot.views.types.why",
]


def __getattr__(name: str) -> Any:
    """Imports an exported name on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'allot' has no attribute {name!r}")
    modules = [_MODULE_OF[name]] if name in _MODULE_OF else _STRUCT_MODULES
    return next(getattr(each, name) for each in map(import_module, modules) if hasattr(each, name))
