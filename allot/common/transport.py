"""What a client needs of a cell: to send events, to follow published events, and to read it.

kafka_transport.py and the Redis store provide these directly, and allot.common.gateway over HTTP.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from scheduler.events.outbound import OutboundEvent
from scheduler.store.keys import StoredFields

if TYPE_CHECKING:
    from producers.encoding import EncodedEvent
    from scheduler.store.snapshot import Snapshot

Number = tuple[int, int]  # An event's epoch and seq.


class Receipt(NamedTuple):
    """Where Kafka has stored some events."""

    key: str  # "<topic>:<partition>"
    offsets: range


class EventSender(Protocol):
    async def send(
        self, events: Sequence["EncodedEvent"], key: bytes | None = None
    ) -> list[Receipt]:
        """Returns once Kafka has the events, behind those of earlier calls. Raises Unavailable.

        With `key`, they all go to the partition of that key.
        """

    async def keeps_order(self) -> bool:
        """Whether requests with different ids are sure to be read in the order of sending."""

    async def close(self) -> None: ...


class Subscription(Protocol):
    """Gives each published event once, in order, and rides out an outage by itself."""

    @property
    def last(self) -> Number:
        """The epoch and seq of the last event that it has read or skipped."""

    @property
    def breaks(self) -> int:
        """How often events may have been missed, or a new epoch began."""

    @property
    def is_hearing(self) -> bool:
        """Whether the server has answered lately, if only to say that nothing is new."""

    @property
    def lacks_start(self) -> bool:
        """Whether retention has removed the cell's first events. It counts with `from_start`."""

    def skip_to(self, number: Number) -> None:
        """Leaves out the events up to this one."""

    async def poll(self, seconds: float = 1.0) -> list[OutboundEvent]:
        """Returns new events.

        The list is empty after `seconds` with no event, or if only `last` or `breaks` has changed.
        """


class CellStore(StoredFields, Protocol):
    """A cell's stored keys. A read sees all that was published before it. Raises StoreAway."""

    async def snapshot(self, *, outbox: bool, also: Sequence[str] = ()) -> "Snapshot": ...

    async def excerpt(self, request: str) -> "Snapshot | None":
        """The keys that bear on one request, or None if the whole cell must be read."""

    async def has_leader(self) -> bool: ...

    async def offsets(self) -> dict[str, int]: ...

    async def close(self) -> None: ...
