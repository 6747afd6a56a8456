"""Answering the API's routes from the replica."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from allot.views import state
from allot.views.history_index import IndexedMirror
from allot.web import api, history_api
from allot.web.forks import Forks
from allot.web.query import BadQuery, Query
from allot.web.replica import Replica
from scheduler.events import outbound
from scheduler.events.errors import InvalidEvent
from scheduler.model.cache import LruCache
from scheduler.model.cell import Cell
from scheduler.store.mirror import Mirror

# Their cost grows with all the work in the cell, so each is worked out in a fork.
_COSTLY_ROUTES = {"snapshot", "usage", "trend", "timeline", "history"}
_ANSWERS_KEPT = 64
_LARGEST_KEPT = 2**20  # Bytes.


class Answer(NamedTuple):
    """A body, and how fresh the copy was that it came from."""

    body: bytes
    as_of: float
    epoch: int
    seq: int


class Answers:
    """Readers who ask the same of the same commit, within one second, share the answer."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._forks = replica, Forks()
        self._kept: LruCache[Answer] = LruCache()

    async def of_route(self, route: str, query: Query) -> Answer:
        """Raises BadQuery."""
        store = await self._replica.fresh()
        mirror = store.mirror
        key = route, tuple(query.items()), id(mirror), mirror.batch, int(time.time())
        if kept := self._kept.get(key):
            return kept._replace(as_of=self._replica.as_of)
        compute = partial(self._compute, store, route, query)
        if route in _COSTLY_ROUTES or _needs_trials(mirror.cell(), route, query):
            answer = await self._in_a_fork(mirror, compute)
        else:
            answer = self._stamped(mirror, await compute())
        if len(answer.body) <= _LARGEST_KEPT:
            self._kept.put(key, answer, _ANSWERS_KEPT)
        return answer

    async def of_cell(self, compute: Callable[[Cell], bytes]) -> Answer:
        """A costly answer that is no route's. Raises BadQuery."""
        mirror = (await self._replica.fresh()).mirror

        async def of_mirror() -> bytes:
            return compute(_cell_now(mirror))

        return await self._in_a_fork(mirror, of_mirror)

    async def _in_a_fork(self, mirror: Mirror, compute: Callable[[], Awaitable[bytes]]) -> Answer:
        async def work() -> bytes:
            return await compute()

        # If it has to wait for its turn, the answer is fresher than this says.
        answer = self._stamped(mirror, b"")
        return answer._replace(body=await self._forks.run(lambda: asyncio.run(work())))

    async def _compute(self, store: IndexedMirror, route: str, query: Query) -> bytes:
        """It never suspends, since a mirror is in memory, so it sees one commit throughout."""
        cell = _cell_now(store.mirror)
        try:
            if route in api.CELL_ROUTES and not _is_of_history(cell, route, query):
                return outbound.encode(api.CELL_ROUTES[route][0](cell, query))
            return outbound.encode(await history_api.answer(store, route, query))
        except InvalidEvent as error:
            raise BadQuery(400, str(error)) from None

    def _stamped(self, mirror: Mirror, body: bytes) -> Answer:
        cell = mirror.cell()
        return Answer(body, self._replica.as_of, cell.epoch, cell.seq)


def _cell_now(mirror: Mirror) -> Cell:
    """The cell with its clock at the present, on which shares and the queue's order depend."""
    cell = mirror.cell()
    cell.now = time.time()
    return cell


def _is_of_history(cell: Cell, route: str, query: Query) -> bool:
    return route == "why" and "id" in query and state.find_waiter(cell, query["id"]) is None


def _needs_trials(cell: Cell, route: str, query: Query) -> bool:
    """Whether the answer tries out placements, which takes long and changes the cell meanwhile."""
    waiter = state.find_waiter(cell, query.get("id", "")) if route == "why" else None
    return waiter is not None and bool(waiter.unplaced or "node" in query)
