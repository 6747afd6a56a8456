"""What one step changed and published."""

from msgspec import Struct, structs

from scheduler.events.outbound import OutboundEvent
from scheduler.model.entities import Allocation
from scheduler.model.links import LinkKey
from scheduler.model.stock import Stock


class Outcome(Struct):
    """Most fields name what changed; its new state, or its absence, is read from the cell."""

    events: list[OutboundEvent] = []
    granted: dict[Allocation, None] = {}
    freed: list[Allocation] = []  # Only those that an earlier step granted.
    amended: dict[Allocation, None] = {}  # Still holding the same.
    item_stocks: dict[Stock, None] = {}  # Their holders have changed.
    nodes: set[str] = set()
    admissions: set[str] = set()
    pools: set[str] = set()
    quotas: set[str] = set()
    services: set[str] = set()
    links: set[LinkKey] = set()
    requests: set[str] = set()
    resolves: set[str] = set()
    ended: set[str] = set()
    told: set[str] = set()
    hold: bool = False

    def __bool__(self) -> bool:
        return any(structs.astuple(self))
