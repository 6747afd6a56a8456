"""Rejects a record in the wrong partition, where another for the same id could overtake it.

Kafka orders one partition only. So all the events whose order matters must be in the partition that
murmur2 gives for their id, whatever key they were sent with.
"""

from msgspec.structs import asdict

from consumers.marks import InputRecord
from consumers.partitioning import partition_for
from producers.encoding import key_of
from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.reading import read_event
from scheduler.model.cell import Cell

# These do no harm if they come early or late.
_IN_ANY_ORDER = (
    inbound.Heartbeat,
    inbound.Sync,
    inbound.Started,
    inbound.Exited,
    inbound.Cleaned,
    inbound.Links,
    inbound.Renew,
)


def partition_error(cell: Cell, record: InputRecord, stream: str, partitions: int) -> str | None:
    """The error for a record that is in the wrong partition, or None if it may be applied."""
    try:
        event = read_event(record.value, stream)
    except InvalidEvent:
        return None  # The decoder rejects it, with a better error.
    if isinstance(event, _IN_ANY_ORDER) or (key := key_of(asdict(event))) is None:
        return None
    if record.partition == (right := partition_for(key, partitions)):
        return None
    if isinstance(event, inbound.Release) and cell.waiter(event.id):
        return None  # To reject it would leave the grants held.
    name = quote(key.decode())
    return (
        f"this record is in partition {record.partition} of {partitions}, and the events of {name} "
        f"belong in partition {right}, so they could overtake each other; send it again with the "
        f"key {name}, hashed by murmur2 (partitioner=murmur2_random in librdkafka and kcat)"
    )
