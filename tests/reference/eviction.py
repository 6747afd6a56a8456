"""Who may evict whom, as plain loops over lists. It imports nothing of Allot.

docs/decisions.md says the same in words. `guarantees` maps each tenant to its guaranteed amounts.
`running` lists the instances in the order in which they were placed, and a gang is one of them.
A scoped guarantee is one of a resource such as "gpu@x", which instances hold beside their "gpu".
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
    ancestors: tuple = ()  # Of its tenant, the parent first.

    @property
    def lineage(self):
        return self.tenant, *self.ancestors


def level(instance):
    """A guarantee takes lower levels first."""
    return instance.preemptible, -instance.priority


def covers(guarantees, running):
    """Each instance's cover: the nearest tenant whose guarantee has room for it, or CELL."""
    found = dict.fromkeys(running, CELL)
    in_order = sorted(running, key=level)  # The sort keeps equals in order of placement.
    for tenant in children_first(running):
        room = dict(guarantees.get(tenant, {}))
        below = [each for each in in_order if tenant in each.lineage] if room else []
        for instance in sorted(below, key=lambda each: found[each] is CELL):
            used = [name for name in room if instance.holds[name]]
            fits = used and all(instance.holds[name] <= room[name] for name in used)
            if found[instance] is CELL and fits:
                found[instance] = tenant
            for name in used if found[instance] is not CELL else ():
                room[name] -= instance.holds[name]
    return found


def children_first(instances):
    """Their tenants and all the ancestors, each before its parent."""
    depths = {t: len(e.lineage) - n for e in instances for n, t in enumerate(e.lineage)}
    return sorted(depths, key=lambda tenant: (-depths[tenant], tenant))


def cover_if_placed(guarantees, running, evictor):
    return covers(guarantees, [*running, evictor])[evictor]


def covers_above(instance, cover):
    """The covers above `cover` in the instance's lineage, ending with CELL."""
    upwards = [*instance.lineage, CELL]
    return upwards[upwards.index(cover) + 1 :]


def may_evict(guarantees, running, evictor, victims):
    """Whether a waiting instance may evict all of these together."""
    cover, own_cover = covers(guarantees, running), cover_if_placed(guarantees, running, evictor)
    for victim in victims:
        is_lower = victim.priority < evictor.priority
        is_above = cover[victim] in covers_above(evictor, own_cover)
        if not (evictor.preempt and victim.preemptible):
            return False
        if victim.tenant == evictor.tenant and not is_lower:
            return False
        if not (is_above or cover[victim] == own_cover):
            return False
        if not (is_lower or (is_above and is_reclaim(guarantees, running, evictor, victims))):
            return False
    return True


def is_reclaim(guarantees, running, evictor, victims):
    """Whether the evictor is covered, and leaves the covering tenant within its guarantee."""
    cover = cover_if_placed(guarantees, running, evictor)
    staying = [each for each in running if each not in victims]
    return cover is not CELL and is_within(guarantees, staying, evictor, cover)


def is_within(guarantees, running, new, tenant):
    """Whether an instance uses a tenant's guarantee, and fits beside all the work below it."""
    below = [each for each in [*running, new] if tenant in each.lineage]
    used = {name: n for name, n in guarantees.get(tenant, {}).items() if new.holds[name]}
    fits = [sum(each.holds[name] for each in below) <= n for name, n in used.items()]
    return bool(used) and all(fits)


def reason(guarantees, running, evictor, victims, victim):
    """The `reason` that is published for one of the victims."""
    above = covers_above(evictor, cover_if_placed(guarantees, running, evictor))
    is_above = covers(guarantees, running)[victim] in above
    if is_above and is_reclaim(guarantees, running, evictor, victims):
        return "reclaimed"
    return "preempted"


def progress(guarantees, running, tenants, levels):
    """A number that every placement raises, and that is bounded, so evictions stop.

    Its digits count the instances that each of the `tenants` covers on each of the `levels`, and
    then the borrowed. `tenants` lists children before their parents.
    """
    counts = Counter((cover, level(each)) for each, cover in covers(guarantees, running).items())
    return [counts[cover, each] for cover in [*tenants, CELL] for each in sorted(levels)]
