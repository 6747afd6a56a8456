"""What holds back a service's rollout and drains: a pause, and the instances that are out."""

from collections.abc import Iterable

from scheduler.actions.context import Context
from scheduler.model.change_set import NodeChanged
from scheduler.model.entities import Allocation, Service
from scheduler.model.service_instances import Out, Pause


def note_started(ctx: Context, service: Service, instance: Allocation) -> None:
    if instance.id in service.table.outdated:
        ctx.tx.record(NodeChanged(instance.node))  # A caller that waits may now have it.
    elif service.pause and not service.is_paused:
        set_pause(ctx, service, None)
    count_back_in(ctx, service)
    if service.table.outdated or service.request.unsettled:
        ctx.enqueue(service.request)


def note_exited(ctx: Context, service: Service, instance: Allocation) -> None:
    """Pauses the rollout if an instance of the new definition exits though it had no notice."""
    if not (instance.notice or instance.handover):
        is_early = service.expects_start and not instance.started
        _pause_for(ctx, service, instance, "not_started" if is_early else "exited")


def note_avoided(ctx: Context, service: Service, names: Iterable[str]) -> None:
    """Pauses the rollout if a caller has begun to avoid an instance of the new definition."""
    for instance in map(ctx.cell.allocations.get, names):
        if instance and instance.request is service.request and not instance.handover:
            _pause_for(ctx, service, instance, "avoided")


def set_pause(ctx: Context, service: Service, pause: Pause | None) -> None:
    ctx.tx.edit(service.request)
    service.pause = pause


def take_out(ctx: Context, service: Service, old: Allocation) -> None:
    """Counts an instance against `max_unavailable`. Call it before a drain moves the instance."""
    ctx.tx.edit(service.request)
    service.out = {**service.out, old.id: Out(ctx.tx.now, old.started)}


def first_without_successor(service: Service) -> str | None:
    """The drained instance whose place the service's next new instance takes."""
    return next((name for name in service.out if name not in service.table.successors), None)


def count_back_in(ctx: Context, service: Service | None) -> None:
    """Forgets the drained instances whose successor has started, or that need no successor."""
    if service is None or not service.out:
        return
    still = {name: out for name, out in service.out.items() if _is_out(ctx, service, name, out)}
    if len(still) < len(service.out):
        ctx.enqueue(ctx.tx.edit(service.request))
        service.out = still


def _is_out(ctx: Context, service: Service, name: str, out: Out) -> bool:
    must_report = service.spec.await_start or out.had_started
    if successor := service.table.successors.get(name):
        return must_report and not successor.started
    if (old := ctx.cell.allocations.get(name)) and not old.handover:
        return True
    if service.serving(must_report=must_report) < service.spec.min_instances:
        return True
    # Only a caller that began to wait after the drain is waiting because of the drain. Callers
    # are answered by arrival, so a search from the latest finds one that waits soonest.
    return any(
        not each.answered and (each.since is None or each.since >= out.since)
        for each in reversed(ctx.resolves_by_service.get(service.spec.name, {}))
    )


def _pause_for(ctx: Context, service: Service, instance: Allocation, cause: str) -> None:
    if service.is_rolling_out and not (service.is_paused or instance.id in service.table.outdated):
        set_pause(ctx, service, Pause(cause, instance.id, instance.node.id))
        ctx.enqueue(service.request)
