"""Reading the cell for HTTP, rate-limited so that it never slows placement much."""

import asyncio
import time
from collections.abc import Callable, Hashable
from typing import TypeVar

from allot.common.settings import Settings
from allot.server.status import SchedulerStatus
from allot.views.reading import restore_now
from allot.web.throttle import SHARE, Throttle
from scheduler.model.cache import LruCache
from scheduler.model.cell import Cell

T = TypeVar("T")
FRESH_FOR = 1.0
_ANSWERS_KEPT = 64


class CellReader:
    """Computes answers from the leader's own cell, or on a standby from a copy out of Redis."""

    def __init__(self, settings: Settings, status: SchedulerStatus) -> None:
        self._store, self._status = settings.store(), status
        self._copy: tuple[float, Cell] | None = None
        self._answers: LruCache[tuple[float, Hashable, bytes]] = LruCache()
        self._lock = asyncio.Lock()
        self._throttle = Throttle()

    async def answer(self, key: Hashable, compute: Callable[[Cell], bytes]) -> bytes:
        """Returns `compute`'s result, cached while nothing changes, and longer if costly."""
        async with self._lock:
            kept = self._answers.get(key)
            if kept and time.monotonic() < kept[0] and kept[1] in (None, self._version()):
                return kept[2]
            cell = await self._take_turn()
            began = time.monotonic()
            body = compute(cell)
            pause = self._throttle.charge(began)
            is_costly = pause > FRESH_FOR / 4
            entry = (began + max(pause, FRESH_FOR), None if is_costly else self._version(), body)
            self._answers.put(key, entry, _ANSWERS_KEPT)
            return body

    async def read(self, compute: Callable[[Cell], T]) -> T:
        """Returns `compute`'s result, within the same share of time. It is not cached."""
        async with self._lock:
            cell = await self._take_turn()
            began = time.monotonic()
            found = compute(cell)
            self._throttle.charge(began)
            return found

    async def close(self) -> None:
        await self._store.close()

    def _version(self) -> Hashable:
        engine = self._status.engine
        return engine.version if engine else 0

    async def _take_turn(self) -> Cell:
        await self._throttle.wait()
        return await self._cell()

    async def _cell(self) -> Cell:
        if self._status.engine is None and (not self._copy or time.monotonic() > self._copy[0]):
            began = time.monotonic()
            cell = restore_now(await self._store.snapshot(outbox=False))[0]
            self._copy = (began + max((time.monotonic() - began) / SHARE, FRESH_FOR), cell)
        if (engine := self._status.engine) is not None:
            self._copy = None
            return engine.cell
        return self._copy[1] if self._copy else await self._cell()
