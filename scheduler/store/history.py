"""The records of what has ended. Later versions must go on reading them."""

from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from scheduler.model.history import EndedAllocation, EndedRequest
from scheduler.specs.claims import Grant
from scheduler.store.documents import Document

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
    user: str | None = None


class PastAllocation(Document):
    allocation: str
    request: str
    index: int
    tenant: str
    node: str
    grants: dict[str, Any]
    reason: str
    ended_at: float
    placed_at: float | None = None  # Or the time of its last resize. Format 1 has neither.
    started_at: float | None = None
    pools: dict[str, Any] = {}
    by: str | None = None
    code: int | None = None
    message: str | None = None
    user: str | None = None
    log: str | None = None
    output: str | None = None


def of_request(ended: EndedRequest) -> PastRequest:
    request, body = ended.request, ended.request.body
    about = request.id, request.requirements.tenant, ended.reason, ended.at, body.spec.count
    found = PastRequest(*about, *ended.results, request.opened_at, request.meta)
    found.user = request.requirements.user or None
    if len(body.written) <= _LARGEST_BODY:
        found.body = body.written
    return found


def of_allocation(ended: EndedAllocation) -> PastAllocation:
    each, request = ended.allocation, ended.allocation.request
    requirements = request.body.spec.requirements
    return PastAllocation(
        each.id,
        request.id,
        each.index,
        requirements.tenant,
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
        requirements.user or None,
        log=each.log,
        output=ended.output,
    )


def _without_labels(grants: tuple[Grant, ...]) -> dict[str, Any]:
    return {
        each.resource: replace(each.published, labels=None)
        if each.published.labels
        else each.published
        for each in grants
    }
