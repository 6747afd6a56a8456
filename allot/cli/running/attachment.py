"""`allot run --attach`: waiting for a request that is already open, and taking its grant over.

Nothing about the request changes until it is placed, so a booking outlives a waiter that dies.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

from allot.cli.running import locality
from allot.client.channel import Channel
from allot.client.event_router import EventQueue, receive
from allot.client.keepalive import DEFAULT_TTL, RENEW_AFTER, OnEvent
from allot.client.lease import TOKEN_MARK, Lease
from allot.client.reachable import reachable
from allot.client.tokens import new_token
from allot.common.errors import NoAnswer, NotGranted, Unavailable
from allot.common.settings import Settings
from allot.common.transport import CellStore
from allot.views.reading import read_cell
from scheduler.events.durations import parse_ttl
from scheduler.events.errors import quote
from scheduler.events.outbound import OutboundEvent, Pending, Placed
from scheduler.model.announcements import as_booked
from scheduler.model.cell import Cell
from scheduler.model.entities import Request
from scheduler.store.errors import StoreAway

_CLAIM_PREFIX = "attach-"  # Starts the token with which a command claims a grant.
_REREAD_EVERY = 60.0  # In case the topic has lost an event.
_ANSWER_WITHIN = 15.0


class AttachOptions(NamedTuple):
    id: str
    ttl: str | None
    any_node: bool
    timeout: float | None


@asynccontextmanager
async def attached(
    settings: Settings, options: AttachOptions, on_event: OnEvent, tell: Callable[[str], None]
) -> AsyncIterator[Lease]:
    """Yields a lease on the request's allocation, once it has one. Raises NotGranted."""
    ttl = parse_ttl(options.ttl)
    async with AsyncExitStack() as stack:
        channel, store = Channel(settings), settings.cell_store()
        stack.push_async_callback(channel.close)
        stack.push_async_callback(store.close)
        try:
            with reachable():
                async with asyncio.timeout(options.timeout):
                    request = await _until_placed(channel, store, options, on_event, tell)
        except TimeoutError:
            raise NoAnswer(f"{quote(options.id)} did not start in {options.timeout:g} s") from None
        ttl = ttl or request.body.spec.ttl or DEFAULT_TTL
        lease = _Attachment(channel, store, options, request, ttl, on_event)
        async with lease.held(_ANSWER_WITHIN, None, interrupt=False):
            yield lease


class _Attachment(Lease):
    """A lease that sends an `update` to claim a placed request, in place of an `allocate`.

    The update is forced, so the request's owner keeps its token, and the claim's own token shows in
    `placed`. Of two claims, the one whose token shows first has the grant.
    """

    def __init__(
        self,
        channel: Channel,
        store: CellStore,
        options: AttachOptions,
        request: Request,
        ttl: float,
        on_event: OnEvent,
    ) -> None:
        claim = {
            "type": "update",
            "id": options.id,
            "token": _CLAIM_PREFIX + new_token(),
            "force": True,
        }
        super().__init__(channel, claim | {"set": {"ttl": ttl, "retries": 0}}, on_event)
        self._store, self._options = store, options
        self._ttl, self._owner_token = ttl, request.tokens[0]
        self._allocation = request.placed()[0].id

    async def _prepare(self) -> None:
        """Checks Redis again for a rival's claim. Any later claim arrives as an event."""
        cell = (await read_cell(self._store)).cell
        if [each.id for each in _attachable_request(cell, self._options).placed()] != [
            self._allocation
        ]:
            raise self._not_granted("released")

    def _concerns(self, event: OutboundEvent) -> bool:
        token = getattr(event, "token", None) or ""
        if token.startswith(_CLAIM_PREFIX) and token != self._token and not self._is_answered:
            self.abandon()  # The grant is the other command's to give back.
            raise _already_attached(self.id)
        return super()._concerns(event)

    def _take(self, event: OutboundEvent) -> None:
        super()._take(event)
        is_another = isinstance(event, Placed) and event.allocation != self._allocation
        if is_another or isinstance(event, Pending):
            self._failure = self._failure or self._not_granted("released")


async def _until_placed(
    channel: Channel,
    store: CellStore,
    options: AttachOptions,
    on_event: OnEvent,
    tell: Callable[[str], None],
) -> Request:
    async with channel.router.listening(("request", options.id)) as events:
        cell = (await read_cell(store)).cell
        if _attachable_request(cell, options).pending:  # Its `pending` came before this call.
            tell(f"{quote(options.id)} is not placed yet; allot why says what it waits for")
        while not (request := _attachable_request(cell, options)).allocations:
            for booking in cell.timelines.windows_of(request):
                on_event(as_booked(request, booking)[0])
            ttl = request.body.spec.ttl
            with suppress(Unavailable):
                if ttl:
                    await channel.send({"type": "renew", "id": options.id})
            await _next_change(
                events, min(ttl * RENEW_AFTER, _REREAD_EVERY) if ttl else _REREAD_EVERY, on_event
            )
            cell = await _read_with_retries(store)
        return request


async def _next_change(events: EventQueue, seconds: float, on_event: OnEvent) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while isinstance(event := await receive(events), Pending):
                on_event(event)


async def _read_with_retries(store: CellStore) -> Cell:
    """The wait for a booking may be long, so it rides out an outage of Redis."""
    while True:
        with suppress(StoreAway):
            return (await read_cell(store)).cell
        await asyncio.sleep(1)


def _attachable_request(cell: Cell, options: AttachOptions) -> Request:
    """Returns the request, or raises NotGranted if a command may not run on its grant."""
    name, request = quote(options.id), cell.requests.get(options.id)
    if request is None or request.closing or request.service:
        raise NotGranted(f"{name} is not an open request; allot requests lists those there are")
    spec = request.body.spec
    if spec.count != 1:
        raise NotGranted(f"{name} has {spec.count} instances; attach to a request that has one")
    if any(
        (each or "").startswith((_CLAIM_PREFIX, TOKEN_MARK))
        for each in (request.token, *request.tokens)
    ):
        raise _already_attached(options.id)
    for held in request.placed() or cell.timelines.windows_of(request):
        node, on = held.node.fingerprint, f"{name} is on {quote(held.node.id)}"
        if node.reports and spec.holder != "client":
            raise NotGranted(
                f"{on}, whose agent's driver runs it too; submit it with --holder client"
            )
        is_local_only = locality.is_local_only(grant.resource for grant in held.grants)
        if is_local_only and not (options.any_node or locality.is_here(node.labels)):
            raise NotGranted(
                f"{on}, so its gpu or cores are not this machine's; "
                "attach on that machine, or add --any-node"
            )
    if any(each.started for each in request.placed()):
        raise _already_attached(options.id)
    return request


def _already_attached(id: str) -> NotGranted:
    return NotGranted(f"{quote(id)} already has a command; wait for it, or submit another request")
