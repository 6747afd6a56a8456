"""Nodes on which everything fails at once. They rank last, and try one instance at a time."""

from dataclasses import dataclass, field
from math import ceil, inf

MINUTE, HOUR = 60, 3600


@dataclass
class Health:
    requests: list = field(default_factory=list)  # The requests that failed in a row.
    failed_at: float = 0
    since: float | None = None  # When it became suspect.
    pause: float = 0
    opens_at: float = inf
    placements: float | None = None  # The number of placements before its pause ended.


def suspects(cell):
    return [name for name, each in cell.health.items() if each.pause]


def paused(cell):
    """The suspect nodes that take no work: they are in a pause, or run a trial instance."""
    return {name for name in suspects(cell) if not takes_a_trial(cell, name)}


def takes_a_trial(cell, name):
    last = cell.health[name].placements
    return last is not None and all(each.number <= last for each in running_on(cell, name))


def running_on(cell, name):
    return [each for each in cell.running if each.node == name and each.released_at == inf]


def most(cell):
    return ceil(len(cell.nodes) / 10) if len(cell.nodes) > 1 else 0


def failed(cell, run):
    if cell.now - (run.started_at or run.placed_at) >= MINUTE:
        clear(cell, run.node)
        return
    health = cell.health.setdefault(run.node, Health())
    health.requests, health.failed_at = [*health.requests, run.request.id], cell.now
    if health.pause:
        if health.placements is not None and run.number > health.placements:
            pause(cell, health, min(2 * health.pause, HOUR))
    elif len(set(health.requests)) >= 3 and len(suspects(cell)) < most(cell):
        health.since = cell.now
        pause(cell, health, MINUTE)
        cell.seen["suspect"] += 1


def pause(cell, health, seconds):
    health.pause, health.opens_at, health.placements = seconds, cell.now + seconds, None
    cell.is_upset = True


def clear(cell, name):
    cell.health.pop(name, None)


def keep_to_the_most(cell):
    in_order = sorted(suspects(cell), key=lambda name: (cell.health[name].since, name))
    for name in in_order[most(cell) :]:
        clear(cell, name)


def proven_at(cell, name):
    """When a node's failures are forgotten, which is once some work there has run for a minute.

    On a node that reports, that minute counts from `started`.
    """
    reports = cell.nodes[name].get("reports")
    runs = [each for each in running_on(cell, name) if each.started_at or not reports]
    moments = [(each.started_at or each.placed_at) + MINUTE for each in runs]
    return min([each for each in moments if each > cell.health[name].failed_at], default=inf)


def end_pause(cell, health):
    health.opens_at, health.placements = inf, cell.placements
