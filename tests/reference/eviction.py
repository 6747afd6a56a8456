"""Who may evict whom, as plain loops over lists. It imports nothing of Allot.

docs/decisions.md says the same in words. `guarantees` maps each tenant to its guaranteed amounts.
`running` lists the instances in the order in which they were placed, and a gang is one of them.
"""

from collections import Counter
from dataclasses import dataclass

CELL = None  # The cover of borrowed work.


@dataclass(eq=False)
class Instance:
    request: str
    tenant: str
    priority: int
    holds: Counter  # The amount of each resource, for all of a gang's members together.
    preemptible: bool = True
    preempt: bool = True


def level(instance):
    """A guarantee takes lower levels first."""
    return instance.preemptible, -instance.priority


def covers(guarantees, running):
    """Returns each instance's cover, which is its tenant or CELL."""
    left = {tenant: dict(amounts) for tenant, amounts in guarantees.items()}
    found = {}
    for instance in sorted(running, key=level):  # The sort keeps equals in order of placement.
        room = left.get(instance.tenant, {})
        used = [name for name in room if instance.holds[name]]
        if used and all(instance.holds[name] <= room[name] for name in used):
            found[instance] = instance.tenant
            for name in used:
                room[name] -= instance.holds[name]
        else:
            found[instance] = CELL
    return found


def may_evict(guarantees, running, evictor, victims):
    """Whether a waiting instance may evict all of these together."""
    cover = covers(guarantees, running)
    own_cover = covers(guarantees, [*running, evictor])[evictor]
    for victim in victims:
        is_lower = victim.priority < evictor.priority
        if not (evictor.preempt and victim.preemptible):
            return False
        if victim.tenant == evictor.tenant and not is_lower:
            return False
        if cover[victim] not in (CELL, own_cover):
            return False
        if not (is_lower or is_reclaim(guarantees, running, evictor, victims)):
            return False
    return True


def is_reclaim(guarantees, running, evictor, victims):
    """Whether the evictor is covered, and leaves its tenant within its guarantee."""
    if covers(guarantees, [*running, evictor])[evictor] is CELL:
        return False
    staying = [each for each in running if each.tenant == evictor.tenant and each not in victims]
    return all(
        sum(each.holds[name] for each in [*staying, evictor]) <= amount
        for name, amount in guarantees[evictor.tenant].items()
        if evictor.holds[name]
    )


def reason(guarantees, running, evictor, victims, victim):
    """The `reason` that is published for one of the victims."""
    is_borrowed = covers(guarantees, running)[victim] is CELL
    if is_borrowed and is_reclaim(guarantees, running, evictor, victims):
        return "reclaimed"
    return "preempted"


def progress(guarantees, running, levels):
    """A number that every placement raises, and that is bounded, so evictions stop.

    Its digits count each tenant's covered instances on each of the `levels`, and then the borrowed.
    """
    counts = Counter((cover, level(each)) for each, cover in covers(guarantees, running).items())
    return [counts[cover, each] for cover in [*sorted(guarantees), CELL] for each in sorted(levels)]
