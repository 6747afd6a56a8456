"""Where work that is not preemptible may run, as plain loops. It imports nothing of Allot.

docs/sharing.md says the same in words.
"""

from collections import Counter
from fractions import Fraction


def may_place(capacities, guarantees, running, new, pools=None, devices=None):
    """Whether `new`, an instance or a whole gang that is not preemptible, may run on its nodes.

    `capacities` has each node's amounts, `guarantees` each tenant's, and `pools` each pool's size.
    `devices` lists for each node the resources that it offers as items, but for `cpu` and `cores`.
    `running` lists the instances in the order of their placement, and a gang is one of them:

        {"tenant": "web", "priority": 0, "preemptible": False,
         "members": [("n1", {"cpu": 8}), ("n2", {"cpu": 8})], "pools": {"seat": 2}}

    `pools` is for all members together, and may be left out. Amounts are integers or fractions.
    Whether the nodes have room is not judged here.
    """
    return not too_little(capacities, guarantees, running, new, pools or {}, devices or {})


def too_little(capacities, guarantees, running, new, pools, devices, old=None):
    """The resources of which too little is guaranteed to nobody, for what `new` is charged.

    It may keep the charge of the `old` instance that it replaces.
    """
    before, found = [each for each in running if not each["preemptible"]], set()

    def charge(instance, name):
        above = above_guarantees(guarantees, [*before, instance], name)
        above -= above_guarantees(guarantees, before, name)
        if any(each is instance for each in borrowed(guarantees, [*before, instance])):
            return above + strands(capacities, devices, instance, name)
        return above

    for name in {name for amounts in guarantees.values() for name in amounts if amounts[name]}:
        total = sum(each.get(name, 0) for each in [*capacities.values(), pools])
        left = total - sum(each.get(name, 0) for each in guarantees.values())
        left -= above_guarantees(guarantees, before, name)
        left -= sum(strands(capacities, devices, e, name) for e in borrowed(guarantees, before))
        if charge(new, name) > max(left, charge(old, name) if old else 0):
            found.add(name)
    return found


def holds(instance):
    return sum([Counter(held) for _, held in instance["members"]], Counter(instance.get("pools")))


def strands(capacities, devices, instance, name):
    """Taking half of a node's cpu counts as taking half of its GPUs, held or not."""
    total = 0
    for node, held in instance["members"]:
        offered, items = capacities[node], devices.get(node, ())
        parts = [Fraction(held[r]) / offered[r] for r in held if offered.get(r) and r not in items]
        part = min(max(parts, default=0), 1)
        total += max(part * offered.get(name, 0) - held.get(name, 0), 0)
    return total


def borrowed(guarantees, instances):
    """Those that their tenants' guarantees do not cover."""
    left, found = {tenant: dict(+Counter(each)) for tenant, each in guarantees.items()}, []
    for each in sorted(instances, key=lambda each: -each["priority"]):
        room, held = left.get(each["tenant"], {}), holds(each)
        used = [name for name in room if held[name]]
        if used and all(held[name] <= room[name] for name in used):
            for name in used:
                room[name] -= held[name]
        else:
            found.append(each)
    return found


def above_guarantees(guarantees, instances, name):
    """What the tenants hold of a resource beyond their guarantees, all together."""
    held = Counter()
    for each in instances:
        held[each["tenant"]] += holds(each)[name]
    return sum(max(n - guarantees.get(tenant, {}).get(name, 0), 0) for tenant, n in held.items())
