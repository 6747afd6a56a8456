"""Relaying the outbox to Kafka in order, and trimming it only after the acknowledgement."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from producers.lane import Record
from scheduler.events import outbound
from scheduler.events.outbound import OutboundEvent, Placed

_MOST_BYTES = 16 * 2**20
_MOST_BATCHES = 1000
_TRIM_EVERY = 0.5  # A trim costs Redis a write to disk, and only saves repeats after a crash.
_TYPE_HEADERS = {
    cls: ("type", cls.__struct_config__.tag.encode()) for cls in OutboundEvent.__args__
}
_PLACED = _TYPE_HEADERS[Placed]


class Parcel(NamedTuple):
    """The events of one commit."""

    batch: int
    records: list[Record]
    lines: bytes  # As the outbox stores them.
    read_at: float | None = None

    @staticmethod
    def of_events(batch: int, events: Sequence[Any], read_at: float | None) -> "Parcel":
        lines = outbound.encode_lines(events)[:-1]
        records: list[Record] = [
            (event.request.encode(), value, [_PLACED, ("node", event.node.encode())])
            if type(event) is Placed
            else _record(event, _TYPE_HEADERS[type(event)], value)
            for event, value in zip(events, lines.split(b"\n") if lines else (), strict=True)
        ]
        return Parcel(batch, records, lines, read_at)

    @staticmethod
    def of_lines(batch: int, lines: bytes) -> "Parcel":
        """Raises ValueError for lines that are not events."""
        values = lines.split(b"\n")
        labels = [msgspec.json.decode(value, type=_Label) for value in values]
        records = [
            _record(label, ("type", label.type.encode()), value)
            for label, value in zip(labels, values, strict=True)
        ]
        return Parcel(batch, records, lines)


class _Label(msgspec.Struct):
    type: str
    request: str | None = None
    node: str | None = None


def _record(event: Any, kind: tuple[str, bytes], value: bytes) -> Record:
    request, node = getattr(event, "request", None), getattr(event, "node", None)
    headers = [kind] if node is None else [kind, ("node", node.encode())]
    return None if request is None else request.encode(), value, headers


class Relay:
    """`publish` and `trim` return only once they have succeeded."""

    def __init__(
        self,
        publish: Callable[[list[Parcel]], Awaitable[int]],
        trim: Callable[[int, int], Awaitable[None]],
    ) -> None:
        self.events = 0  # Committed, and not yet acknowledged.
        self._publish, self._trim = publish, trim
        self._parcels: deque[Parcel] = deque()
        self._bytes = 0
        self._acknowledged: tuple[int, int] | None = None  # The last batch, and the next offset.
        self._to_send, self._to_trim, self._sent = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def add(self, parcel: Parcel) -> None:
        self._parcels.append(parcel)
        self._bytes += len(parcel.lines)
        self.events += len(parcel.records)
        self._to_send.set()

    async def await_room(self) -> None:
        while self._bytes >= _MOST_BYTES or len(self._parcels) >= _MOST_BATCHES:
            self._sent.clear()
            await self._sent.wait()

    async def flush(self) -> None:
        while self._parcels:
            self._sent.clear()
            await self._sent.wait()
        await self._trim_now()

    async def send_forever(self) -> None:
        while await self._to_send.wait():
            self._to_send.clear()
            parcels = list(self._parcels)
            self._acknowledged = (parcels[-1].batch, await self._publish(parcels))
            for parcel in parcels:
                self._parcels.popleft()
                self._bytes -= len(parcel.lines)
                self.events -= len(parcel.records)
            self._sent.set()
            self._to_trim.set()

    async def trim_forever(self) -> None:
        while await self._to_trim.wait():
            await asyncio.sleep(_TRIM_EVERY)
            self._to_trim.clear()
            await self._trim_now()

    async def _trim_now(self) -> None:
        if self._acknowledged is not None:
            await self._trim(*self._acknowledged)
