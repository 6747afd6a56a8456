"""The limit on work that is not preemptible, which keeps every guarantee reclaimable.

Such work may take what is guaranteed to its own tenant. It may also take what is guaranteed to an
ancestor and to no other tenant below that ancestor. Beyond that, it may take only the capacity that
is guaranteed to nobody.
"""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from itertools import takewhile
from typing import NamedTuple

from scheduler.events.quantities import to_finest
from scheduler.model import accounting, covers
from scheduler.model.cell import Cell
from scheduler.model.tenants import NO_TENANT
from scheduler.policy import footprints, guarantees
from scheduler.policy.reservations import binds_booking
from scheduler.specs.quotas import Limit, Part
from scheduler.specs.requests import Requirements

_NOTHING = Fraction(0)


class Room(NamedTuple):
    """What a tenant's work that is not preemptible may hold of one part, in all."""

    guaranteed: int  # What it may take of the tenant's own guarantee and of the ancestors'.
    # What other tenants leave of the unguaranteed capacity. It is negative if they overdraw it.
    unguaranteed: Fraction

    def amount(self, stranded: Fraction | int = 0) -> int:
        """The limit, if the amount `stranded` is stranded in addition."""
        return self.guaranteed + max(to_finest(self.unguaranteed - stranded), 0)


def limit_on(tenant: str, part: Part, amount: int = 0) -> Limit:
    return Limit(tenant, part, amount, non_preemptible=True)


def unguaranteed(cell: Cell, part: Part) -> int:
    """The capacity that is guaranteed to nobody."""
    return max(footprints.capacity(cell, part) - cell.root.promised_below.get(part, 0), 0)


def unguaranteed_left(cell: Cell, part: Part) -> Fraction:
    """The unguaranteed capacity that work which is not preemptible neither holds nor strands."""
    above = cell.root.committed.get(part, 0) - cell.root.promised_below.get(part, 0)
    stranded = _NOTHING if part.where else covers.stranded(cell).get(part.resource, _NOTHING)
    return unguaranteed(cell, part) - above - stranded


def room(cell: Cell, name: str, part: Part, more: Mapping[str, int] | None = None) -> Room:
    """A tenant's room, if other tenants add the amounts in `more` to their non-preemptible work."""
    held = cell.tenants.get(name, NO_TENANT).non_preemptible.get(part, 0)
    committed: dict[str, int] = {}  # By tenant, with `more` and without this tenant's own work.
    left = unguaranteed_left(cell, part)
    for changed, change in {**(more or {}), name: -held}.items():
        for each in cell.tree.lineage(changed):
            tenant = cell.tenants.get(each, NO_TENANT)
            before, own = committed.get(each, tenant.committed.get(part, 0)), tenant.promised(part)
            committed[each] = before + change
            change = max(before + change, own) - max(before, own)
        left -= change
    guaranteed = 0
    for each in cell.tree.lineage(name):
        guaranteed += max(cell.tenants.get(each, NO_TENANT).promised(part) - committed[each], 0)
    return Room(guaranteed, left)


def room_for(
    cell: Cell, requirements: Requirements, part: Part, more: Mapping[str, int] | None = None
) -> Room:
    """`room`, for the time during which these requirements would run.

    Other tenants' bookings take from the room, and their work that ends before the start adds to
    it.
    """
    start, name = max(requirements.start_at or 0.0, cell.now), requirements.tenant
    if start == cell.now and not cell.timelines.booked:
        return room(cell, name, part, more)
    priority = requirements.priority if start > cell.now else None
    key = "non_preemptible", name, part, start, requirements.ends_at(start), priority
    if (found := cell.timelines.memo.get(key)) is None:
        found = cell.timelines.memo[key] = [_more_later(cell, *key[1:])]
    later: Counter[str] = found[0].copy()
    later.update(more)
    return room(cell, name, part, later)


def most_when_empty(cell: Cell, name: str, part: Part) -> int:
    """The limit, if no tenant held anything."""
    found = unguaranteed(cell, part)
    for each in cell.tree.lineage(name):
        tenant = cell.tenants.get(each, NO_TENANT)
        found += max(tenant.promised(part) - tenant.promised_below.get(part, 0), 0)
    return found


def _more_later(
    cell: Cell, own: str, part: Part, start: float, end: float, priority: int | None
) -> Counter[str]:
    """How much more each other tenant will hold in a window than it does now.

    A booking gives its `priority`, since it passes the lower bookings that are only in line.
    """
    more = Counter[str]()
    for kept in cell.timelines.booked.values():
        if (first := kept[0]).tenant != own and first.start < end and start < first.end:
            binding = [each for each in kept if priority is None or binds_booking(each, priority)]
            more[first.tenant] += guarantees.reserved(cell, Limit(first.tenant, part, 0), binding)
    for name, tenant in cell.tenants.items() if start > cell.now else ():
        # Work within its tenant's guarantee takes room only from the tenants below that one.
        is_beyond = tenant.committed.get(part, 0) + more[name] > tenant.promised(part)
        if name != own and (is_beyond or name in cell.tree.lineage(own)):
            limit, ending = limit_on(name, part), cell.timelines.of(("tenant", name)).ending
            for each in takewhile(lambda a: a.leaves_at <= start, ending):
                more[name] -= accounting.counted(cell, limit, each)
    return more
