"""`prefer_same`, for the one label that histories have. It only ranks the nodes that have room."""

from collections import Counter
from itertools import combinations

from tests.reference import room, suspects


def zone_of(cell, node):
    return cell.nodes[node]["labels"]["zone"]


def choices(cell, demand, nodes):
    """A list of the candidate nodes for each of the equally good choices of zones."""
    request = demand.request
    if not request.prefer_same:
        return [nodes]
    in_use = {zone_of(cell, each.node) for each in cell.runs_of(request)}
    if request.gang:  # A gang's zones are chosen for all members, by all the room open to it.
        found = best_zones(cell, demand, room.open_nodes(cell, demand), in_use)
    elif in_use & {zone_of(cell, each) for each in nodes}:
        found = [in_use]
    else:
        found = best_zones(cell, demand, nodes, in_use)
    return [[each for each in nodes if zone_of(cell, each) in zones] or nodes for zones in found]


def best_zones(cell, demand, nodes, in_use):
    """The fewest new zones that have room for all that waits, and of those the fullest."""
    slots = Counter()
    for node in nodes:
        if not (demand.request.gang and node in suspects.suspects(cell)):
            free = room.free_on(cell, demand, node)
            slots[zone_of(cell, node)] += room.slots(demand.request, free)
    wanted = min(len(demand.request.waiting), slots.total())
    sets = [set(each) for size in range(3) for each in combinations(slots, size)]
    enough = [each for each in sets if sum(map(slots.get, each)) >= wanted]

    def cost(zones):
        return len(zones - in_use), sum(map(slots.get, zones - in_use))

    return [each for each in enough if cost(each) == min(map(cost, enough))]
