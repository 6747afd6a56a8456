"""Waiting until a request has closed, or finding that it already has."""

import asyncio
from contextlib import suppress

import msgspec

from allot.client.apply_result import last_committed
from allot.client.event_router import EventQueue, EventRouter, receive
from allot.common.errors import NoAnswer, NotFound
from allot.common.transport import CellStore
from scheduler.events.durations import timestamp
from scheduler.events.errors import quote
from scheduler.events.outbound import Closed, Pending
from scheduler.store.errors import StoreAway

_LOOK_EVERY = 5.0  # In case the topic has lost the event.


async def await_close(
    store: CellStore, router: EventRouter, id: str, timeout: float | None, unseen: bool = False
) -> Closed:
    """Waits for an open id's `closed`, or returns at once that of an id that has closed.

    Raises NotFound for an unknown id, unless `unseen` is set, and NoAnswer after `timeout`.
    """
    # An event is committed before it is published. So if the id is still open once this listens,
    # its `closed` is still to come. A `closed` up to `before` is about an earlier run of the id.
    before = await last_committed(store)
    if closed := await _recorded_close(store, id, unseen):
        return closed
    try:
        async with asyncio.timeout(timeout), router.listening(("request", id)) as queue:
            while True:
                with suppress(StoreAway):
                    if closed := await _recorded_close(store, id, unseen=True):
                        return closed
                    if closed := await _await_if_gone(store, queue, id, before, unseen):
                        return closed
                if closed := await _next_close(queue, before):
                    return closed
    except TimeoutError:
        if closed := await _recorded_close(store, id, unseen=True):
            return closed
        raise NoAnswer(f"after {timeout:g} s, {quote(id)} {await _state(store, id)}") from None


async def _await_if_gone(
    store: CellStore, queue: EventQueue, id: str, before: tuple[int, int], unseen: bool
) -> Closed | None:
    """Handles an id that has closed and left no history: waits briefly for its `closed`.

    Returns None if the id is still open, and raises NotFound if the event does not come.
    """
    if unseen or await is_open(store, id):
        return None
    return await _next_close(queue, before) or await _recorded_close(store, id, unseen=False)


async def _next_close(queue: EventQueue, before: tuple[int, int]) -> Closed | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_LOOK_EVERY):
            while True:
                event = await receive(queue)
                if isinstance(event, Closed) and (event.epoch, event.seq) > before:
                    return event
    return None


async def _recorded_close(store: CellStore, id: str, unseen: bool) -> Closed | None:
    """Returns the id's last `closed` from history, or None while the id is open.

    An unknown id raises NotFound, or with `unseen` gives None.
    """
    if await is_open(store, id):
        return None
    from allot.views.archive import last_close, not_found

    if past := await last_close(store, id):
        time = timestamp(past.closed_at) if past.closed_at else ""
        return Closed(id, past.reason, None, past.finished, past.failed, time=time)
    if unseen:
        return None
    raise NotFound(await not_found(store, id))


async def _state(store: CellStore, id: str) -> str:
    if waiting := await store.field("waiting", id):
        return f"still waits: {msgspec.json.decode(waiting, type=Pending).message}"
    return "is still open" if await is_open(store, id) else "has not been seen"


async def is_open(store: CellStore, id: str) -> bool:
    return bool(await store.field("requests", id) or await store.field("resolves", id))
