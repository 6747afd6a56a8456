"""What fair share has to do with a wait: whether it would be borrowing, and who is ahead."""

from collections.abc import Iterable, Iterator
from itertools import islice

from scheduler.events.durations import show_duration
from scheduler.model.cell import Cell
from scheduler.model.entities import Waiter
from scheduler.policy import guarantees, order
from scheduler.policy.footprints import kinds_of_nodes
from scheduler.policy.order import FairPosition
from scheduler.specs.quotas import Limit
from scheduler.specs.requests import Requirements

_NAMED = 2
_LACK_OF_ROOM = ("no_fit", "gang", "pool", "booking_conflict")  # Causes that a reclaim can end.
_LOOKED_AT = 128  # From the front of the queue.


def about_the_queue(cell: Cell, waiter: Waiter, queue: Iterable[Waiter]) -> str:
    """Who is ahead, in a cell that shares fairly. The `queue` is in order."""
    if not cell.fair_quotas:
        return ""
    own = order.fair_position(cell, waiter)
    ahead = list(islice(_ahead(cell, waiter, own, queue), _NAMED))
    return f"Ahead of it: {'; '.join(ahead)}" if ahead else "No other tenant is ahead of it"


def about_the_guarantee(cell: Cell, waiter: Waiter, wanted: Requirements, cause: str) -> str:
    """Says whether the waiter would borrow. It is empty if nothing that it wants is guaranteed."""
    if not cell.guaranteed:
        return ""
    request = cell.requests[waiter.owner]
    asked, tenant = (cell, request, waiter, wanted), wanted.tenant
    # Where scoped guarantees tell nodes apart, it is judged on the first kind that would cover it.
    kinds = [None, *kinds_of_nodes(cell, wanted)]
    covers = [guarantees.entitlement(*asked, rows=rows).cover for rows in kinds]
    cover, rows = next((e for e in zip(covers, kinds, strict=True) if e[0]), (None, None))
    if found := guarantees.standings(*asked, rows=rows):
        standing = next((each for each in found if each.tenant == cover), found[0])
        whose = "its" if standing.tenant == tenant else "an ancestor's"
        over = {guarantee: n for guarantee, n in standing.excess.items() if n > 0}
        if cover is None and not over:
            return (
                f"It would be borrowing: it may get other than {next(iter(standing.excess)).part}"
            )
        if cover is None:
            return f"It would be borrowing: {_standing(cell, over)}"
        if over:
            but = f"but some of its tenant's other work would be outside: {_standing(cell, over)}"
            return f"{whose.capitalize()} guarantee would cover it, {but}"
        but = f", but {_why_no_reclaim(cell, wanted)}" if cause in _LACK_OF_ROOM else ""
        return f"It is within {whose} guarantee ({_standing(cell, standing.excess)}){but}"
    if lent := [name for name in wanted.usage if name in cell.guaranteed]:
        names = " or ".join(lent[:_NAMED])
        usable = " that it could use" if guarantees.of(cell, wanted) else ""
        return f"It would be borrowing: tenant {tenant} has no guarantee of {names}{usable}"
    return ""


def _standing(cell: Cell, excess: dict[Limit, int]) -> str:
    parts = []
    for each in islice(excess, _NAMED):
        then, whole = (cell.show(each.resource, each.amount + n) for n in (excess[each], 0))
        parts.append(f"{then} {each.part}, against a guarantee of {whole}")
    return f"tenant {next(iter(excess)).tenant} would have {', and '.join(parts)}"


def _why_no_reclaim(cell: Cell, wanted: Requirements) -> str:
    if not wanted.preempt:
        return "it reclaims nothing, since preempt is false"
    found = "nothing that it could reclaim would place it"
    if cell.min_run:
        found += f", and work under {show_duration(cell.min_run)} old is not reclaimed"
    for name in wanted.usage:
        if (promised := cell.guaranteed.get(name, 0)) > (total := cell.total(name)):
            sums = f"{cell.show(name, promised)}, and the cell has {cell.show(name, total)}"
            return f"{found}. The guarantees of {name} add up to {sums}"
    return found


def _ahead(cell: Cell, waiter: Waiter, own: FairPosition, queue: Iterable[Waiter]) -> Iterator[str]:
    """The first waiter of each other tenant or user that wants the same resources, and why."""
    wanted = cell.requests[waiter.owner].body.spec
    own_account = order.account_of(cell, waiter)
    seen: set[object] = {own_account}  # Other tenants, and the accounts in its own.
    for other in islice(queue, _LOOKED_AT):
        request = cell.requests.get(other.owner)
        if request is None or other.since is None:
            continue
        if request.account in seen or request.requirements.tenant in seen:
            continue
        is_hopeless = other.last_pending is not None and not other.last_pending.possible
        is_apart = wanted.resource_names.isdisjoint(request.body.spec.resource_names)
        if is_hopeless or is_apart or not other.placeable:
            continue
        if (place := order.fair_position(cell, other)) >= own:
            return
        tenant, user = request.account
        why = _why_ahead(place, own, len(cell.tree.lineage(tenant)))
        if tenant == own_account.tenant:
            seen.add(request.account)
            yield f"{other.id} of {f'user {user}' if user else 'the same tenant'}, {why}"
        else:
            seen.add(tenant)
            yield f"{other.id} of tenant {tenant}, {why}"


def _why_ahead(place: FairPosition, own: FairPosition, levels: int) -> str:
    """Why the waiter at `place` is ahead. Its tenant's lineage has `levels` tenants."""
    # A position has its rank and its priority negated, so that lower is served first.
    its_rank, its_shares, (its_priority, _, _) = place
    own_rank, own_shares, (own_priority, _, _) = own
    if its_rank - its_priority < own_rank - own_priority:
        return "which is within its guarantee"
    if its_rank < own_rank:
        return f"at priority {-its_priority}"
    if its_shares < own_shares:
        pairs = zip(its_shares, own_shares, strict=False)
        level, (its, mine) = next((e for e in enumerate(pairs) if e[1][0] != e[1][1]), (0, (0, 0)))
        whose = "whose share" if level >= levels - 1 else "whose ancestor's share"
        digits = next((n for n in range(3, 7) if f"{its:.{n}g}" != f"{mine:.{n}g}"), None)
        if digits is None:
            return f"{whose} is a little lower"
        return f"{whose} is {its:.{digits}g} against {mine:.{digits}g}"
    return "which has the same share, and is earlier in the queue"
