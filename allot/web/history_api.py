"""The API's answers that need a cell's records of history, or its stored keys."""

import re

from allot.client.window import read_past, window
from allot.views.archive import not_found
from allot.views.audit import AuditSearch, audit
from allot.views.ending import ending, left_of
from allot.views.history import history
from allot.views.history_index import IndexedMirror
from allot.views.history_search import Search
from allot.views.reading import Copy
from allot.views.recent import recent
from allot.views.snapshot import snapshot
from allot.views.trend import Trend
from allot.views.usage import Question, days_of, usage
from allot.web.query import BadQuery, Query, limit, number, required
from allot.web.routes import LONGEST_SPAN, MOST_RECORDS

_ZONE = re.compile(r"(?<=[0-9]) (?=[0-9]{2}:[0-9]{2}$)")  # A URL's "+" arrives as a space.
_PAST_THE_LAST = 10**10  # Higher than the number of any record.


async def answer(store: IndexedMirror, route: str, query: Query) -> object:
    mirror, cell = store.mirror, store.mirror.cell()
    if route in ("closed", "ended"):
        search = _search(query, query.get("request"), limit(query), cell.now)
        return await recent(store, route == "closed", search, _page_start(query))
    if route == "history":
        most = number(query, "limit", 100, 1, MOST_RECORDS)
        return await history(store, cell, _search(query, query.get("id"), most, cell.now))
    if route == "usage":
        since, until = (read_past(_time(query, end), end, cell.now) for end in ("since", "until"))
        days = days_of(since, until, cell.now)
        asked = Question.of(days, query.get("by", ()), query.get("tenant"), query.get("user"))
        return usage(Copy(cell, mirror.snapshot(asked.keys)), asked)
    if route == "audit":
        return await audit(store, _audit_search(query, cell.now), _page_start(query))
    if route == "trend":
        span = number(query, "span", 3600, 60, LONGEST_SPAN)
        return await Trend(cell, required(query, "tenant"), span, cell.now).view(store)
    if route == "snapshot":
        return snapshot(Copy(cell, mirror.snapshot()))
    if view := await ending(store, query["id"], left_of(cell, query["id"])):
        return view
    raise BadQuery(404, await not_found(store, query["id"]))


def _page_start(query: Query) -> int:
    """Records come newest first, so a page has those with a lower number than its `after`."""
    return number(query, "after", _PAST_THE_LAST, 0, _PAST_THE_LAST)


def _search(query: Query, id: str | None, most: int, now: float) -> Search:
    since, until = window(_time(query, "since"), _time(query, "until"), _time(query, "at"), now)
    return Search(
        id=id,
        name=query.get("q"),
        tenant=query.get("tenant"),
        user=query.get("user"),
        node=query.get("node"),
        item=query.get("item"),
        reason=query.get("reason"),
        since=since,
        until=until,
        limit=most,
    )


def _audit_search(query: Query, now: float) -> AuditSearch:
    since, until = window(_time(query, "since"), _time(query, "until"), None, now)
    return AuditSearch(
        name=query.get("name"),
        kind=query.get("kind"),
        user=query.get("user"),
        tenant=query.get("tenant"),
        since=since,
        until=until,
        limit=limit(query),
    )


def _time(query: Query, name: str) -> str | None:
    return _ZONE.sub("+", query[name]) if name in query else None
