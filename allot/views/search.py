"""Finding things by part of a name, in any case."""

from collections.abc import Iterable, Iterator
from heapq import nsmallest
from itertools import chain, islice
from typing import NamedTuple

from msgspec.structs import asdict

from allot.views.cordons import subject
from allot.views.items import unlisted
from allot.views.types.overview import SEARCH_KINDS, SearchResult
from scheduler.model.cell import Cell
from scheduler.model.entities import Node, Pools
from scheduler.model.stopping import NOBODY
from scheduler.specs.nodes import ItemKey

MOST = 1000  # Of each kind.


class Match(NamedTuple):
    kind: str
    name: str
    item: ItemKey | None = None

    def view(self) -> SearchResult:
        if self.item is None:
            return SearchResult(kind=self.kind, name=self.name)
        return SearchResult(**asdict(subject(self.item)), kind=self.kind, name=self.name)


def search(cell: Cell, part: str, kind: str | None) -> tuple[list[Match], bool]:
    """Returns the matches, exact ones first, and whether any kind had more than `MOST`."""
    wanted, found, is_cut = part.strip().casefold(), list[Match](), False
    for each in [kind] if kind else SEARCH_KINDS:
        if each == "item":
            matches = [Match(each, k.item, k) for k in islice(_items(cell, wanted), MOST + 1)]
        else:
            names = [
                (low != wanted, n) for n in _names(cell, each) if wanted in (low := n.casefold())
            ]
            matches = [Match(each, name) for _, name in nsmallest(MOST + 1, names)]
        found += matches[:MOST]
        is_cut |= len(matches) > MOST
    return sorted(found, key=lambda each: each.name.casefold() != wanted), is_cut


def _names(cell: Cell, kind: str) -> Iterable[str]:
    if kind == "request":
        closed = [name for name in cell.stopping if not cell.waiter(name)]
        return chain(cell.requests, cell.resolves, closed)
    if kind == "tenant":
        asking = [
            each.requirements.tenant for each in cell.requests.values() if not each.allocations
        ]
        return {*cell.tenants, *asking} - {NOBODY}
    if kind == "node":
        return cell.nodes
    return cell.pools.resources if kind == "pool" else cell.services


def _items(cell: Cell, wanted: str) -> Iterator[ItemKey]:
    providers: list[tuple[str, Node | Pools]] = [("", cell.pools), *sorted(cell.nodes.items())]
    known: dict[tuple[str, ...], list[str]] = {}  # Most nodes list the same ids.
    for node, provider in providers:
        for name, each in provider.resources.items():
            if not (offered := each.offer.items):
                continue
            if offered.listed not in known:
                known[offered.listed] = [i for i in offered.listed if wanted in i.casefold()]
            others = [i for i in unlisted(cell, node, each) if wanted in i.casefold()]
            for item in known[offered.listed] + others:
                yield ItemKey(node, name, item)
