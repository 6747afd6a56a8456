"""Which node and which items an instance takes."""

from dataclasses import replace
from math import inf

from tests.reference import closures, domains, room, stranding, suspects, unavailable
from tests.reference.model import BOOKING, Run, held_by, resource_of


def allocate(cell, demand):
    if not room.fits(cell, demand):
        return False
    place(cell, demand)
    return True


def allocate_beside_awaited(cell, request):
    """Places an instance that awaits no victims, while others of its request do await theirs.

    The node and the alternative that were chosen for the others do not bind it.
    """
    if request.gang or not 0 < len(cell.awaited(request)) < len(request.waiting):
        return False
    return allocate(cell, room.Demand.of(cell, request, beside_own=True))


def place(cell, demand, has_evicted=False):
    placed = take_nodes(cell, demand, has_evicted)
    announce(cell, placed)
    return placed


def take_nodes(cell, demand, has_evicted=False):
    """Takes the best node. A gang that evicts goes where that does the least harm."""
    request, placed, members = demand.request, [], demand.members()
    replaced = [each.index for each in demand.replaces]
    indexes = replaced + [each for each in request.waiting if each not in replaced]
    # A gang is planned in that order, and published by index.
    events = {
        each["index"]: each for each in cell.upcoming(type="placed", request=request.owner.id)
    }
    for index, member in zip(indexes, members, strict=False):
        assert index in events, ("it should be placed", request.id, index, cell.engine)
        node, grants = events[index]["node"], events[index]["grants"]
        nodes = room.open_nodes(cell, member)
        if stranding.applies(cell, request):
            nodes = [n for n in nodes if leaves_room(cell, demand, placed, n, nodes[n])]
        assert node in nodes, ("not open to it", events[index], nodes)
        is_best = node in best_nodes(cell, member, nodes)
        assert is_best or (request.gang and has_evicted), ("not the best node", events[index])
        check_items(cell, member, node, grants)
        placed.append(start(cell, request, index, node, grants))
    return placed


def leaves_room(cell, demand, placed, node, grants):
    """Whether the next member strands little enough there, with the rest of its gang."""
    run = room.supposed(demand, node, grants)
    with cell.supposing(running=[*cell.running, run]):
        return room.all_fit(cell, demand, [*placed, run])


def start(cell, request, index, node, grants):
    cell.placements += 1
    end, owner = request.ends_at(cell.now), request.owner
    run = Run(owner, index, node, grants, cell.placements, cell.now, end, end, owner.revision)
    cell.running.append(run)
    cell.seen["later alternative"] += bool(run.alternative.number)
    request.waiting.remove(index)
    unavailable.placed(cell, run)
    return run


def announce(cell, runs):
    is_gang = any(each.request.gang for each in runs)
    for run in sorted(runs, key=lambda each: each.index) if is_gang else runs:
        about = {"request": run.request.id, "index": run.index, "allocation": f"a-{run.number}"}
        about["alternative"] = run.alternative.number
        cell.expect("placed", node=run.node, grants=run.grants, ends_at=run.ends_at, **about)


def check_items(cell, demand, node, grants):
    """Checks the items that the engine granted.

    Any free items will do, but a share must take the fullest item that has room, unless a
    reservation or a drain affects the choice.
    """
    request, free = demand.request, room.free_on(cell, demand, node)
    room.check_grants(request, grants, free)
    lasting = room.free_on(cell, replace(demand, is_in_place=True), node)
    for key, share in grants.items():
        if "/" in key:
            cell.seen["share" if share < 1 else "item"] += 1
            others = [k for k in free if resource_of(k) == resource_of(key) and free[k] >= share]
            if share < 1 and free == lasting and not any(k.node == node for k in cell.kept):
                assert free[key] == min(free[k] for k in others), ("not the fullest item", grants)


def best_nodes(cell, demand, nodes):
    """The least risk comes first, then `prefer_same`, and then the strategy."""
    nodes = least(nodes, lambda node: risks(cell, demand, node))
    return [
        best
        for each in domains.choices(cell, demand, nodes)
        for best in least(each, lambda node: by_strategy(cell, demand, node))
    ]


def least(nodes, cost):
    costs = {each: cost(each) for each in nodes}
    return [each for each in nodes if costs[each] == min(costs.values())]


def risks(cell, demand, node):
    """The risks of placing on a node, as a sort key with the most important risk first."""
    failed_on = demand.request.owner.failed_on
    failures = inf if [node] == list(failed_on)[-1:] else failed_on.get(node, 0)
    return node in suspects.suspects(cell), will_be_ended(cell, demand, node), failures


def will_be_ended(cell, demand, node):
    """Whether preemptible work would run into a planned drain or a booking there."""
    if not demand.request.preemptible:
        return False
    if closures.next_drain(cell, node) < demand.ends_at:
        return True
    here = [each for each in cell.running if each.node == node]
    booked = [each for each in cell.kept if each.kind == BOOKING and each.node == node]
    whole, free = replace(demand, is_in_place=True), {}
    for key, capacity in cell.nodes[node]["offers"].items() if booked else ():
        at = room.moments(cell, whole, resource_of(key), booked)
        is_closed = closures.is_closed(cell, node, key)
        free[key] = 0 if is_closed else capacity - room.most_taken(key, here, booked, at)
    return bool(booked) and room.choose(demand.request, free) is None


def by_strategy(cell, demand, node):
    """`pack` leaves devices free and takes the fullest node. `spread` takes the emptiest.

    What an instance replaces does not count, even while that is stopping.
    """
    request, replaced = demand.request, [each.number for each in demand.replaces]
    here = [each for each in cell.running if each.node == node and each.number not in replaced]
    offers, used = cell.nodes[node]["resources"], held_by(here)
    fullness = round(sum(used[name] / offers[name] for name in request.resources), 6)
    if request.strategy == "spread":
        return fullness, len(here), len(offers)
    fewest = min(offers[name] for name in request.resources)
    scarce = [name for name in offers if name not in request.resources and offers[name] < fewest]
    devices = sum(offers[name] - used[name] for name in {*cell.nodes[node]["devices"], *scarce})
    return devices, -fullness, -len(here), len(offers)
