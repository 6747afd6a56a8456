"""The order in which `apply` and `plan` take a file's requests, and the tokens that they add."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from allot.client.tokens import gives_ownership, new_token
from scheduler.events.inbound import TYPES_BY_STREAM

Event = Mapping[str, Any]


def as_new_runs(events: Iterable[Event]) -> list[Event]:
    """Gives each `allocate` that has no token a new one, so that a closed job runs again.

    A lock, and a request that a client holds, get no token. Their owner would need it to renew,
    change or confirm them, and would not know it.
    """
    return [{**each, "token": new_token()} if _is_job(each) else each for each in events]


def _is_job(event: object) -> bool:
    if not isinstance(event, Mapping):  # The encoder says what is wrong with it.
        return False
    lacks_token = event.get("type") == "allocate" and event.get("token") is None
    return lacks_token and not gives_ownership(event)


def by_dependency(events: Sequence[Event]) -> list[list[int]]:
    """Orders events so that each request comes before the first that depends on it.

    The events must be valid. Other events keep their order, and so do the events of one id. It
    returns their indexes in waves, and no event depends on an earlier one in its own wave. A cycle
    is left for the scheduler to report.
    """
    names = [str(e["id"]) if e["type"] in TYPES_BY_STREAM["requests"] else None for e in events]
    opened = {names[i]: i for i, each in enumerate(events) if each["type"] == "allocate"}
    needs = [_needs(each) for each in events]
    earlier: list[list[int]] = []
    of_id = defaultdict[str | None, deque[int]](deque)
    for index, name in enumerate(names):
        previous = [of_id[name][-1]] if name and of_id[name] else []
        earlier.append(previous + sorted([opened[each] for each in needs[index] if each in opened]))
        of_id[name].append(index)
    waves: list[list[int]] = [[]]
    in_wave: set[str | None] = set()
    for slot in _depth_first(earlier):
        index = of_id[names[slot]].popleft()  # A cycle must not reorder the events of one id.
        if not in_wave.isdisjoint(needs[index]):
            waves.append([])
            in_wave.clear()
        waves[-1].append(index)
        in_wave.add(names[index])
    return waves


def _needs(event: Event) -> list[str]:
    """Returns the ids in an event's `after`, which in an `update` may be of any shape."""
    after = (event.get("set") or {} if event["type"] == "update" else event).get("after")
    return [
        str(each.get("request") if isinstance(each, Mapping) else getattr(each, "request", ""))
        for each in (after if isinstance(after, list | tuple) else ())
    ]


def _depth_first(earlier: Sequence[Sequence[int]]) -> list[int]:
    """Orders the indexes so that `i` comes after those in `earlier[i]`, without recursion."""
    order: list[int] = []
    seen: set[int] = set()
    stack = [(index, False) for index in reversed(range(len(earlier)))]
    while stack:
        index, is_ready = stack.pop()
        if is_ready:
            order.append(index)
        elif index not in seen:
            seen.add(index)
            stack += [(index, True), *[(each, False) for each in reversed(earlier[index])]]
    return order
