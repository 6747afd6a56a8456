"""Events that the scheduler reads, exactly as they are written in JSON.

These types fix the field names. `scheduler.specs` checks the values.
"""

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, field

Quantity = int | float | str
Duration = int | float | str
Time = str  # RFC 3339, with a zone.
Text = str | int | bool
# What a label is compared with. The annotation makes `shapes.conform` keep a file's 1.10 as text,
# although the field also takes floats.
Compared = Annotated[Text | float | list[Text] | None, Meta(extra={"spelled": True})]
Kind = Literal["ratio", "capped-ratio", "countable", "dynamic", "static"]
Strategy = Literal["pack", "spread", "tight"]
Op = Literal[
    "==", "!=", "in", "not-in", "exists", "missing", "<", "<=", ">", ">=", "version", "matches"
]


class Part(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The base of every object in an event, so that none accepts an unknown field."""


class Event(Part, tag_field="type", kw_only=True):
    user: str | None = None  # Who sent it.


class Item(Part):
    """An item with labels, for `where` and `match` to test, or with a size to share out."""

    id: Text
    labels: dict[str, Text] = {}
    capacity: Quantity | None = None


class Resource(Part):
    """A resource in its long form."""

    kind: Kind
    capacity: Quantity | None = None
    items: list[Text | Item] = []
    ranges: list[tuple[int, int]] = []
    static_ranges: list[tuple[int, int]] = []
    shareable: bool = False
    cleanup: bool = False
    cleanup_timeout: Duration | None = None


Offered = Quantity | list[Text | Item] | Resource


class Constraint(Part):
    """A test of one label."""

    label: str
    op: Op
    value: Compared = None


class Preference(Constraint, kw_only=True):
    """A constraint that ranks nodes and excludes none."""

    weight: int


class Items(Part):
    """A claim on items: those named and `count` more, or an `amount` of one item's capacity."""

    count: Quantity | None = None
    items: list[Text] = []
    where: list[Constraint] = []
    amount: Quantity | None = None


Asked = Quantity | list[Text | Items] | Items


class Match(Part):
    """All items that an instance gets of these resources or pools have one value of a label."""

    resources: list[str]
    label: str
    required: bool = True


class ScopedLimit(Part):
    """A limit on those of a resource's items or nodes that meet some conditions."""

    resource: str
    where: list[Constraint]
    limit: Quantity


class ScopedGuarantee(Part):
    """A guarantee of those of a resource's items or nodes that meet some conditions."""

    resource: str
    where: list[Constraint]
    amount: Quantity


class Spread(Part):
    """One level of balancing instances over the values of a label."""

    label: str
    max_skew: int | None = None


class Place(Part):
    """One end of a network path: a node or a site."""

    node: str | None = None
    site: str | None = None


class Target(Place):
    """The other end of a network need: a node, a site, a request or a service."""

    request: str | None = None
    service: str | None = None


class Perf(Part):
    """What a network path must, or should, achieve."""

    max_rtt_ms: float | None = None
    prefer_rtt_ms: float | None = None
    min_bandwidth_mbps: float | None = None
    reserve_mbps: float | None = None


class NetworkNeed(Perf, kw_only=True):
    """Limits on the path from an instance's node to a target."""

    to: Target


class Measurement(Place):
    """The measured path to a node or a site."""

    rtt_ms: float | None = None
    bandwidth_mbps: float | None = None


class Placement(Part, kw_only=True):
    """What each instance needs, and how its node is chosen."""

    resources: dict[str, Asked] = {}
    pools: dict[str, Asked] = {}
    match: list[Match] = []
    constraints: list[Constraint] = []
    tolerations: list[str] = []
    prefer: list[Preference] = []
    spread: list[Spread] = []
    max_per_node: int | None = None
    same: list[str] = []
    group: str | None = None
    network: list[NetworkNeed] = []
    strategy: Strategy | None = None
    tenant: str = "default"
    priority: int = 0
    preempt: bool = True
    preemptible: bool = True
    lost_after: Duration | None = None
    grace: Duration | None = None
    replace_on_item_loss: bool = False
    meta: dict[str, str] = {}


class Node(Event, tag="node"):
    """Announces a node, with the totals that it offers and never what is free."""

    id: str
    address: str | None = None
    site: str | None = None
    ttl: Duration | None = None
    labels: dict[str, Text] = {}
    taints: list[str] = []
    resources: dict[str, Offered] = {}
    reports: bool = False
    machine: str | None = None
    commands: Literal["refused", "allowed", "required"] = "refused"
    logs: str | None = None


class Heartbeat(Event, tag="heartbeat"):
    """Restarts a node's `ttl`."""

    id: str
    machine: str | None = None


class Cordon(Event, tag="cordon"):
    """The node, or one item of a node or a pool, takes no new work."""

    id: str | None = None
    start_at: Time | None = None
    until: Time | None = None
    reason: str | None = None
    resource: str | None = None
    item: Text | None = None
    pool: str | None = None


class Drain(Event, tag="drain"):
    """Cordons a node or an item, and moves each allocation there once it fits elsewhere."""

    id: str | None = None
    deadline: Duration | None = None
    start_at: Time | None = None
    until: Time | None = None
    reason: str | None = None
    let_finish: bool = False
    resource: str | None = None
    item: Text | None = None
    pool: str | None = None


class Uncordon(Event, tag="uncordon"):
    """Ends a cordon or a drain."""

    id: str | None = None
    resource: str | None = None
    item: Text | None = None
    pool: str | None = None


class RemoveNode(Event, tag="remove_node"):
    """Forgets a node, and places its work again."""

    id: str


class Links(Event, tag="links"):
    """Network measurements from one node or site."""

    source: Place = field(name="from")
    to: list[Measurement]
    ttl: Duration | None = None


class Sync(Event, tag="sync"):
    """Asks for all that a node should be running."""

    id: str


class Started(Event, tag="started"):
    """Reports that an allocation's work is running."""

    allocation: str


class Exited(Event, tag="exited"):
    """Reports that an allocation's work has ended.

    For an allocation that was released, it confirms that the work has stopped.
    """

    allocation: str
    ok: bool | None = None
    code: int | None = None
    message: str | None = None
    output: str | None = None


class Cleaned(Event, tag="cleaned"):
    """The items of a released allocation are ready for their next holder, unless it failed."""

    allocation: str
    ok: bool = True
    reason: str | None = None


class After(Part):
    """Another request that has to close first."""

    request: str
    on: Literal["success", "failure", "any"] = "success"


class Alternative(Part):
    """One way to meet a request. It adds to the request's own fields."""

    resources: dict[str, Asked] = {}
    pools: dict[str, Asked] = {}
    match: list[Match] = []
    constraints: list[Constraint] = []
    run_for: Duration | None = None
    after_waiting: Duration = 0


class Allocate(Placement, tag_field="type", tag="allocate"):
    """Creates or updates a request."""

    id: str
    count: int = 1
    gang: bool = False
    ttl: Duration | None = None
    wait: Duration | None = None
    retries: int | Literal["unlimited"] | None = None
    run_for: Duration | None = None
    start_at: Time | None = None
    max_running: int | None = None
    on_failure: Literal["close", "continue"] = "close"
    on_time_limit: Literal["fail", "requeue"] = "fail"
    on_drain: Literal["move", "finish"] | None = None
    max_unavailable: int | None = None
    prefer_same: list[str] = []
    command: list[str] = []
    after: list[After] = []
    alternatives: list[Alternative] = []
    holder: Literal["node", "client"] = "node"
    suspended: bool | None = None
    user: str | None = None
    token: str | None = None
    create_only: bool = False
    update_only: bool = False
    force: bool = False


class Update(Event, tag="update"):
    """Changes some fields of an open request, and leaves the others as they are."""

    id: str
    set: dict[str, Any] = {}
    clear: list[str] = []
    token: str | None = None
    force: bool = False


class Release(Event, tag="release"):
    """Closes a request or a resolve."""

    id: str
    token: str | None = None
    force: bool = False


class Renew(Event, tag="renew"):
    """Restarts the `ttl` of a request or a resolve."""

    id: str
    token: str | None = None
    force: bool = False


class Resolve(Event, tag="resolve"):
    """Finds an instance of a service near the caller, or starts one."""

    id: str
    service: str
    source: Place | None = field(name="from", default=None)
    perf: Perf | None = None
    ttl: Duration | None = None
    token: str | None = None
    avoid: list[str] = []


class Service(Event, tag="service"):
    """Adds a service to the catalog, or changes it."""

    name: str
    image: str | None = None
    allocation: Placement = field(default_factory=Placement)
    perf: Perf = field(default_factory=Perf)
    max_instances: int | None = None
    idle_ttl: Duration = 60
    await_start: bool = False
    min_instances: int = 0
    callers_per_instance: int | None = None
    replace_on_change: bool = False
    max_unavailable: int = 1


class Defaults(Part):
    """What a tenant's requests get for the fields that they leave out."""

    run_for: Duration | None = None
    grace: Duration | None = None
    retries: int | Literal["unlimited"] | None = None
    wait: Duration | None = None


class Quota(Event, tag="quota"):
    """Caps a tenant's sums over nodes and pools, and gives it its part of the cell."""

    tenant: str
    limits: dict[str, Quantity] = {}
    max_instances: int | None = None
    guaranteed: dict[str, Quantity] = {}
    weight: float | None = None
    max_priority: int | None = None
    scoped_limits: list[ScopedLimit] = []
    scoped_guarantees: list[ScopedGuarantee] = []
    parent: str | None = None
    user_limits: dict[str, Quantity] = {}
    defaults: Defaults | None = None
    max_run_for: Duration | None = None
    admit: bool | None = None
    update: bool = False
    clear: list[str] = []


class Pool(Event, tag="pool"):
    """A resource that belongs to the whole cell."""

    name: str
    resource: Offered


class RemoveService(Event, tag="remove_service"):
    """Removes a service and releases its instances."""

    name: str


class RemoveQuota(Event, tag="remove_quota"):
    """Lifts a tenant's quota."""

    tenant: str


class RemovePool(Event, tag="remove_pool"):
    """Removes a pool. Its holders keep their grants."""

    name: str


ConfigEvent = Service | Quota | Pool | RemoveService | RemoveQuota | RemovePool
NodeEvent = (
    Node
    | Heartbeat
    | Cordon
    | Drain
    | Uncordon
    | RemoveNode
    | Links
    | Sync
    | Started
    | Exited
    | Cleaned
)
RequestEvent = Allocate | Update | Release | Renew | Resolve
InboundEvent = ConfigEvent | NodeEvent | RequestEvent

# Keyed by the last part of each topic's name, in the order in which a batch is applied.
TYPES_BY_STREAM: dict[str, dict[str, type[InboundEvent]]] = {
    stream: {cls.__struct_config__.tag: cls for cls in get_args(union)}
    for stream, union in {
        "config": ConfigEvent,
        "nodes": NodeEvent,
        "requests": RequestEvent,
    }.items()
}
TYPES = {name: cls for types in TYPES_BY_STREAM.values() for name, cls in types.items()}
STREAM_OF = {cls: stream for stream, types in TYPES_BY_STREAM.items() for cls in types.values()}
