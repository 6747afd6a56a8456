"""Reading a route's parameters, and cutting its list into pages."""

from collections.abc import Callable, Collection, Iterable, Mapping
from heapq import nsmallest
from typing import Protocol, TypeVar

from allot.views.types.base import Page
from scheduler.events.errors import nearest, quote


class Positioned(Protocol):
    """A view that can say where it is in a list."""

    position: int | None


T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
P = TypeVar("P", bound=Positioned)
Query = Mapping[str, str]
LARGEST_PAGE = 1000


class Sliceable(Protocol[T_co]):
    """A list, or something that works out only the slice of a list that is asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> Iterable[T_co]: ...


class BadQuery(Exception):
    def __init__(self, status: int, problem: str) -> None:
        super().__init__(problem)
        self.status = status


def page_by_name(names: Iterable[str], query: Query, view: Callable[[str], T]) -> Page[T]:
    """Returns a page in order of name, so that what came or went since does not shift it."""
    everything, after, most = named(names, query), query.get("after", ""), limit(query)
    page = nsmallest(most + 1, [name for name in everything if name > after])
    following = page[most - 1] if len(page) > most else None
    return Page(total=len(everything), items=[*map(view, page[:most])], next=following)


def page_by_position(ordered: Sliceable[T], query: Query, view: Callable[[T], P]) -> Page[P]:
    """Returns a page of a list that has its own order. Here `after` is a position, not a name.

    Each view gets its `position` in the list, unless it has one already.
    """
    start, total = number(query, "after", 0, 0, 10**9), len(ordered)
    end = start + limit(query)
    items = [view(each) for each in ordered[start:end]]
    for position, item in enumerate(items, start + 1):
        item.position = item.position or position
    return Page(total=total, items=items, next=str(end) if end < total else None)


def named(names: Iterable[str], query: Query) -> list[str]:
    """Returns the names that contain the query's `q`, in any letter case."""
    part = query.get("q", "").strip().casefold()
    return [name for name in names if part in name.casefold()] if part else list(names)


def check_names(query: Query, known: Collection[str], route: str) -> None:
    for name in query:
        if name not in known:
            cure = nearest(name, known) if known else "it takes none"
            raise BadQuery(400, f"{quote(name)} is not a parameter of {route}; {cure}")


def limit(query: Query) -> int:
    return number(query, "limit", 100, 1, LARGEST_PAGE)


def number(query: Query, name: str, default: int, low: int, high: int) -> int:
    text = query.get(name, str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 12 and low <= int(text) <= high):
        raise BadQuery(400, f"{name} is {quote(text)}; give a number from {low} to {high:,}")
    return int(text)


def choice(query: Query, name: str, known: Collection[str]) -> str | None:
    if (given := query.get(name)) is not None and given not in known:
        raise BadQuery(400, f"{name} is {quote(given)}; {nearest(given, known)}")
    return given


def required(query: Query, name: str) -> str:
    if name not in query:
        raise BadQuery(400, f"{name} is required; add ?{name}=...")
    return query[name]


def one_of(query: Query, *names: str) -> str:
    """Returns which of these parameters was given. Raises BadQuery unless exactly one was."""
    if len(given := [name for name in names if name in query]) != 1:
        raise BadQuery(400, f"give exactly one of {', '.join(names)}")
    return given[0]


def find(lookup: Callable[[str], T | None], query: Query, name: str, kind: str) -> T:
    if (found := lookup(required(query, name))) is None:
        raise BadQuery(404, f"there is no {kind} {quote(query[name])}")
    return found
