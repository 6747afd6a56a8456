"""The API's answers that need a cell's records of history, or its stored keys."""

import re

from allot.client.window import read_past, window
from allot.views.archive import not_found
from allot.views.ending import ending, left_of
from allot.views.history import Search, history
from allot.views.reading import Copy
from allot.views.recent import recent
from allot.views.snapshot import snapshot
from allot.views.trend import Trend
from allot.views.usage import days_of, keys_of, usage
from allot.web.query import BadQuery, Query, limit, number, required
from scheduler.store.mirror import Mirror

_ZONE = re.compile(r"(?<=[0-9]) (?=[0-9]{2}:[0-9]{2}$)")  # A URL's "+" arrives as a space.
_MOST_RECORDS = 10_000
_LONGEST_SPAN = 30 * 86_400


async def answer(mirror: Mirror, route: str, query: Query) -> object:
    cell = mirror.cell()
    since, until, at = (_time(query, name) for name in ("since", "until", "at"))
    if route in ("closed", "ended"):
        wanted = {name: query[name] for name in ("request", "tenant", "node") if name in query}
        before = number(query, "after", 10**10, 0, 10**10)
        return await recent(mirror, route == "closed", wanted, before, limit(query))
    if route == "history":
        first, last = window(since, until, at, cell.now)
        id, tenant, node, item = map(query.get, ("id", "tenant", "node", "item"))
        most = number(query, "limit", 100, 1, _MOST_RECORDS)
        return await history(mirror, cell, Search(id, tenant, node, item, first, last, most))
    if route == "usage":
        days = days_of(
            read_past(since, "since", cell.now), read_past(until, "until", cell.now), cell.now
        )
        return usage(Copy(cell, mirror.snapshot(keys_of(days))), days, query.get("tenant"))
    if route == "trend":
        span = number(query, "span", 3600, 60, _LONGEST_SPAN)
        return await Trend(cell, required(query, "tenant"), span, cell.now).view(mirror)
    if route == "snapshot":
        return snapshot(Copy(cell, mirror.snapshot()))
    if view := await ending(mirror, query["id"], left_of(cell, query["id"])):
        return view
    raise BadQuery(404, await not_found(mirror, query["id"]))


def _time(query: Query, name: str) -> str | None:
    return _ZONE.sub("+", query[name]) if name in query else None
