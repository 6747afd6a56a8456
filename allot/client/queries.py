"""The client's calls that read a cell. They need Redis, and import the scheduler on first use."""

import asyncio
import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import msgspec

from allot.client.event_router import EventRouter
from allot.client.fields import Timeout, in_seconds
from allot.client.outcome import await_close
from allot.client.reachable import reachable
from allot.client.window import Past, read_past, window
from allot.common.errors import NotFound
from allot.common.settings import Settings
from allot.views.records import History, Snapshot, Usage
from scheduler.events import outbound
from scheduler.events.errors import quote

if TYPE_CHECKING:
    from allot.views.reading import Copy
    from scheduler.store.store import Store

View = dict[str, Any]


class Queries:
    """The base of `Client`. A dictionary is what the command of that name prints with --json."""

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

    async def why(self, id: str, *, node: str | None = None) -> View:
        """Why a request waits, why it went where it did, or how it ended. Raises NotFound.

        The id may also be that of an allocation that runs or is stopping.
        """
        from allot.views.archive import not_found
        from allot.views.ending import ending, left_of
        from allot.views.state import find_waiter
        from allot.views.why import why

        cell = (await self._read()).cell
        if node is not None and node not in cell.nodes:
            raise NotFound(f"there is no node {quote(node)}")
        if waiter := find_waiter(cell, str(id)):
            on = cell.nodes.get(node or "")
            return _plain(await asyncio.to_thread(why, cell, waiter, cell.now, on))
        with reachable():
            if view := await ending(self._store, str(id), left_of(cell, str(id))):
                return _plain(view)
            raise NotFound(await not_found(self._store, str(id)))

    async def history(
        self,
        id: str | None = None,
        *,
        tenant: str | None = None,
        node: str | None = None,
        item: str | int | None = None,
        since: Past | None = None,
        until: Past | None = None,
        at: Past | None = None,
        limit: int = 100,
    ) -> History:
        """The closed requests and the allocations, running or ended, that overlap a window.

        `at` stands for both `since` and `until`.
        """
        from allot.views.history import Search, history

        first, last = window(since, until, at, time.time())
        id, item = (None if each is None else str(each) for each in (id, item))
        search = Search(id, tenant, node, item, first, last, limit)
        cell = (await self._read()).cell
        with reachable():
            return await history(self._store, cell, search)

    async def usage(
        self, *, since: Past | None = None, until: Past | None = None, tenant: str | None = None
    ) -> Usage:
        """Resource-hours by tenant over whole days in UTC: by default, the last 30 and today."""
        from allot.views.usage import days_of, keys_of, usage

        now = time.time()
        days = days_of(read_past(since, "since", now), read_past(until, "until", now), now)
        return usage(await self._read(keys_of(days)), days, tenant)

    async def snapshot(self) -> Snapshot:
        """The live allocations, bookings and waiting requests, as of one `epoch` and `seq`."""
        from allot.views.snapshot import snapshot

        return snapshot(await self._read())

    async def nodes(self) -> list[View]:
        return await self._list("nodes")

    async def node(self, id: str) -> View:
        """One node, with its items and who holds what. Raises NotFound."""
        from allot.views.state import node_in_full

        cell = (await self._read()).cell
        if id not in cell.nodes:
            raise NotFound(f"there is no node {quote(id)}")
        return _plain(node_in_full(cell, cell.nodes[id]))

    async def requests(self, *, tenant: str | None = None) -> list[View]:
        """The open requests and resolves, by arrival."""
        return await self._list("requests", tenant)

    async def queue(self, *, tenant: str | None = None) -> list[View]:
        """Those that wait, in the queue's order."""
        return await self._list("queue", tenant)

    async def allocations(self) -> list[View]:
        return await self._list("allocations")

    async def stopping(self) -> list[View]:
        """The released allocations whose holder has yet to confirm, the oldest first."""
        return await self._list("stopping_allocations")

    async def bookings(self) -> list[View]:
        return await self._list("bookings")

    async def quotas(self) -> list[View]:
        return await self._list("quotas")

    async def pools(self) -> list[View]:
        return await self._list("pools")

    async def services(self) -> list[View]:
        return await self._list("services")

    async def links(
        self, *, node: str | None = None, site: str | None = None, reserved: bool = False
    ) -> list[View]:
        """The measurements, the bounds within sites, and what is reserved on unmeasured paths."""
        return await self._list("links", node, site, reserved)

    @cached_property
    def _store(self) -> "Store":
        return self._settings.store()

    async def _read(self, also: Sequence[str] = ()) -> "Copy":
        from allot.views.reading import read_cell

        with reachable():
            return await read_cell(self._store, also)

    async def _list(self, name: str, *arguments: object) -> list[View]:
        from allot.views import listings

        views = getattr(listings, name)((await self._read()).cell, *arguments)
        return [*map(_plain, views)]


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


def _plain(view: View) -> View:
    return dict(msgspec.json.decode(outbound.encode(view)))
