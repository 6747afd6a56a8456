"""The JSON that is stored in hash fields. Later versions must go on reading all of it."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw, Struct

from scheduler.events.outbound import encode, encode_lines
from scheduler.model.entities import Allocation, Ended, History, Hold, Request, Resolve
from scheduler.model.links import LinkKey

Ranges = tuple[tuple[int, int], ...]


class Document(Struct, omit_defaults=True, gc=False):
    pass


class HistoryDocument(Document):
    finished: Ranges = ()
    dropped: Ranges = ()
    delayed: Ranges = ()
    failures: dict[int, int] = {}
    failing_nodes: dict[str, int] = {}


class RequestDocument(Document):
    arrival: int
    body: Raw
    meta: dict[str, str] = {}
    token: str | None = None
    waiting: Ranges = ()
    since: float | None = None
    revision: int = 0
    attempt: int = 0
    history: HistoryDocument | None = None
    service: str | None = None


class AllocationDocument(Document):
    allocation: str
    node: str
    grants: Any
    ranked_by: str = "pack"
    pools: Any = None
    meta: dict[str, str] = {}
    revision: int = 0
    started: bool = False
    replaces: str | None = None
    image: str | None = None


class ResolveDocument(Document):
    arrival: int
    service: str
    caller: tuple[str, str]
    perf: dict[str, float] = {}
    ttl: float | None = None
    token: str | None = None
    since: float | None = None
    allocation: str | None = None
    answered: bool = False
    reused: bool = True


class EndedDocument(Document):
    reason: str
    body: Raw
    meta: dict[str, str] = {}


class HoldDocument(Document):
    request: str
    instances: int
    nodes: list[str]


class LinkDocument(Document):
    value: float
    ttl: float | None = None


def of_request(request: Request) -> RequestDocument:
    return RequestDocument(
        request.arrival,
        request.body.written,
        request.meta,
        request.token,
        to_ranges(request.waiting) if request.waiting else (),
        request.since,
        request.revision,
        request.attempt,
        _of_history(request.history) if request.history else None,
        request.service,
    )


def _of_history(history: History) -> HistoryDocument:
    return HistoryDocument(
        to_ranges(history.finished),
        to_ranges(history.dropped),
        to_ranges(history.delayed),
        history.failures,
        history.failing_nodes,
    )


def of_allocation(allocation: Allocation) -> AllocationDocument:
    return AllocationDocument(
        allocation.id,
        allocation.node.id,
        {each.resource: each.published for each in allocation.grants},
        allocation.ranked_by,
        {each.resource: each.published for each in allocation.pools} if allocation.pools else None,
        allocation.meta,
        allocation.revision,
        allocation.started,
        allocation.replaces,
        allocation.image,
    )


def of_resolve(resolve: Resolve) -> ResolveDocument:
    question = resolve.question
    return ResolveDocument(
        resolve.arrival,
        question.service,
        question.caller,
        question.perf.given,
        resolve.ttl,
        resolve.token,
        resolve.since,
        resolve.instance.id if resolve.instance else None,
        resolve.answered,
        resolve.reused,
    )


def of_ended(ended: Ended) -> EndedDocument:
    return EndedDocument(ended.reason, ended.body.written, ended.meta)


def of_hold(hold: Hold) -> HoldDocument:
    return HoldDocument(hold.waiter.id, hold.instances, sorted(node.id for node in hold.nodes))


def instance_field(allocation: Allocation) -> str:
    return f"{allocation.request.id}/{allocation.index}"


def link_field(key: LinkKey) -> str:
    return text(key)


def text(value: object) -> str:
    return encode(value).decode()


def texts(values: list[Any]) -> list[str]:
    """`text` for many values at once, which is several times faster."""
    return encode_lines(values).decode().split("\n")[:-1]


def to_ranges(indexes: Iterable[int]) -> Ranges:
    ranges: list[tuple[int, int]] = []
    for index in sorted(indexes):
        if ranges and ranges[-1][1] == index - 1:
            ranges[-1] = (ranges[-1][0], index)
        else:
            ranges.append((index, index))
    return tuple(ranges)


def from_ranges(ranges: Ranges) -> list[int]:
    return [index for low, high in ranges for index in range(low, high + 1)]
