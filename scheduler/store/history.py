"""The records of what has ended, and the use by day. Later versions must go on reading them."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from msgspec import DecodeError, Raw, json
from msgspec.structs import replace

from scheduler.events.durations import milliseconds
from scheduler.model.entities import Allocation
from scheduler.model.history import DAY, USAGE_DAYS, EndedAllocation, EndedRequest, Span
from scheduler.specs.claims import Grant
from scheduler.store.documents import Document, text
from scheduler.store.keys import Ledger, ledger_key

_LARGEST_BODY = 4096


class PastRequest(Document):
    request: str
    tenant: str
    reason: str
    closed_at: float
    count: int
    finished: int
    failed: int
    opened_at: float | None = None
    meta: dict[str, str] = {}
    body: Raw = Raw()  # Left out if it is large.


class PastAllocation(Document):
    allocation: str
    request: str
    index: int
    tenant: str
    node: str
    grants: dict[str, Any]
    reason: str
    ended_at: float
    placed_at: float | None = None  # Or when it got these grants. Format 1 has no such time.
    started_at: float | None = None
    pools: dict[str, Any] = {}
    by: str | None = None
    code: int | None = None
    message: str | None = None


def of_request(ended: EndedRequest) -> PastRequest:
    request, body = ended.request, ended.request.body
    about = request.id, request.requirements.tenant, ended.reason, ended.at, body.spec.count
    found = PastRequest(*about, *ended.results, request.opened_at, request.meta)
    if len(body.written) <= _LARGEST_BODY:
        found.body = body.written
    return found


def of_allocation(ended: EndedAllocation) -> PastAllocation:
    each, request = ended.allocation, ended.allocation.request
    return PastAllocation(
        each.id,
        request.id,
        each.index,
        request.body.spec.requirements.tenant,
        each.node.id,
        _without_labels(each.grants),
        ended.reason,
        ended.at,
        each.resized_at or each.placed_at,
        each.started_at,
        _without_labels(each.pools),
        ended.by,
        ended.code,
        ended.message,
    )


def usage_of(ended: list[EndedAllocation]) -> Counter[tuple[int, str, str]]:
    """By day, tenant and resource: thousandths of the resource, times milliseconds."""
    found = Counter[tuple[int, str, str]]()
    for each in ended:
        allocation = each.allocation
        tenant = allocation.request.body.spec.requirements.tenant
        for day, length in by_day(allocation, each.at):
            for grant in allocation.grants + allocation.pools:
                found[day, tenant, grant.resource] += round(grant.amount * length)
    return found


def by_day(allocation: Allocation, until: float) -> Iterator[tuple[int, int]]:
    """For how many milliseconds of each day that is kept it has held its present grants."""
    start = milliseconds(allocation.resized_at or allocation.placed_at or until)
    end, length = milliseconds(until), DAY * 1000
    for day in range(max(start // length, int(until // DAY) - USAGE_DAYS), end // length + 1):
        yield day, max(min(end, (day + 1) * length) - max(start, day * length), 0)


def day_ledger(day: int) -> Ledger:
    return "day", datetime.fromtimestamp(day * DAY, UTC).date().isoformat()


def day_keys(span: bytes | None) -> list[str]:
    """The keys of the days that are kept, by the field `history` of `meta`."""
    try:
        first, last = json.decode(span or b"{}", type=Span).days or (0, -1)
    except DecodeError:  # Whoever loads the cell reports the damage.
        return []
    return [ledger_key(day_ledger(day)) for day in range(first, last + 1)]


def usage_field(tenant: str, resource: str) -> str:
    return text((tenant, resource))


def _without_labels(grants: tuple[Grant, ...]) -> dict[str, Any]:
    return {
        each.resource: replace(each.published, labels=None)
        if each.published.labels
        else each.published
        for each in grants
    }
