"""Reading from Redis why the work that is left under a drain has not gone yet."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from allot.cli import output, times
from allot.common.transport import CellStore
from scheduler.events.durations import timestamp
from scheduler.specs.requests import parse_body
from scheduler.store.documents import AllocationDocument, RequestDocument
from scheduler.store.entries import decode_request
from scheduler.store.errors import StoreAway

_MOST_NAMED = 10
_decode_allocation = msgspec.json.Decoder(AllocationDocument).decode


class Waits(NamedTuple):
    """The ids of requests, by what their instances wait for."""

    room: set[str]
    successors: set[str]
    finishing: dict[str, list[float | None]]  # With each instance's time limit.
    leaving: set[str]  # They have notice.


async def describe(store: CellStore, instances: Iterable[str], *, let_finish: bool) -> str:
    """Says what instances such as "train/0" wait for, or "" if they are gone or Redis is away."""
    with suppress(StoreAway):
        return _in_words(await _read(store, sorted(instances), let_finish))
    return ""


async def _read(store: CellStore, instances: list[str], let_finish: bool) -> Waits:
    waits = Waits(set(), set(), {}, set())
    names = sorted({each.rpartition("/")[0] for each in instances})
    if not names:
        return waits
    stored = zip(names, await store.fields("requests", names), strict=True)
    requests = {name: decode_request(value) for name, value in stored if value}
    for field, value in zip(instances, await store.fields("allocations", instances), strict=True):
        name, _, index = field.rpartition("/")
        if value is None or name not in requests:
            continue
        allocation, request = _decode_allocation(value), requests[name]
        if allocation.notice:
            waits.leaving.add(name)
        elif let_finish or _finishes(request, allocation):
            waits.finishing.setdefault(name, []).append(allocation.ends_at)
        elif request.drained or (_is_at_max_unavailable(request) and int(index) not in request.out):
            waits.successors.add(name)
        else:
            waits.room.add(name)
    return waits


def _finishes(request: RequestDocument, allocation: AllocationDocument) -> bool:
    """Whether the allocation stays until it ends, instead of moving."""
    if request.service:
        return False
    spec = parse_body(bytes(request.body)).spec
    return spec.finishes_on_drain(has_limit=allocation.ends_at is not None)


def _is_at_max_unavailable(request: RequestDocument) -> bool:
    most = parse_body(bytes(request.body)).spec.max_unavailable if request.out else None
    return most is not None and len(request.out) >= most


def _in_words(waits: Waits) -> str:
    parts = []
    if waits.room:
        parts.append(f"room for {_listed(waits.room)}")
    if waits.successors:
        parts.append(f"successors of {_listed(waits.successors)} to start (max_unavailable)")
    if waits.finishing:
        ends = [end for each in waits.finishing.values() for end in each]
        by = f", by {times.show(timestamp(max(filter(None, ends))))}" if all(ends) else ""
        parts.append(f"{_listed(waits.finishing)} to finish{by}")
    if waits.leaving and not parts:
        parts.append(f"{_listed(waits.leaving)} to leave")
    return "waiting for " + "; and for ".join(parts) if parts else ""


def _listed(names: Iterable[str]) -> str:
    return output.listing(sorted(names), _MOST_NAMED)
