"""Nodes on which work keeps failing."""

from allot.views.types.nodes import Suspicion
from allot.views.values import moment
from scheduler.events.durations import timestamp
from scheduler.model.entities import Node


def suspicion(node: Node) -> Suspicion | None:
    if (health := node.health) is None or health.since is None:
        return None
    return Suspicion(
        since=timestamp(health.since),
        requests=list(health.requests),
        paused_until=moment(health.opens_at),
    )
