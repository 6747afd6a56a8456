"""The amounts and items to keep for instances that start later."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from scheduler.model.entities import Node
from scheduler.model.timeline import Owner
from scheduler.resources import allocator, matching
from scheduler.resources.items import ItemState
from scheduler.resources.state import ResourceState
from scheduler.search.earliest_start import EarliestStart
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.matches import Match


class ClaimWindow(NamedTuple):
    """One resource for one claim, from which its grants are taken one after another."""

    claim: Claim
    live: ResourceState
    sure: ResourceState  # What is free in the window, going by run limits.
    hoped: ResourceState  # What is free if work with no run limit leaves too. It may be `sure`.

    def next_grant(self) -> Grant:
        """Prefers items that are busy until the start, so that others can use the idle items."""
        claim, live, sure, hoped = self
        if not sure.offer.items:
            return sure.choose(claim)
        if sure.fits(claim):
            busy = sorted([i for i in live.held if i not in sure.held and not sure.is_closed(i)])
            suited = (i for i in busy if sure.suits(i, claim) and not sure.is_by_name_only(i))
            return _starting_with(sure, claim, list(islice(suited, 1024)))
        part = sure.nearest(claim)
        return _starting_with(hoped, claim, sure.choose(part).items if part.total else ())

    def take(self, grant: Grant, times: int) -> None:
        self.sure.take(grant, times)
        if self.hoped is not self.sure:
            self.hoped.take(grant, times)


class Run(NamedTuple):
    """A number of instances that have the same grants."""

    grants: tuple[Grant, ...]
    times: int


def on_nodes(
    future: EarliestStart, counts: dict[Node, int], start: float, *, is_sure: bool = True
) -> Iterator[tuple[Node, Run, Run]]:
    """Runs of node grants and pool grants, for up to each node's count of instances."""
    pooled, wanted = of_pools(future, start, is_sure=is_sure), future.requirements
    for node, count in counts.items():
        own = of_node(future, node, start, is_sure=is_sure)
        for grants, times in runs([*own, *pooled], count, wanted.matches):
            yield node, Run(grants[: len(own)], times), Run(grants[len(own) :], times)


def runs(
    windows: Sequence[ClaimWindow], count: int, matches: Sequence[Match] = ()
) -> Iterator[Run]:
    """Grants for up to `count` instances. `windows` must have every claim that `matches` name."""
    while count and all(each.hoped.fits(each.claim) for each in windows):
        if (matched := _matched(windows, matches) if matches else windows) is None:
            return
        times = min([count, *[each.hoped.equal_grants(each.claim) for each in windows]])
        grants = tuple([each.next_grant() for each in matched])
        for each, grant in zip(windows, grants, strict=True):
            each.take(grant, times)
        count -= times
        yield Run(grants, times)


def _matched(windows: Sequence[ClaimWindow], matches: Sequence[Match]) -> list[ClaimWindow] | None:
    """The windows, confined to label values whose items are sure to be free, or nearest to it."""
    claims = [each.claim for each in windows]
    sure = [_preferring(each.sure, each.live, is_taken=True) for each in windows]
    if (found := matching.narrow(matches, claims, sure)) is None:
        hoped = [_preferring(each.hoped, each.sure, is_taken=False) for each in windows]
        if (found := matching.narrow(matches, claims, hoped)) is None:
            return None
    within = [each.terms.within if isinstance(each, ItemState) else -1 for each in found]
    return [
        ClaimWindow(each.claim, each.live, each.sure.only(items), each.hoped.only(items))
        for each, items in zip(windows, within, strict=True)
    ]


def _preferring(resource: ResourceState, other: ResourceState, *, is_taken: bool) -> ResourceState:
    """The resource, set to prefer the items that are taken in `other`, or those that are not."""
    if not (isinstance(resource, ItemState) and isinstance(other, ItemState)):
        return resource
    return resource.on_terms(wished=(other.taken if is_taken else ~other.taken) & ~resource.taken)


def of_node(
    future: EarliestStart, node: Node, start: float, *, is_sure: bool = True
) -> list[ClaimWindow]:
    sure = hoped = future.window(future.on_node(node), start)
    if not is_sure:
        hoped = future.window(future.on_node(node, future.unlimited(node)), start)
    states = node.resources, sure.resources, hoped.resources
    return [
        ClaimWindow(claim, *[each[claim.resource] for each in states])
        for claim in future.requirements.claims
    ]


def of_empty_node(future: EarliestStart, node: Node) -> list[ClaimWindow]:
    empty = future.when_empty(node)
    return [
        ClaimWindow(claim, empty[claim.resource], empty[claim.resource], empty[claim.resource])
        for claim in future.requirements.claims
    ]


def of_pools(future: EarliestStart, start: float, *, is_sure: bool = True) -> list[ClaimWindow]:
    found = []
    for claim in future.requirements.pools:
        owner: Owner = ("pool", name := claim.resource)
        sure = future.window(future.availability(owner, [name]), start).resources[name]
        live = future.cell.pools.resources[name]
        hoped = sure if is_sure else live.emptied()
        if not is_sure and (future.requirements.start_at or 0.0) > future.cell.now:
            without = future.availability(owner, [name], future.unlimited(owner))
            hoped = future.window(without, start).resources[name]
        found.append(ClaimWindow(claim, live, sure, hoped))
    return found


def paired(
    on_nodes: Sequence[tuple[Node, Run]], of_pools: list[Run]
) -> Iterator[tuple[Node, Run, Run]]:
    """Pairs runs on nodes with runs of pools, splitting a run where their lengths differ."""
    left = of_pools[::-1]
    for node, (grants, times) in on_nodes:
        while times and left:
            shared, available = left.pop()
            both = min(times, available)
            if available > both:
                left.append(Run(shared, available - both))
            times -= both
            yield node, Run(grants, both), Run(shared, both)


def _starting_with(resource: ResourceState, claim: Claim, items: Sequence[str]) -> Grant:
    wished = Grant.of_items(resource.name, resource.offer.kind, tuple(items)) if items else None
    return allocator.meet(resource, claim, wished) or resource.choose(claim)
