"""Marks, which show whether a partition is still the log that was read, and where to go on if not.

A mark is "<offset>:<timestamp>" of the last record that was read, with an offset of -1 if that
record is gone. If an earlier record had a later timestamp, ":<that timestamp>" follows.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from scheduler.specs.commands import Origin
from scheduler.specs.scopes import Headers
from scheduler.store.commits import Position

CUT_SHORT = "a topic has lost its last records; those that were read keep their effect"


class InputRecord(Origin, Protocol):
    @property
    def timestamp(self) -> int: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


def record_id(record: InputRecord) -> str:
    return f"{record.offset}:{record.timestamp}"


def mark_after(records: Sequence[InputRecord], before: str | None) -> str:
    last = records[-1]
    latest = max(latest_timestamp(before), *[each.timestamp for each in records])
    return record_id(last) if last.timestamp == latest else f"{record_id(last)}:{latest}"


def without_record(mark: str | None) -> str:
    return f"-1:{latest_timestamp(mark)}" if mark else ""


def read_until(mark: str | None, now: float) -> str:
    """The mark of a partition whose records count as read if they are no later than now."""
    record = ":".join(mark.split(":")[:2]) if mark else "-1:0"
    return f"{record}:{max(latest_timestamp(mark), int(now * 1000))}"


def marked_offset(mark: str | None) -> int:
    """The offset of the record that was read last, or -1 if there is none."""
    return int(mark.partition(":")[0]) if mark else -1


def is_marked(record: InputRecord, mark: str | None) -> bool:
    return f"{mark}:".startswith(f"{record_id(record)}:")


def latest_timestamp(mark: str | None) -> int:
    """The latest timestamp of any record that was read, or -1 if none was read."""
    return int(mark.rpartition(":")[2]) if mark else -1


async def first_unread(consumer: Any, partition: Any, stored: Position, end: int) -> int:
    """Where to go on in a partition that was cut short or recreated, and that ends at `end`.

    What is left of the records that were read comes first in it, and none of those is later than
    the mark says. So reading goes on at the first later record. Raises KafkaError.
    """
    later = {partition: latest_timestamp(stored.mark) + 1}
    found = (await consumer.offsets_for_times(later))[partition]
    return min(stored.offset, end if found is None else found.offset)
