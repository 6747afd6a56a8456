"""Where work that is not preemptible may run, as plain loops. It imports nothing of Allot.

docs/sharing.md says the same in words.
"""

from collections import Counter
from fractions import Fraction

from tests.reference import eviction


def may_place(capacities, guarantees, running, new, pools=None, devices=None, parents=None):
    """Whether `new`, an instance or a whole gang that is not preemptible, may run on its nodes.

    `capacities` has each node's amounts, `guarantees` each tenant's, and `pools` each pool's size.
    `devices` lists for each node the resources that it offers as items, but for `cpu` and `cores`.
    `running` lists the instances in the order of their placement, and a gang is one of them:

        {"tenant": "web", "priority": 0, "preemptible": False,
         "members": [("n1", {"cpu": 8}), ("n2", {"cpu": 8})], "pools": {"seat": 2}}

    `pools` is for all members together, and may be left out. Amounts are integers or fractions.
    `parents` has each tenant's parent. Scoped resources are named as in eviction.py.
    Whether the nodes have room is not judged here.
    """
    facts = capacities, guarantees, running, new, pools or {}, devices or {}
    return not too_little(*facts, parents=parents)


def too_little(capacities, guarantees, running, new, pools, devices, old=None, parents=None):
    """The resources whose unguaranteed part is too small for what `new` is charged.

    `new` may always be charged as much as the `old` instance that it replaces.
    """
    before = [each for each in running if not (each["preemptible"] or each.get("is_gone"))]
    tree, found = (guarantees, parents or {}), set()

    def charge(instance, name):
        above = committed(*tree, [*before, instance], name) - committed(*tree, before, name)
        if any(each is instance for each in borrowed(*tree, [*running, instance])):
            return above + strands(capacities, devices, instance, name)
        return above

    names = {name for amounts in guarantees.values() for name in amounts if amounts[name]}
    for name in names | {each.partition("@")[0] for each in names}:
        left = sum(each.get(name, 0) for each in [*capacities.values(), pools])
        left -= committed(*tree, before, name)
        left -= sum(strands(capacities, devices, e, name) for e in borrowed(*tree, running))
        if charge(new, name) > max(left, charge(old, name) if old else 0):
            found.add(name)
    return found


def holds(instance):
    return sum([Counter(held) for _, held in instance["members"]], Counter(instance.get("pools")))


def strands(capacities, devices, instance, name):
    """How much of a resource an instance strands.

    Taking half of a node's cpu counts as taking half of its GPUs, and those that the instance does
    not hold are stranded.
    """
    total = 0
    for node, held in instance["members"] if "@" not in name else ():
        offered, items = capacities[node], devices.get(node, ())
        amounts = [r for r in held if offered.get(r) and r not in items and "@" not in r]
        parts = [Fraction(held[r]) / offered[r] for r in amounts]
        part = min(max(parts, default=0), 1)
        total += max(part * offered.get(name, 0) - Fraction(held.get(name, 0)), 0)
    return total


def ancestors(parents, tenant):
    return (parents[tenant], *ancestors(parents, parents[tenant])) if tenant in parents else ()


def borrowed(guarantees, parents, instances):
    """The instances that are not preemptible, and that no guarantee covers.

    An instance that has the key `is_borrowed` is judged by that key, and uses none of the
    guarantees.
    """
    given = [each for each in instances if each.get("is_borrowed")]
    instances = [each for each in instances if "is_borrowed" not in each]
    running = [
        eviction.Instance(
            "",
            e["tenant"],
            e["priority"],
            holds(e),
            e["preemptible"],
            ancestors=ancestors(parents, e["tenant"]),
        )
        for e in instances
    ]
    cover = eviction.covers({t: +Counter(each) for t, each in guarantees.items()}, running)
    pairs = zip(instances, running, strict=True)
    return [
        each for each, own in pairs if cover[own] is eviction.CELL and not own.preemptible
    ] + given


def committed(guarantees, parents, instances, name, tenant=eviction.CELL):
    """What a tenant is guaranteed of a resource, or what is committed below it if that is more.

    Its scoped guarantees are also guarantees of the whole resource.
    """
    tenants = {*guarantees, *parents, *parents.values(), *[each["tenant"] for each in instances]}
    children = [each for each in tenants if parents.get(each) == tenant]
    below = sum(holds(each)[name] for each in instances if each["tenant"] == tenant)
    below += sum(committed(guarantees, parents, instances, name, each) for each in children)
    own = guarantees.get(tenant, {})
    scoped = sum(own[k] for k in own if k.startswith(f"{name}@"))
    return Fraction(max(below, own.get(name, 0), scoped))
