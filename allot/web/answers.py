"""Answering the API's routes from the replica."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from allot.views import state
from allot.views.history_index import IndexedMirror
from allot.views.why import backlog_of
from allot.web import api, history_api
from allot.web.forks import Forks
from allot.web.hiding import encode_for
from allot.web.query import LARGEST_PAGE, BadQuery, Query, number
from allot.web.replica import Replica
from allot.web.routes import MOST_RECORDS
from scheduler.events.errors import InvalidEvent
from scheduler.model.cache import LruCache
from scheduler.model.cell import Cell
from scheduler.store.mirror import Mirror

_COSTLY_ROUTES = {"snapshot", "usage", "trend"}
_ANSWERS_CACHED = 64
_LARGEST_CACHED = 2**20  # Bytes.


class Answer(NamedTuple):
    """A body, and how fresh the copy was that it came from."""

    body: bytes
    as_of: float
    epoch: int
    seq: int


class Answers:
    """Answers queries. Equal queries about one commit, within one second, share an answer."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._forks = replica, Forks()
        self._cache: LruCache[Answer] = LruCache()

    async def of_route(self, route: str, query: Query, tenant: str | None) -> Answer:
        """Returns the answer as `tenant` may see it. None sees everything. Raises BadQuery."""
        store = await self._replica.fresh()
        mirror = store.mirror
        key = route, tenant, tuple(query.items()), id(mirror), mirror.batch, int(time.time())
        if cached := self._cache.get(key):
            return cached._replace(as_of=self._replica.as_of)
        encode = partial(encode_for, self._replica.owned_by(tenant))
        if _needs_trials(mirror.cell(), route, query):
            answer = await self._explain_in_a_fork(mirror, query, encode)
        elif _is_costly(route, query):
            answer = await self._in_a_fork(
                mirror, lambda: encode(asyncio.run(_view(store, route, query)))
            )
        else:
            answer = self._stamp(mirror)._replace(body=encode(await _view(store, route, query)))
        if len(answer.body) <= _LARGEST_CACHED:
            self._cache.put(key, answer, _ANSWERS_CACHED)
        return answer

    async def of_cell(self, compute: Callable[[Cell], bytes]) -> Answer:
        """Runs `compute` on the cell in a fork, as for metrics. Raises BadQuery."""
        mirror = (await self._replica.fresh()).mirror
        return await self._in_a_fork(mirror, lambda: compute(_cell_now(mirror)))

    async def _explain_in_a_fork(
        self, mirror: Mirror, query: Query, encode: Callable[[object], bytes]
    ) -> Answer:
        async with self._forks.turn:
            # A fork has to copy every object that it looks at, so the backlog is found here.
            cell = _cell_now(mirror)
            stamp, backlog = self._stamp(mirror), backlog_of(cell)
            body = await self._forks.run(lambda: encode(api.explanation(cell, query, backlog)))
        return stamp._replace(body=body)

    async def _in_a_fork(self, mirror: Mirror, compute: Callable[[], bytes]) -> Answer:
        async with self._forks.turn:
            return self._stamp(mirror)._replace(body=await self._forks.run(compute))

    def _stamp(self, mirror: Mirror) -> Answer:
        cell = mirror.cell()
        return Answer(b"", self._replica.as_of, cell.epoch, cell.seq)


async def _view(store: IndexedMirror, route: str, query: Query) -> object:
    """Builds a route's view. It sees a single commit, since reading a mirror never suspends."""
    cell = _cell_now(store.mirror)
    try:
        if route in api.CELL_ROUTES and not _is_of_history(cell, route, query):
            return api.CELL_ROUTES[route](cell, query)
        return await history_api.answer(store, route, query)
    except InvalidEvent as error:
        raise BadQuery(400, str(error)) from None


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


def _is_costly(route: str, query: Query) -> bool:
    """Whether the answer may take more than a page's worth of records. Items have no index."""
    if route == "history":
        most = number(query, "limit", 100, 1, MOST_RECORDS)
        return "item" in query or most > LARGEST_PAGE
    if route == "audit":  # It has no index either.
        return not query.keys() <= {"after", "limit", "since", "until"}
    return route in _COSTLY_ROUTES
