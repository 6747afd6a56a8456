"""No victim is needless under `max_skew`, where an eviction on one node can open another.

The reference scheduler does not know that filter, so these cells have a judge of their own.
"""

from collections import Counter
from random import Random

from tests.support.cell import allocate, node
from tests.support.rig import Rig

ZONES = {"n0": "x", "n1": "x", "n2": "x", "n3": "y"}
CPU = 4


def fits(asked, running):
    """`running` lists each job's node, its cpu, and whether it is in the group."""
    members = Counter(dict.fromkeys(ZONES.values(), 0))
    members.update(ZONES[where] for where, _, is_member in running if is_member)
    for name, zone in ZONES.items():
        used = sum(cpu for where, cpu, _ in running if where == name)
        if used + asked <= CPU and members[zone] == min(members.values()):
            return True
    return False


def only(name):
    return [{"label": "name", "op": "==", "value": name}]


def victims_in(seed):
    random, rig, running = Random(seed), Rig(), {}
    for name, zone in ZONES.items():
        rig.send(node(name, cpu=CPU) | {"labels": {"zone": zone, "name": name}})
    rig.send(allocate("fixed", cpu=CPU) | {"preemptible": False, "constraints": only("n3")})
    running["fixed"] = "n3", CPU, False
    for number in range(6):
        cpu, is_member = random.choice([1, 1, 2]), random.random() < 0.2
        where = random.choice(["n0", "n0", "n0", "n1", "n1", "n2"])
        if cpu + sum(each[1] for each in running.values() if each[0] == where) <= CPU:
            job = allocate(f"r{number}", cpu=cpu) | ({"group": "g"} if is_member else {})
            rig.send(job | {"constraints": only(where)})
            running[job["id"]] = where, cpu, is_member

    asked = random.choice([3, 4])
    terms = {"group": "g", "priority": 1, "spread": [{"label": "zone", "max_skew": 1}]}
    published = rig.send(allocate("new", cpu=asked) | terms)

    victims = {each["request"] for each in published if each["type"] == "released"}
    staying = [each for name, each in running.items() if name not in victims]
    assert fits(asked, staying) == bool(rig.cell.requests["new"].allocations), seed
    for each in victims:
        assert not fits(asked, [*staying, running[each]]), (seed, f"{each} could be spared")
    return len(victims)


def test_no_victim_could_be_spared():
    assert sum(map(victims_in, range(100))) > 30
