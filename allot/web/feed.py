"""The one reader of published events that all streams share, and the latest events in memory."""

import asyncio
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import NamedTuple

import structlog

from allot.common.settings import Settings
from allot.web.published import Entry, Segment, TopicReader, open_topic
from allot.web.query import BadQuery
from allot.web.replica import Replica
from consumers.broker import BrokerAway
from consumers.subscriber import Number

log = structlog.get_logger()

KEPT_BYTES = 32 * 2**20
_OVERHEAD = 400  # Bytes for an entry's objects, roughly.
_FIRST_RECORDS = 10_000  # Read at the start, so that streams resume from memory after a restart.
_LONGEST_START = 10.0
_RETRY_AFTER = 0.5
_START: Number = (1, 0)  # Before a cell's first event.

Key = tuple[str, str | None]  # ("request", id) or ("node", id)


class Selection(NamedTuple):
    """The events that have any of these keys, or all events if there are none."""

    keys: frozenset[Key] = frozenset()

    def of(self, entries: list[Entry]) -> list[Entry]:
        if not (keys := self.keys):
            return entries
        return [e for e in entries if ("request", e.request) in keys or ("node", e.node) in keys]


class Listener:
    """The selected events that one reader has yet to take. They are shared with the feed."""

    def __init__(self, after: Number, on_cut: Callable[[], None]) -> None:
        self.after, self.is_cut = after, False
        self.batches: deque[list[Entry]] = deque()
        self._on_cut, self._has_news = on_cut, asyncio.Event()

    def add(self, entries: list[Entry]) -> None:
        if entries and entries[0].number <= self.after:
            entries = [each for each in entries if each.number > self.after]
        if entries and not self.is_cut:
            self.batches.append(entries)
            self._has_news.set()

    def cut(self) -> None:
        """Ends the listener, because it would miss events."""
        self.is_cut = True
        self.batches.clear()
        self._has_news.set()
        self._on_cut()

    async def take(self, seconds: float) -> list[Entry]:
        """Returns the next events. The list is empty after `seconds`, or once it is cut."""
        if not (self.batches or self.is_cut):
            self._has_news.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._has_news.wait()
        return self.batches.popleft() if self.batches else []


class Feed:
    """Reads published events for all listeners. It starts when it is first needed."""

    def __init__(self, settings: Settings, replica: Replica) -> None:
        self.settings, self._replica = settings, replica
        self.floor = self.last = _START  # Memory has each event after `floor`, to `last`.
        self._entries: list[Entry] = []
        self._bytes = 0
        self._listeners: set[Listener] = set()
        self._unfiltered: set[Listener] = set()
        self._by_key: dict[Key, set[Listener]] = {}
        self._is_wanted, self._is_reading = asyncio.Event(), asyncio.Event()
        self._problem = "it is still starting"

    async def until_reading(self) -> None:
        """Waits until the feed reads the topic. Raises BadQuery if that takes too long."""
        self._is_wanted.set()
        try:
            async with asyncio.timeout(_LONGEST_START):
                while not self._is_reading.is_set():
                    await self._is_reading.wait()
        except TimeoutError:
            problem = f"this server cannot read the events, as {self._problem}"
            raise BadQuery(503, f"{problem}; try again") from None

    @contextmanager
    def listening(
        self, selection: Selection, after: Number, on_cut: Callable[[], None] = lambda: None
    ) -> Iterator[Listener]:
        """Yields a listener for the events after a number. It is cut if some are not in memory."""
        listener = Listener(after, on_cut)
        if after < self.floor or not self._is_reading.is_set():
            listener.cut()
        start = bisect_right(self._entries, after, key=attrgetter("number"))
        listener.add(selection.of(self._entries[start:]))
        groups = [self._by_key.setdefault(key, set()) for key in selection.keys] or [
            self._unfiltered
        ]
        for group in (self._listeners, *groups):
            group.add(listener)
        try:
            yield listener
        finally:
            for group in (self._listeners, *groups):
                group.remove(listener)
            for key in selection.keys:
                if not self._by_key[key]:
                    del self._by_key[key]

    async def read_forever(self) -> None:
        await self._is_wanted.wait()
        while True:
            try:
                async with open_topic(self.settings) as reader:
                    await self._start(reader)
                    while True:
                        for segment in await reader.read():
                            self._add(segment)
            except (BrokerAway, BadQuery) as error:
                if self._problem != str(error):
                    log.warning("cannot read events for streams; trying again", problem=str(error))
                self._problem = str(error)
            self._is_reading.clear()
            self._forget(_START)
            await asyncio.sleep(_RETRY_AFTER)

    async def _start(self, reader: TopicReader) -> None:
        subscriber = reader.subscriber
        subscriber.start_at(subscriber.end - _FIRST_RECORDS)
        if subscriber.first == subscriber.end > 0:  # Retention has deleted them all.
            await self._replica.fresh()
            self._forget(self._replica.last_event)
        while not reader.is_at_end:
            for segment in await reader.read():
                self._add(segment if self._entries else segment._replace(is_after_gap=True))
        subscriber.last = max(subscriber.last, self.last)
        self._problem = "it is still starting"
        self._is_reading.set()

    def _add(self, segment: Segment) -> None:
        entries = segment.entries
        if segment.is_after_gap:
            epoch, seq = entries[0].number
            self._forget((epoch, seq - 1))
        self._entries += entries
        self._bytes += _size(entries)
        self.last = entries[-1].number
        for listener in self._unfiltered:
            listener.add(entries)
        for listener, own in self._by_listener(entries).items():
            listener.add(own)
        if self._bytes > KEPT_BYTES:
            self._drop_oldest()

    def _by_listener(self, entries: list[Entry]) -> dict[Listener, list[Entry]]:
        found: dict[Listener, list[Entry]] = {}
        for each in entries if self._by_key else ():
            for key in (("request", each.request), ("node", each.node)):
                for listener in self._by_key.get(key, ()):
                    own = found.setdefault(listener, [])
                    if not own or own[-1] is not each:
                        own.append(each)
        return found

    def _drop_oldest(self) -> None:
        """Drops a quarter of the events, and the listeners that have yet to take one of them."""
        count = len(self._entries) // 4 + 1
        self._bytes -= _size(self._entries[:count])
        self.floor = self._entries[count - 1].number
        del self._entries[:count]
        for listener in self._listeners:
            if listener.batches and listener.batches[0][0].number <= self.floor:
                listener.cut()

    def _forget(self, last: Number) -> None:
        self._entries, self._bytes = [], 0
        self.floor = self.last = last
        for listener in self._listeners:
            listener.cut()


def _size(entries: Iterable[Entry]) -> int:
    return sum([len(each.data) + _OVERHEAD for each in entries])
