"""The table of the API's routes, from which queries are checked and OpenAPI is generated."""

from collections.abc import Mapping
from typing import NamedTuple

from allot.views.history_search import REASONS
from allot.views.types.allocations import (
    AllocationView,
    Instance,
    ReservationView,
    StoppingAllocation,
)
from allot.views.types.base import Page
from allot.views.types.calendar import SPAN_KINDS, CalendarEntry, SpanView
from allot.views.types.cordons import ItemStatusView
from allot.views.types.links import LinkView
from allot.views.types.nodes import NODE_STATUSES, NodeDetail, NodeView
from allot.views.types.overview import SEARCH_KINDS, Heatmap, SearchPage, Summary
from allot.views.types.records import (
    AUDIT_KINDS,
    AllocationRecord,
    AuditLog,
    History,
    HistoryPage,
    RequestRecord,
    Snapshot,
    Usage,
)
from allot.views.types.requests import QueuedRequest, RequestView, RunningRequest
from allot.views.types.resources import ItemView, PoolSummary, PoolView
from allot.views.types.services import ServiceDetail, ServiceView
from allot.views.types.tenants import TenantDetail, TenantPage, TrendView
from allot.views.types.why import Why
from allot.web.query import LARGEST_PAGE

MOST_RECORDS = 10_000  # Of each kind, in one answer of the route `history`.
LONGEST_SPAN = 30 * 86_400  # Seconds, for the route `trend`.


class Parameter(NamedTuple):
    """A query parameter, with the JSON Schema of its value."""

    name: str
    description: str
    schema: Mapping[str, object] = {"type": "string"}
    required: bool = False


class Route(NamedTuple):
    """What a route under /api/ takes and gives."""

    summary: str
    answer: object  # The type of its view, or a union of such types.
    parameters: tuple[Parameter, ...] = ()
    description: str = ""  # What the summary and the parameters leave unsaid.


def _whole_number(low: int, high: int, default: int) -> dict[str, object]:
    return {"type": "integer", "minimum": low, "maximum": high, "default": default}


_PAGED = (
    Parameter("after", "The `next` of the page before, URL-encoded."),
    Parameter("limit", "The most items in the page.", _whole_number(1, LARGEST_PAGE, 100)),
)
_Q = Parameter("q", "Part of a name, in any case. Spaces around it are ignored.")
_TENANT = Parameter("tenant", "Keeps only this tenant, and not the tenants below it.")
_SUBTREE = Parameter("tenant", "Keeps only this tenant and the tenants below it.")
_USER = Parameter("user", "A user's name.")
_NODE = Parameter("node", "A node's id.")
_REQUEST = Parameter("request", "A request's id.")
_POOL = Parameter("pool", "A pool's name.")
_RESOURCE = Parameter("resource", "A resource's name.")
_SINCE = Parameter("since", "RFC 3339, or how long ago, as in `30d`.")
_UNTIL = Parameter("until", "RFC 3339, or how long ago, as in `30d`.")
_REASON = Parameter("reason", "How it ended.", {"enum": REASONS})
_TASK = "A request's id, or one of its instances as in `sweep/7`."
_OF_HISTORY = (_Q, _TENANT, _USER, _REASON, _SINCE, _UNTIL)

_IDS = {"type": "array", "items": {"type": "string"}}

# The parameters of /api/events, which is not answered from the cell.
STREAM_PARAMETERS = (
    Parameter("after", "Starts after this position, as `EPOCH-SEQ`, and not at the present."),
    Parameter("request", "Selects the events of this request. It may be repeated.", _IDS),
    Parameter("node", "Selects all that this node needs. It may be repeated.", _IDS),
)
WRITE_PARAMETERS = (
    Parameter("wait", "How long to wait for the answers, as in `10s`, up to 60 s."),
    Parameter("key", "Puts all the events into this id's partition, in order with its own."),
)

ROUTES = {
    "summary": Route("Counts, and use by resource", Summary),
    "heatmap": Route("Each node's status and use", Heatmap, (_RESOURCE,)),
    "nodes": Route(
        "Nodes, by id",
        Page[NodeView],
        (
            *_PAGED,
            _Q,
            Parameter("status", "Keeps only nodes with this status.", {"enum": NODE_STATUSES}),
        ),
    ),
    "node": Route(
        "A node with its items, holders and reservations",
        NodeDetail,
        (Parameter("id", "A node's id.", required=True),),
    ),
    "requests": Route(
        "Open requests and resolves, by id",
        Page[RequestView],
        (
            *_PAGED,
            _Q,
            Parameter("service", "Keeps only the resolves of this service."),
            Parameter("allocation", "Keeps only the resolves that use or await this instance."),
        ),
    ),
    "running": Route(
        "Requests that run, by id, with what they hold",
        Page[RunningRequest],
        (
            *_PAGED,
            _Q,
            _SUBTREE,
            _USER,
            _RESOURCE,
            Parameter(
                "borrowed",
                "1 keeps those with a borrowed instance.",
                {"enum": [0, 1], "default": 0},
            ),
        ),
    ),
    "allocations": Route("Allocations that run, by id", Page[AllocationView], _PAGED),
    "waiting": Route(
        "The queue, in its order",
        Page[QueuedRequest],
        (
            *_PAGED,
            _Q,
            _SUBTREE,
            _USER,
            Parameter("cause", "Keeps only those whose last `pending` has this cause."),
        ),
    ),
    "bookings": Route(
        "Bookings, and cordons and drains that have times, by start", Page[CalendarEntry], _PAGED
    ),
    "why": Route(
        "Why a request waits, why it went where it did, or how it ended",
        Why,
        (
            Parameter("id", "A request's or an allocation's id.", required=True),
            Parameter("node", "A node's id, to add every filter's verdict on that node."),
        ),
        description=(
            "It gives what `allot why --json` prints. The estimate of a start allows for up to "
            "200 requests ahead, or for 50,000 divided by the number of nodes if that is fewer."
        ),
    ),
    "quotas": Route(
        "Tenants, by name, and each after its parent",
        TenantPage,
        (*_PAGED, Parameter("q", "Part of its name or of an ancestor's, in any case.")),
        description="`q` also keeps the tenants below one that it matches.",
    ),
    "pools": Route("Pools, by name", Page[PoolView], (*_PAGED, _Q)),
    "services": Route("Services, by name", Page[ServiceView], (*_PAGED, _Q)),
    "links": Route(
        "Links, by their ends",
        Page[LinkView],
        (
            *_PAGED,
            _NODE,
            Parameter("site", "Keeps those with an end in this site."),
            Parameter(
                "reserved", "1 keeps those with bandwidth reserved.", {"enum": [0, 1], "default": 0}
            ),
        ),
    ),
    "timeline": Route(
        "What is kept or planned by its start, and then what runs by its end",
        Page[SpanView],
        (
            *_PAGED,
            _TENANT,
            _NODE,
            Parameter("kind", "Keeps only spans of this kind.", {"enum": SPAN_KINDS}),
        ),
        description=(
            "It has holds, bookings, cordons and drains that have times or a deadline, and "
            "running requests."
        ),
    ),
    "search": Route(
        "Up to 1,000 of each kind whose name contains `q`",
        SearchPage,
        (*_PAGED, _Q, Parameter("kind", "Searches only this kind.", {"enum": SEARCH_KINDS})),
        description="It finds open requests, nodes, tenants, pools, services and items.",
    ),
    "item-statuses": Route(
        "The items that are out of use, or due to be", Page[ItemStatusView], _PAGED
    ),
    "tenant": Route(
        "One tenant", TenantDetail, (Parameter("name", "A tenant's name.", required=True),)
    ),
    "pool": Route(
        "One pool, without its items and holders",
        PoolSummary,
        (Parameter("name", "A pool's name.", required=True),),
    ),
    "service": Route(
        "One service, with a page of its instances",
        ServiceDetail,
        (*_PAGED, Parameter("name", "A service's name.", required=True)),
    ),
    "instances": Route(
        "The instances of exactly one of a request, a node or a pool",
        Page[Instance],
        (*_PAGED, _REQUEST, _NODE, _POOL),
    ),
    "stopping": Route(
        "Released allocations that await their holder's confirmation, the oldest first",
        Page[StoppingAllocation],
        (*_PAGED, Parameter("id", "A request's or an allocation's id."), _NODE, _POOL),
    ),
    "reservations": Route(
        "What is kept for a request or else on a node, by start",
        Page[ReservationView],
        (*_PAGED, _REQUEST, _NODE),
    ),
    "items": Route(
        "The items of a node or else a pool",
        Page[ItemView],
        (*_PAGED, _NODE, _POOL, _Q),
        description=(
            "The items that are out of use or held come first. Of a range, only those are listed."
        ),
    ),
    "history": Route(
        "Closed requests and allocations that overlap a window",
        History,
        (
            Parameter("id", _TASK),
            *_OF_HISTORY,
            _NODE,
            Parameter("item", "An item's id."),
            Parameter("at", "Both `since` and `until`."),
            Parameter(
                "limit", "The most records of each kind.", _whole_number(1, MOST_RECORDS, 100)
            ),
        ),
        description=(
            "The filters mean what they do in `allot history`, and `q` is its `--name`. The "
            "replica has an index of all of them but `item`, so a search reads only the records "
            "that match."
        ),
    ),
    "usage": Route(
        "Resource-hours by tenant, user or model",
        Usage,
        (
            _SINCE,
            _UNTIL,
            _SUBTREE,
            _USER,
            Parameter("by", "Any of `tenant`, `user` and `model`, with commas."),
        ),
    ),
    "audit": Route(
        "Who changed what, the latest first",
        AuditLog,
        (
            *_PAGED,
            Parameter("name", "The name or id of what was changed."),
            Parameter("kind", "Keeps only changes to this kind of thing.", {"enum": AUDIT_KINDS}),
            Parameter("user", "Who made the change."),
            _TENANT,
            _SINCE,
            _UNTIL,
        ),
    ),
    "snapshot": Route(
        "The live state as events",
        Snapshot,
        description="To go on from there, open `/api/events` after its `epoch` and `seq`.",
    ),
    "closed": Route(
        "Closed requests, the latest first",
        HistoryPage[RequestRecord],
        (*_PAGED, _REQUEST, *_OF_HISTORY),
    ),
    "ended": Route(
        "Ended allocations, the latest first",
        HistoryPage[AllocationRecord],
        (*_PAGED, Parameter("request", _TASK), _NODE, *_OF_HISTORY),
    ),
    "trend": Route(
        "A tenant's use over time",
        TrendView,
        (
            Parameter("tenant", "A tenant's name.", required=True),
            Parameter("span", "How many seconds back.", _whole_number(60, LONGEST_SPAN, 3600)),
        ),
        description=(
            "It reads the cell's last 20,000 ended allocations, and sets `known_from` if older "
            "ones are missing."
        ),
    ),
}
