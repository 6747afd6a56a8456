"""What a committed transaction gives the store and the publisher."""

from collections.abc import Hashable

from msgspec import Struct, structs

from scheduler.events.outbound import OutboundEvent
from scheduler.model.accounts import Account
from scheduler.model.bandwidth import LinkChange
from scheduler.model.entities import Allocation, Node, Pools
from scheduler.model.history import AuditEntry, EndedAllocation, EndedRequest, Expired
from scheduler.model.links import LinkKey
from scheduler.resources.state import ResourceState
from scheduler.specs.nodes import ItemKey


class Changes(Struct):
    """The events to publish, and what to store.

    Most fields name what changed. Its new state, or its absence, is read from the cell.
    """

    events: list[OutboundEvent] = []
    granted: dict[Allocation, None] = {}
    freed: list[Allocation] = []  # Only allocations that an earlier commit granted.
    amended: list[Allocation] = []  # Allocations that changed, but have the same grants.
    # The resources whose items have changed holders.
    item_resources: dict[ResourceState, Node | Pools] = {}
    nodes: set[str] = set()
    cordons: set[str] = set()
    items: set[ItemKey] = set()  # The items whose status has changed.
    cleanups: set[str] = set()  # By allocation.
    pools: set[str] = set()
    quotas: set[str] = set()
    usage: set[str | Account] = set()
    services: set[str] = set()
    links: set[LinkKey] = set()
    bandwidth: dict[LinkKey, LinkChange] = {}
    requests: set[str] = set()
    resolves: set[str] = set()
    closed: set[str] = set()
    pending: set[str] = set()  # Waiters whose last `pending` is new, or gone.
    reservations: set[str] = set()  # By their waiter.
    timers: set[tuple[str, Hashable]] = set()
    listings: bool = False
    workload: bool = False
    ended_allocations: list[EndedAllocation] = []  # For the history, in the order of their numbers.
    ended_requests: list[EndedRequest] = []
    audit_entries: list[AuditEntry] = []
    expired: Expired | None = None
    marks: bool = False  # Whether the history's marks have changed.

    def __bool__(self) -> bool:
        return any(structs.astuple(self))
