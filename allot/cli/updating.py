"""Sending an `update`, and saying what it changed.

The scheduler merges the update. The stored body is read only for the report, and to catch mistakes.
"""

from collections.abc import Sequence

import msgspec

from allot.cli.bodies import Body, Change, body_of, changes, stored_request
from allot.cli.common import NOTHING_SENT, Exit, fail
from allot.client.client import Client
from allot.common.settings import Settings
from allot.common.transport import CellStore
from allot.views.archive import last_close
from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, nearest, quote
from scheduler.specs.request_updates import changed, parse_update
from scheduler.specs.terms import DEFAULT_FIELDS
from scheduler.store.documents import RequestDocument


class Updated(msgspec.Struct):
    id: str
    changes: list[Change]
    body: Body  # As it was read, with this update.


def check(event: inbound.Update) -> None:
    """Exits if a flag names a field that no update can change."""
    try:
        parse_update(event)
    except InvalidEvent as error:
        fail(f"--{error}" if error.field != "id" else error, Exit.USAGE)


async def update(client: Client, settings: Settings, event: inbound.Update) -> Updated:
    store = settings.cell_store()
    try:
        return await update_with(client, store, event)
    finally:
        await store.close()


async def update_with(client: Client, store: CellStore, event: inbound.Update) -> Updated:
    """Sends the update and returns what it changed. Exits 5 if the request is not open."""
    id = event.id
    stored = await stored_request(store, id)
    if stored is None or stored.closing or stored.service:
        fail(await not_open(store, id, stored), Exit.CLOSED)
    before = body_of(stored)
    _check_entries(before, event.clear)
    after = changed(before, event.set, event.clear)
    if not await store.has_leader():
        fail(NOTHING_SENT)
    try:
        await client.update(
            id, set=event.set, clear=event.clear, token=event.token, force=event.force
        )
    except InvalidEvent:
        # A rejection is published after its commit, so the store already shows an earlier close.
        stored = await stored_request(store, id)
        if stored is None or stored.closing:
            fail(f"{quote(id)} has closed meanwhile, so nothing changed", Exit.CLOSED)
        raise
    # A field that was cleared may have got its tenant's default.
    cleared = [name for name in DEFAULT_FIELDS if name in before and name not in after]
    if cleared and (stored := await stored_request(store, id)):
        after |= {name: value for name, value in body_of(stored).items() if name in cleared}
    return Updated(id, changes(before, after), after)


def _check_entries(body: Body, clear: Sequence[str]) -> None:
    for each in clear:
        name, dot, key = each.partition(".")
        if dot and key not in (entries := body.get(name, {})):
            cure = nearest(key, entries) if entries else f"it has no {name}"
            fail(f"--clear {quote(each)}: the request has no such entry; {cure}", Exit.USAGE)


def lines(done: Updated) -> list[str]:
    shown = [f"  {each}" for each in done.changes]
    return [f"updated  {done.id}", *shown] if shown else [f"{done.id} already has these values"]


async def not_open(store: CellStore, id: str, stored: RequestDocument | None) -> str:
    """Says why this id cannot be updated, and what to do instead."""
    if stored and stored.service:
        return f"{quote(id)} stands for a service; change that with allot apply"
    if stored:
        return f"{quote(id)} is closing as {stored.closing}; submit it again once it has"
    if await store.field("resolves", id):
        return f"{quote(id)} is a resolve; change it with allot resolve --id"
    if past := await last_close(store, id):
        return f"{quote(id)} has closed as {past.reason}; submit it again"
    return f"there is no open request {quote(id)}; allot requests lists those there are"
