"""Relaying the outbox to Kafka in order, and trimming it only after the acknowledgement."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from producers.sender import BATCH_BYTES, ProducerRecord
from scheduler.events import outbound
from scheduler.events.outbound import OutboundEvent, Placed

_MOST_BYTES = 32 * 2**20
_MOST_BATCHES = 1000
_OVERHEAD = 80  # Bytes for a record's key and headers, roughly.
_TRIM_EVERY = 0.5  # A trim costs Redis a write to disk, and only saves repeats after a crash.
_TYPE_HEADERS = {
    cls: ("type", cls.__struct_config__.tag.encode()) for cls in OutboundEvent.__args__
}
_PLACED = _TYPE_HEADERS[Placed]


class OutboxBatch(NamedTuple):
    """The events of one commit."""

    number: int
    records: list[ProducerRecord]
    lines: bytes  # As the outbox stores them.
    read_at: float | None = None
    commit: bytes = b""  # The commit's record, for the commit log.

    @property
    def size(self) -> int:
        return len(self.lines) + len(self.commit)

    @staticmethod
    def of_events(number: int, events: Sequence[Any], read_at: float | None) -> "OutboxBatch":
        lines = outbound.encode_lines(events)[:-1]
        values = lines.split(b"\n") if lines else []
        records: list[ProducerRecord] = [
            (event.request.encode(), value, [_PLACED, ("node", event.node.encode())])
            if type(event) is Placed
            else _record(event, _TYPE_HEADERS[type(event)], value)
            for event, value in zip(events, values, strict=True)
        ]
        return OutboxBatch(number, records, lines, read_at)

    @staticmethod
    def of_lines(number: int, lines: bytes) -> "OutboxBatch":
        """Rebuilds a batch from the outbox. Raises ValueError for lines that are not events."""
        records: list[ProducerRecord] = []
        for line in lines.split(b"\n"):
            if not line.startswith(b"#"):  # Storage format 2 noted input offsets in such lines.
                fields = msgspec.json.decode(line, type=_RoutingFields)
                records.append(_record(fields, ("type", fields.type.encode()), line))
        return OutboxBatch(number, records, lines)


class _RoutingFields(msgspec.Struct):
    type: str
    request: str | None = None
    node: str | None = None


def _record(event: Any, kind: tuple[str, bytes], value: bytes) -> ProducerRecord:
    request, node = getattr(event, "request", None), getattr(event, "node", None)
    headers = [kind] if node is None else [kind, ("node", node.encode())]
    return None if request is None else request.encode(), value, headers


def in_parts(batches: Sequence[OutboxBatch]) -> Iterator[list[ProducerRecord]]:
    """The batches' records, in parts that about fill a Kafka batch.

    After a failure only one part is sent again, so that a slow broker still gets to the end.
    """
    part: list[ProducerRecord] = []
    room = BATCH_BYTES
    for batch in batches:
        if (size := len(batch.lines) + _OVERHEAD * len(batch.records)) <= room:
            part += batch.records
            room -= size
            continue
        for record in batch.records:
            if (size := len(record[1]) + _OVERHEAD) > room and part:
                yield part
                part, room = [], BATCH_BYTES
            part.append(record)
            room -= size
    yield part


class Relay:
    """Publishes committed batches in order, and then trims them from the outbox.

    `publish` and `trim` must return only once they have succeeded. `publish` returns the offset
    after the last event, or None if the batches have none.
    """

    def __init__(
        self,
        publish: Callable[[list[OutboxBatch]], Awaitable[int | None]],
        trim: Callable[[int, int], Awaitable[None]],
    ) -> None:
        self.events = 0  # Committed, and not yet acknowledged.
        self._publish, self._trim = publish, trim
        self._batches: deque[OutboxBatch] = deque()
        self._bytes = 0
        self._acknowledged: tuple[int, int] | None = None  # The last batch, and the next offset.
        self._to_send, self._to_trim, self._sent = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def add(self, batch: OutboxBatch) -> None:
        self._batches.append(batch)
        self._bytes += batch.size
        self.events += len(batch.records)
        self._to_send.set()

    def has_sent(self, batch: int) -> bool:
        """Whether Kafka has every added batch up to this one."""
        return not self._batches or self._batches[0].number > batch

    async def await_room(self) -> None:
        while self._bytes >= _MOST_BYTES or len(self._batches) >= _MOST_BATCHES:
            self._sent.clear()
            await self._sent.wait()

    async def await_sent(self, but: int = 0) -> None:
        """Waits until at most `but` batches are not yet acknowledged by Kafka."""
        while len(self._batches) > but:
            self._sent.clear()
            await self._sent.wait()

    async def flush(self) -> None:
        await self.await_sent()
        await self._trim_now()

    async def send_forever(self) -> None:
        while await self._to_send.wait():
            self._to_send.clear()
            batches = list(self._batches)
            if (offset := await self._publish(batches)) is not None:
                self._acknowledged = (batches[-1].number, offset)
                self._to_trim.set()
            for batch in batches:
                self._batches.popleft()
                self._bytes -= batch.size
                self.events -= len(batch.records)
            self._sent.set()

    async def trim_forever(self) -> None:
        while await self._to_trim.wait():
            await asyncio.sleep(_TRIM_EVERY)
            self._to_trim.clear()
            await self._trim_now()

    async def _trim_now(self) -> None:
        if self._acknowledged is not None:
            await self._trim(*self._acknowledged)
