"""Which node an instance takes."""

from math import inf

from tests.reference import room, tenants
from tests.reference.model import Run, held_by


def allocate(cell, request):
    if not room.fits(cell, request, cell.running):
        return False
    place(cell, request, tenants.rank(cell, request), beside_own=False)
    return True


def place(cell, request, rank, beside_own, has_evicted=False):
    """Takes the best node. A gang that evicts goes where that does the least harm."""
    for index in request.waiting[: request.size]:
        nodes = room.open_nodes(cell, request, cell.running, rank, beside_own)
        best = min(cost(cell, request, node) for node in nodes)
        placed = cell.expect("placed", request=request.id, index=index)
        assert placed["node"] in nodes, ("not open to it", placed, nodes)
        is_best = cost(cell, request, placed["node"]) == best
        assert is_best or (request.gang and has_evicted), ("not the best node", placed)
        cell.placements += 1
        end = cell.now + request.run_for
        cell.running.append(Run(request, index, placed["node"], cell.placements, end, None, end))
        request.waiting.remove(index)
    request.since = request.since if request.waiting else None


def cost(cell, request, node):
    """`pack` leaves GPUs free and takes the fullest node. `spread` takes the emptiest."""
    here = [each for each in cell.running if each.node == node]
    offers, used = cell.nodes[node]["resources"], held_by(here)
    fullness = round(sum(used[name] / offers[name] for name in request.resources), 6)
    if request.strategy == "spread":
        return fullness, len(here)
    is_scarce = "gpu" not in request.resources and offers.get("gpu", inf) < offers["cpu"]
    return offers["gpu"] - used["gpu"] if is_scarce else 0, -fullness, -len(here)
