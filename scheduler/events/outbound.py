"""Events that the scheduler publishes. Readers ignore fields and types that they do not know."""

from typing import Any

import msgspec
from msgspec import Struct


class Part(Struct, omit_defaults=True, gc=False):
    pass


class Published(Part, tag_field="type", kw_only=True):
    """The envelope. The engine fills it in as it publishes."""

    epoch: int = 0
    seq: int = 0
    time: str = ""


class Grant(Part):
    """What an instance holds of one resource: an amount, whole items, or a share of one item."""

    kind: str
    amount: int | float | None = None
    items: tuple[str, ...] = ()
    share: float | None = None
    labels: dict[str, dict[str, str]] | None = None  # By item, of those that have any.
    capacity: int | float | None = None  # The item's, when a share by size was granted.


class Leader(Part):
    """The first member of a gang, for the others to meet."""

    node: str
    address: str | None
    grants: dict[str, Grant]


class Peer(Part):
    """Where one member of a gang runs."""

    node: str
    address: str | None


class Gang(Part):
    attempt: int
    size: int
    leader: Leader
    peers: tuple[Peer | None, ...] = ()  # By index, with None for a member that has ended.


class ReservedPath(Part):
    """Bandwidth that an instance has reserved, on the path from its node."""

    to: dict[str, str]  # A node or a site.
    mbps: float


class Placed(Published, tag="placed"):
    """An instance has a node. For a known allocation it is a repeat or an update in place."""

    request: str
    index: int
    allocation: str
    tenant: str
    node: str
    address: str | None
    meta: dict[str, str]
    grants: dict[str, Grant]
    pools: dict[str, Grant]
    token: str | None = None
    done: int = 0  # Instances of the request that will not run again.
    replaces: str | None = None
    gang: Gang | None = None
    service: str | None = None
    image: str | None = None
    ends_at: str | None = None  # Its time limit,
    grace: float | None = None  # and how many seconds before that its notice comes.
    deadline: str | None = None  # That of its `evicting`, once it has had one.
    borrowed: bool = False  # Whether it took its tenant above its guarantee.
    reserved: list[ReservedPath] | None = None
    interrupted_at: str | None = None  # When a planned drain or a booking is due to end it.
    alternative: int | None = None  # The index of the one that it got.
    fence: int = 0  # Higher than that of every earlier allocation in the cell.
    holder: str = "node"  # With "client", the request's sender runs the work, and no agent does.
    machine: str | None = None  # That of its node.
    started: bool = False  # Whether its `started` has been received.
    command: tuple[str, ...] = ()  # The one that it was placed with.
    site: str | None = None  # That of its node.
    count: int = 1  # That of its request.
    attempt: int = 1  # How many times this instance, or its gang, has been placed.


class Booked(Published, tag="booked"):
    """An instance is promised these grants for a window. For a known index it replaces the last."""

    request: str
    index: int
    node: str
    grants: dict[str, Grant]
    start_at: str
    ends_at: str
    pools: dict[str, Grant] = {}
    token: str | None = None
    alternative: int | None = None
    tenant: str | None = None


class Evicting(Published, tag="evicting"):
    """An allocation will be released at the deadline, or sooner if its work exits."""

    request: str
    index: int
    allocation: str
    node: str
    reason: str
    deadline: str
    by: str | None = None


class Released(Published, tag="released"):
    """An allocation has ended."""

    request: str
    index: int
    allocation: str
    node: str
    reason: str
    by: str | None = None
    token: str | None = None
    cleanup: bool = False  # Whether some of its items await a `cleaned`.
    code: int | None = None  # These two are from its `exited`.
    message: str | None = None
    handover: str | None = None  # "node" or "client", if that has to confirm that it has stopped.
    tenant: str | None = None


class ItemLost(Published, tag="item_lost"):
    """An item that an allocation holds is no longer offered."""

    request: str
    index: int
    allocation: str
    node: str
    resource: str
    item: str
    pool: str | None = None  # The same as `resource`, if that is a pool.


class Closed(Published, tag="closed"):
    """A request or a resolve is over, and holds nothing."""

    request: str
    reason: str
    token: str | None = None
    finished: int | None = None  # Of a request's instances,
    failed: int | None = None  # and those that failed for good.
    tenant: str | None = None  # For an id that was not open, its sender's, if that is known.


class Blocked(Part):
    """How many nodes fail exactly these filters."""

    filters: list[str]
    nodes: int


class Fix(Part):
    """Filters that, relaxed together, let `nodes` nodes through."""

    relax: list[str]
    nodes: int
    suggest: dict[str, Any]
    fit: int = 0  # On how many nodes those values are sure to place it, a gang whole.


class Pending(Published, tag="pending"):
    """A request or a resolve waits: since when, why, and what would place it."""

    request: str
    unplaced: int
    since: str
    cause: str
    possible: bool
    message: str
    nodes: int
    blocked: list[Blocked]
    fixes: list[Fix]
    token: str | None = None
    expected_start: str | None = None
    alternative: int | None = None  # The one that `cause`, `blocked` and `fixes` are about.
    tenant: str | None = None


class Requirements(Part):
    """A service's absolute needs, and those relative to its caller."""

    allocation: dict[str, Any]
    perf: dict[str, float]


class Resolved(Published, tag="resolved"):
    """The instance that a caller should use."""

    request: str
    service: str
    image: str | None
    allocation: str
    node: str
    address: str | None
    grants: dict[str, Grant]
    rtt_ms: float | None
    reused: bool
    requirements: Requirements
    token: str | None = None
    tenant: str | None = None  # The resolve's, and not the service's.


class Assigned(Published, tag="assigned"):
    """One page of all that a node should be running."""

    node: str
    known: bool
    allocations: list[Placed]
    page: int
    last: bool
    uncleaned: list[Placed] = []  # Released, and awaiting a `cleaned`.
    stopping: list[str] = []  # Released allocations that await the node's `exited`.
    machine: str | None = None  # The one that has this node's id.


class Rejected(Published, tag="rejected"):
    """A record was not a valid event, and changed nothing."""

    request: str | None
    error: str
    topic: str
    partition: int
    offset: int
    node: str | None = None
    token: str | None = None
    machine: str | None = None  # That of the `node` or `heartbeat` event.
    tenant: str | None = None  # That of the record's sender, if it is known.


OutboundEvent = (
    Placed
    | Released
    | Closed
    | Pending
    | Resolved
    | Assigned
    | Rejected
    | Booked
    | Evicting
    | ItemLost
)

_encoder = msgspec.json.Encoder(decimal_format="number")
encode, encode_lines = _encoder.encode, _encoder.encode_lines
_decode = msgspec.json.Decoder(OutboundEvent).decode


def decode(value: bytes | None) -> OutboundEvent | None:
    """None for a record that this version does not understand."""
    try:
        event: OutboundEvent = _decode(value or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return event
