"""What is particular to a service in the reason that it, or a caller, waits."""

from collections import Counter

from scheduler.explain.wording import plural
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Request, Resolve, Service, Waiter

_MOST_INSTANCES_READ = 1000
_TOO_FAR, _FULL = "out of reach", "full"


def at_its_limit(cell: Cell, service: Service, resolve: Resolve) -> str:
    """Why none of a service's instances takes a caller, when it may start no more."""
    instances, spec = service.request.placed(), service.spec
    counts = Counter(
        [_obstacle(cell, service, resolve, each) for each in instances[:_MOST_INSTANCES_READ]]
    )
    found = f"{spec.name} has {plural(len(instances), 'instance')}"
    if counts.keys() <= {_TOO_FAR}:
        return f"{found}, the most that it may, and none meets the caller's needs"
    told = ", ".join(f"{count:,} {obstacle}" for obstacle, count in counts.most_common())
    return f"{found}, the most that it may, and none can take the caller ({told})"


def fewest_callers(cell: Cell, service: Service, resolve: Resolve) -> int | None:
    """The fewest callers of any instance that refuses this caller only because it is full."""
    instances = service.request.placed()[:_MOST_INSTANCES_READ]
    full = [each for each in instances if _obstacle(cell, service, resolve, each) == _FULL]
    return min([service.table.callers.item(each.index) for each in full], default=None)


def _obstacle(cell: Cell, service: Service, resolve: Resolve, instance: Allocation) -> str:
    need = service.need_of(resolve.query)
    if instance.id in resolve.query.avoid:
        return "avoided, but used by others"
    if not service.table.is_open[instance.index]:
        return "leaving"
    if instance.id in service.table.outdated and service.spec.await_start and not instance.started:
        return "outdated"
    if instance.node.down:
        return "on a node that is down"
    is_in_reach = cell.paths.meeting(need, cell.links.left)[instance.node.row]
    return _FULL if is_in_reach and service.spec.callers_per_instance else _TOO_FAR


def no_successor(service: Service) -> str:
    """Why an outdated instance stays, if `max_instances` is the cause."""
    running = len(service.request.allocations)
    if service.missing or running < service.spec.max_instances + service.spec.max_unavailable:
        return ""
    found = f"{service.spec.name} has {plural(running, 'instance')}, some of them outdated"
    return f"{found}, and max_instances lets no successor start"


def why_an_instance_is_wanted(waiter: Waiter) -> str:
    """What a service wants an instance for, when it waits under its own id."""
    if not (isinstance(waiter, Request) and (service := waiter.service) and service.wanted):
        return ""
    if service.missing:
        return f"It lacks {service.missing:,} of min_instances {service.spec.min_instances:,}"
    return "An outdated instance keeps its callers until its successor can start"


def why_paused(service: Service) -> str | None:
    """Why a service's rollout does not go on, and what would let it."""
    if (pause := service.pause) is None or not service.is_rolling_out:
        return None
    paused = f"The rollout is paused, because the new instance {pause.allocation} on {pause.node}"
    if not service.is_paused:
        return f"{paused} exited before it had started. It goes on once another has started"
    cause = "was avoided by a caller" if pause.cause == "avoided" else "exited"
    return f"{paused} {cause}. The old instances keep serving until the service is changed again"
