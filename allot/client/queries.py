"""The client's calls that read a cell. They import the scheduler on first use."""

import asyncio
import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

import msgspec

from allot.client.event_router import EventRouter
from allot.client.fields import Selectors, Timeout, in_seconds
from allot.client.outcome import await_close
from allot.client.reachable import reachable
from allot.client.window import Past, read_past, window
from allot.common.errors import NotFound
from allot.common.settings import Settings
from allot.views.types.allocations import AllocationView, StoppingAllocation
from allot.views.types.base import View
from allot.views.types.calendar import CalendarEntry
from allot.views.types.links import LinkView
from allot.views.types.nodes import NodeDetail, NodeView
from allot.views.types.records import AuditLog, History, Snapshot, Usage
from allot.views.types.requests import RequestView
from allot.views.types.resources import PoolView
from allot.views.types.services import ServiceView
from allot.views.types.tenants import TenantView
from allot.views.types.why import Why
from scheduler.events import outbound
from scheduler.events.errors import quote

if TYPE_CHECKING:
    from allot.common.transport import CellStore
    from allot.views.reading import Copy

V = TypeVar("V", bound=View)


class Queries:
    """The base of `Client`. Each view is what the command of that name prints with --json."""

    _settings: Settings
    _router: EventRouter

    async def wait(
        self, id: str, *, timeout: Timeout = None, unseen: bool = False
    ) -> outbound.Closed:
        """Returns a request's `closed`, at once if it closed earlier. NoAnswer after `timeout`.

        An unknown id raises NotFound, or with `unseen` is waited for.
        """
        with reachable():
            return await await_close(
                self._store, self._router, str(id), in_seconds(timeout), unseen
            )

    async def why(self, id: str, *, node: str | None = None) -> Why:
        """Why a request waits, why it went where it did, or how it ended. Raises NotFound.

            why = await client.why("train")
            if isinstance(why, allot.Explanation) and why.waiting:
                print(why.waiting.message, why.waiting.expected_start)

        It returns an `Explanation` of an open request, a `ClosedRequest` of one that has ended, or
        a `StoppingOnly` if all that is known is that it is stopping. The id may also be that of an
        allocation that runs or is stopping. `node` adds every filter's verdict on that node.
        """
        from allot.views.archive import not_found
        from allot.views.ending import ending, left_of
        from allot.views.reading import read_excerpt
        from allot.views.state import find_waiter
        from allot.views.why import why

        with reachable():
            excerpt = await read_excerpt(self._store, str(id)) if node is None else None
        cell = excerpt or (await self._read()).cell
        if node is not None and node not in cell.nodes:
            raise NotFound(f"there is no node {quote(node)}")
        if waiter := find_waiter(cell, str(id)):
            on = cell.nodes.get(node or "")
            return _as_in_json(await asyncio.to_thread(why, cell, waiter, cell.now, on))
        with reachable():
            if view := await ending(self._store, str(id), left_of(cell, str(id))):
                return _as_in_json(view)
            raise NotFound(await not_found(self._store, str(id)))

    async def history(
        self,
        id: str | None = None,
        *,
        name: str | None = None,
        tenant: str | None = None,
        user: str | None = None,
        node: str | None = None,
        item: str | int | None = None,
        reason: str | None = None,
        since: Past | None = None,
        until: Past | None = None,
        at: Past | None = None,
        limit: int = 100,
    ) -> History:
        """The closed requests and the allocations, running or ended, that overlap a window.

        `id` is a request's, or an instance's as in "sweep/7". `name` is any part of that, in any
        letter case. `reason` is how it ended. `at` stands for both `since` and `until`.
        """
        from allot.views.history import history
        from allot.views.history_search import Search

        first, last = window(since, until, at, time.time())
        id, item = (None if each is None else str(each) for each in (id, item))
        search = Search(
            id=id,
            name=name,
            tenant=tenant,
            user=user,
            node=node,
            item=item,
            reason=reason,
            since=first,
            until=last,
            limit=limit,
        )
        cell = (await self._read()).cell
        with reachable():
            return await history(self._store, cell, search)

    async def usage(
        self,
        *,
        since: Past | None = None,
        until: Past | None = None,
        tenant: str | None = None,
        user: str | None = None,
        by: str | Sequence[str] = "tenant",
    ) -> Usage:
        """Resource-hours over whole days in UTC: by default, the last 30 and today.

        `by` has any of "tenant", "user" and "model". `tenant` includes the tenants below it.
        """
        from allot.views.usage import Question, days_of, usage

        now = time.time()
        days = days_of(read_past(since, "since", now), read_past(until, "until", now), now)
        asked = Question.of(days, by, tenant, user)
        return usage(await self._read(asked.keys), asked)

    async def audit(
        self,
        name: str | None = None,
        *,
        kind: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        since: Past | None = None,
        until: Past | None = None,
        limit: int = 100,
    ) -> AuditLog:
        """Who changed a quota, pool, service, node or request, and when. The latest come first."""
        from allot.views.audit import AuditSearch, audit

        first, last = window(since, until, None, time.time())
        name = None if name is None else str(name)
        search = AuditSearch(
            name=name, kind=kind, user=user, tenant=tenant, since=first, until=last, limit=limit
        )
        with reachable():
            return await audit(self._store, search)

    async def snapshot(self) -> Snapshot:
        """The live allocations, bookings and waiting requests, as of one `epoch` and `seq`."""
        from allot.views.snapshot import snapshot

        return snapshot(await self._read())

    async def nodes(self) -> list[NodeView]:
        """The nodes, with the totals of their resources."""
        from allot.views import listings

        return [*map(_as_in_json, listings.nodes((await self._read()).cell))]

    async def node(self, id: str) -> NodeDetail:
        """One node, with its items and who holds what. Raises NotFound."""
        from allot.views.state import node_in_full

        cell = (await self._read()).cell
        if id not in cell.nodes:
            raise NotFound(f"there is no node {quote(id)}")
        return _as_in_json(node_in_full(cell, cell.nodes[id]))

    async def requests(self, **selectors: Unpack[Selectors]) -> list[RequestView]:
        """The open requests and resolves that meet all the selectors, by arrival.

        A `tenant` includes the tenants below it, a `pattern` is of ids, as in "sweep-*", and
        `state` may be a list. An empty selector or an unknown state raises InvalidEvent.
        """
        from allot.client.selection import Selection

        selection = Selection.of(**selectors)
        return [*map(_as_in_json, selection.requests((await self._read()).cell))]

    async def queue(self, **selectors: Unpack[Selectors]) -> list[RequestView]:
        """The requests and resolves that wait and meet the selectors, in the queue's order."""
        from allot.client.selection import Selection

        selection = Selection.of(**selectors)
        return [*map(_as_in_json, selection.queue((await self._read()).cell))]

    async def allocations(self) -> list[AllocationView]:
        """The allocations that run."""
        from allot.views import listings

        return [*map(_as_in_json, listings.allocations((await self._read()).cell))]

    async def stopping(self) -> list[StoppingAllocation]:
        """The released allocations whose holder has yet to confirm, the oldest first."""
        from allot.views import listings

        return [*map(_as_in_json, listings.stopping_allocations((await self._read()).cell))]

    async def bookings(self) -> list[CalendarEntry]:
        """The bookings, and the cordons and drains that have times, by their start."""
        from allot.views import listings

        return [*map(_as_in_json, listings.bookings((await self._read()).cell))]

    async def quotas(self) -> list[TenantView]:
        """Each tenant's quota and use."""
        from allot.views import listings

        return [*map(_as_in_json, listings.quotas((await self._read()).cell))]

    async def pools(self) -> list[PoolView]:
        """The pools, with their items and holders."""
        from allot.views import listings

        return [*map(_as_in_json, listings.pools((await self._read()).cell))]

    async def services(self) -> list[ServiceView]:
        """The services, with their instances."""
        from allot.views import listings

        return [*map(_as_in_json, listings.services((await self._read()).cell))]

    async def links(
        self, *, node: str | None = None, site: str | None = None, reserved: bool = False
    ) -> list[LinkView]:
        """The measurements, the bounds within sites, and what is reserved on unmeasured paths."""
        from allot.views import listings

        return [*map(_as_in_json, listings.links((await self._read()).cell, node, site, reserved))]

    @cached_property
    def _store(self) -> "CellStore":
        return self._settings.cell_store()

    async def _read(self, also: Sequence[str] = ()) -> "Copy":
        from allot.views.reading import read_cell

        with reachable():
            return await read_cell(self._store, also)


class Reader(Queries):
    """`Queries` on its own, with no way to send. The commands and the API use it."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._router = settings, EventRouter(settings)
        self.store = self._store

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._router.close()
        await self.store.close()


def _as_in_json(view: V) -> V:
    """Returns a view with the values that its JSON has: floats for decimals, lists for tuples."""
    return msgspec.json.decode(outbound.encode(view), type=type(view))
