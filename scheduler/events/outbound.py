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
    labels: dict[str, dict[str, str]] | None = None  # By item, for the items that have labels.
    capacity: int | float | None = None  # The item's capacity, if this is a share by size.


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
    ends_at: str | None = None  # The allocation's time limit.
    grace: float | None = None  # How many seconds before the time limit its notice comes.
    deadline: str | None = None  # The deadline of its `evicting`, once it has had one.
    borrowed: bool = False  # Whether no guarantee covered it when it was placed.
    reserved: list[ReservedPath] | None = None
    interrupted_at: str | None = None  # When a planned drain or a booking is due to end it.
    alternative: int | None = None  # The index of the alternative that it got.
    fence: int = 0  # Higher than that of every earlier allocation in the cell.
    holder: str = "node"  # With "client", the request's sender runs the work, and no agent does.
    machine: str | None = None  # The node's machine.
    started: bool = False  # Whether its `started` has been received.
    command: tuple[str, ...] = ()  # The request's command when this was placed.
    site: str | None = None  # The node's site.
    count: int = 1  # The request's count.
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
    code: int | None = None  # `code` and `message` come from the allocation's `exited`.
    message: str | None = None
    handover: str | None = None  # Who must confirm that the work has stopped: "node" or "client".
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
    finished: int | None = None  # How many of the request's instances finished.
    failed: int | None = None  # How many failed for good.
    tenant: str | None = None  # If the id was not open, this is the sender's tenant, if known.


class Blocked(Part):
    """How many nodes fail exactly these filters."""

    filters: list[str]
    nodes: int


class Fix(Part):
    """Filters that, relaxed together, let `nodes` nodes through."""

    relax: list[str]
    nodes: int
    suggest: dict[str, Any]
    fit: int = 0  # On how many nodes the suggested values surely place an instance or the gang.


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
    alternative: int | None = None  # The alternative that `cause`, `blocked` and `fixes` describe.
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
    tenant: str | None = None  # The tenant of the resolve, and not of the service.


class Assigned(Published, tag="assigned"):
    """One page of all that a node should be running."""

    node: str
    known: bool
    allocations: list[Placed]
    page: int
    last: bool
    uncleaned: list[Placed] = []  # Released, and awaiting a `cleaned`.
    stopping: list[str] = []  # Released allocations that await the node's `exited`.
    machine: str | None = None  # The machine that has this node's id.


class Rejected(Published, tag="rejected"):
    """A record was not a valid event, and changed nothing."""

    request: str | None
    error: str
    topic: str
    partition: int
    offset: int
    node: str | None = None
    token: str | None = None
    machine: str | None = None  # The machine in the rejected `node` or `heartbeat` event.
    tenant: str | None = None  # The tenant that sent the record, if it is known.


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
    """A published event, or None for a record that this version does not understand."""
    try:
        event: OutboundEvent = _decode(value or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return event
