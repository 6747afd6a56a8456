"""Releasing, updating, suspending or resuming the requests that a command names or selects."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, NamedTuple

import typer

from allot.cli import bodies, bulk_report, output, selecting, updating
from allot.cli.bulk_report import Outcome, Touched
from allot.cli.common import NOTHING_SENT, Exit, fail, note
from allot.cli.connections import read_cell, token_status, with_client, with_store
from allot.cli.selector_flags import BulkFlags, pattern_hint
from allot.client.apply_result import Applied
from allot.client.client import Client
from allot.client.selection import Selection, open_waiters, state_of, tenant_of, user_of
from allot.common.settings import Settings
from allot.common.transport import CellStore
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.inbound import Update
from scheduler.model.cell import Cell
from scheduler.model.entities import Request, Waiter
from scheduler.specs.request_updates import as_upsert, changed

_MOST_NAMED = 10


class Action(NamedTuple):
    """What to do to each request. Every action but a release is sent as an `update`."""

    name: str
    set: Mapping[str, Any] = {}
    clear: Sequence[str] = ()


RELEASE = Action("release")
SUSPEND = Action("suspend", set={"suspended": True})
RESUME = Action("resume", clear=["suspended"])


def update(fields: Mapping[str, Any], clear: Sequence[str]) -> Action:
    return Action("update", fields, clear)


def run(
    settings: Settings,
    action: Action,
    ids: Sequence[str],
    bulk: BulkFlags,
    as_json: bool,
    timeout: float = 30,
) -> None:
    """Lists the requests, and acts on them unless it is a dry run or --yes is missing."""
    selection = selecting.read(bulk.selectors)
    cell = read_cell(settings)
    if ids:
        waiters = _named(settings, cell, action, ids, selection)
    else:
        waiters = _selected(settings, cell, action, selection)
    waiters = _without_unchanged(action, waiters)
    _check_bodies(action, waiters)
    outcome = Outcome(action.name, "applied", [_touched(cell, action, each) for each in waiters])
    if bulk.dry_run:
        outcome.status = "dry_run"
    elif len(waiters) > 1 and not (ids or bulk.yes):
        outcome.status = "unconfirmed"
    elif waiters:
        applied = _send(settings, action, [each.id for each in waiters], timeout)
        outcome.status = "applied" if applied.is_served else "sent"
        outcome.rejected = applied.rejected
    if as_json or waiters:
        output.say_view(outcome, as_json, bulk_report.lines)
    _warn_and_exit(outcome)


def _warn_and_exit(outcome: Outcome) -> None:
    running = [each for each in outcome.requests if each.placed]
    bodies.note_restart([change for each in running for change in each.changes])
    if outcome.status == "unconfirmed":
        cure = f"add --yes to {outcome.action} them all"
        fail(f"the selectors match {len(outcome.requests):,} requests; {cure}", Exit.USAGE)
    if outcome.status == "sent":
        note("the scheduler has stopped; the events wait in Kafka until allot serve starts")
    if outcome.rejected:
        raise typer.Exit(Exit.REJECTED)


def _applies_to(action: Action, waiter: Waiter) -> bool:
    """Whether the action can change this request or resolve.

    A service changes only through its own event. A resolve, and a request that is closing, can only
    be released.
    """
    if not isinstance(waiter, Request):
        return action is RELEASE
    return not waiter.service and (action is RELEASE or not waiter.closing)


def _selected(settings: Settings, cell: Cell, action: Action, selection: Selection) -> list[Waiter]:
    """Returns the requests that match the selectors and that the sender may change.

    A tenant's topic or token can change only that tenant's requests, so others are left out.
    """
    matching = [each for each in open_waiters(cell) if selection.has(cell, each)]
    found, source = [each for each in matching if _applies_to(action, each)], ""
    if tenant := settings.tenant_topic:
        found = [each for each in found if tenant_of(cell, each) == tenant]
        source = f" on the topic of {quote(tenant)}"
    elif (token := token_status(settings)) and token.tenant:
        lineage = cell.tree.lineage
        found = [each for each in found if token.tenant in lineage(tenant_of(cell, each) or "")]
        source = f" with a token of {quote(token.tenant)}"
    if not matching:
        note(selecting.why_none(cell, selection))
    elif left_out := sorted({each.id for each in matching} - {each.id for each in found}):
        note(f"left out, since no {action.name}{source} can change them: {_first_ids(left_out)}")
    return found


def _named(
    settings: Settings, cell: Cell, action: Action, ids: Sequence[str], selection: Selection
) -> list[Waiter]:
    """Returns the requests with these ids.

    Exits if one does not match the selectors, or is not open for an action other than a release.
    """
    found: list[Waiter] = []
    not_open = []
    for name in dict.fromkeys(ids):
        waiter = cell.waiter(name)
        if waiter is None or not _applies_to(action, waiter):
            not_open.append(name)
        elif selection.has(cell, waiter):
            found.append(waiter)
        else:
            cure = "--user selects, and --as-user names the sender"
            cure = cure if selection.user else "leave out the id or the selectors"
            fail(f"{quote(name)} does not match the selectors; {cure}", Exit.USAGE)
    if not_open and action is not RELEASE:
        problem = with_store(settings, lambda store: _why_not_open(store, not_open[0]))
        fail(problem + pattern_hint(not_open[0]), Exit.CLOSED)
    if not_open:
        hint = pattern_hint(not_open[0])
        note(f"not open, so there is nothing to free: {_first_ids(not_open)}{hint}")
    return found


async def _why_not_open(store: CellStore, id: str) -> str:
    return await updating.not_open(store, id, await bodies.stored_request(store, id))


def _without_unchanged(action: Action, waiters: list[Waiter]) -> list[Waiter]:
    """Leaves out requests that are already suspended or resumed. An update restarts the `ttl`."""
    if action is not SUSPEND and action is not RESUME:
        return waiters
    done = {each.id for each in waiters if (state_of(each) == "suspended") == (action is SUSPEND)}
    if done:
        note(f"{'already' if action is SUSPEND else 'not'} suspended: {_first_ids(sorted(done))}")
    return [each for each in waiters if each.id not in done]


def _check_bodies(action: Action, waiters: Sequence[Waiter]) -> None:
    """Exits if the update would make any body invalid, so that a mistake changes no request."""
    for each in waiters:
        if action.name == "update" and isinstance(each, Request):
            try:
                as_upsert(each.body, each.meta, Update(each.id, dict(action.set), [*action.clear]))
            except InvalidEvent as error:
                fail(f"rejected {quote(each.id)}, so nothing was sent: {error}", Exit.REJECTED)


def _touched(cell: Cell, action: Action, waiter: Waiter) -> Touched:
    placed, changes = 0, []
    if isinstance(waiter, Request):
        placed = len(waiter.allocations)
        if action is not RELEASE:
            before = bodies.decoded(waiter.body.written, waiter.meta)
            changes = bodies.changes(before, changed(before, action.set, action.clear))
    tenant, user = tenant_of(cell, waiter) or None, user_of(waiter) or None
    return Touched(waiter.id, state_of(waiter), placed, tenant, user, changes)


def _send(settings: Settings, action: Action, ids: list[str], timeout: float) -> Applied:
    # Without a scheduler, Redis may lack events that would change the selection.
    if not with_store(settings, lambda store: store.has_leader()):
        fail(NOTHING_SENT)

    def send(client: Client) -> Awaitable[Applied]:
        if action is RELEASE:
            return client.release_many(ids, timeout=timeout)
        return client.update_many(ids, set=action.set, clear=action.clear, timeout=timeout)

    return with_client(settings, send)


def _first_ids(ids: Sequence[str]) -> str:
    return output.listing(ids, _MOST_NAMED)
