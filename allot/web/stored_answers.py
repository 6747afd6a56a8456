"""The API's answers that come from Redis, even on the leader: history, use and snapshots.

A leader's memory runs ahead of its commits, and a failover may give those numbers to other events.
"""

import asyncio
import re
import time
from collections.abc import Hashable
from typing import Any

from allot.client.queries import Reader
from allot.common.errors import Unavailable
from allot.common.settings import Settings
from allot.views.archive import not_found
from allot.views.ending import ending, left_of
from allot.views.recent import recent
from allot.views.trend import Trend
from allot.views.types.allocations import StillStopping
from allot.web.cell_reader import FRESH_FOR, CellReader
from allot.web.query import BadQuery, Query, limit, number, required
from allot.web.throttle import Throttle
from scheduler.events import outbound
from scheduler.events.errors import InvalidEvent
from scheduler.model.cache import LruCache

_ZONE = re.compile(r"(?<=[0-9]) (?=[0-9]{2}:[0-9]{2}$)")  # A URL's "+" arrives as a space.
_MOST_RECORDS = 10_000
_LONGEST_SPAN = 30 * 86_400
_ANSWERS_KEPT = 16
_NONE_LEFT = StillStopping(stopping=[], stopping_total=0)


class StoredAnswers(Reader):
    """Answers the routes that read Redis, one at a time, and caches those that were costly."""

    def __init__(self, settings: Settings, reader: CellReader) -> None:
        super().__init__(settings)
        self._reader = reader
        self._answers: LruCache[tuple[float, bytes]] = LruCache()
        self._lock = asyncio.Lock()
        self._throttle = Throttle()

    async def answer(self, key: Hashable, route: str, query: Query) -> bytes:
        async with self._lock:
            if (kept := self._answers.get(key)) and time.monotonic() < kept[0]:
                return kept[1]
            await self._throttle.wait()
            # The cell's reader has a budget of its own, so its time is not counted here.
            trend = await self._start_trend(query) if route == "trend" else None
            left = await self._left_of(query["id"]) if route == "why" else _NONE_LEFT
            began = time.monotonic()
            try:
                work = trend.view(self._store) if trend else self._compute(route, query, left)
                body = outbound.encode(await work)
            except (InvalidEvent, Unavailable) as error:
                raise BadQuery(503 if isinstance(error, Unavailable) else 400, str(error)) from None
            finally:
                pause = self._throttle.charge(began)
            if pause > FRESH_FOR:
                self._answers.put(key, (began + pause, body), _ANSWERS_KEPT)
            return body

    async def _start_trend(self, query: Query) -> Trend:
        tenant, span = required(query, "tenant"), number(query, "span", 3600, 60, _LONGEST_SPAN)
        return await self._reader.read(lambda cell: Trend(cell, tenant, span, time.time()))

    async def _left_of(self, name: str) -> StillStopping:
        return await self._reader.read(lambda cell: left_of(cell, name))

    async def _compute(self, route: str, query: Query, left: StillStopping) -> object:
        if route in ("closed", "ended"):
            wanted = {name: query[name] for name in ("request", "tenant", "node") if name in query}
            before = number(query, "after", 10**10, 0, 10**10)
            return await recent(self._store, route == "closed", wanted, before, limit(query))
        given: dict[str, Any] = dict(query)
        for name in given.keys() & {"since", "until", "at"}:
            given[name] = _ZONE.sub("+", given[name])
        if route == "history":
            given["limit"] = number(query, "limit", 100, 1, _MOST_RECORDS)
            return await self.history(**given)
        if route == "usage":
            return await self.usage(**given)
        if route == "snapshot":
            return await self.snapshot()
        if view := await ending(self._store, query["id"], left):
            return view
        raise BadQuery(404, await not_found(self._store, query["id"]))
