"""The results of a replay, as `simulate` prints and plots them."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from allot.files.jobs import DEFAULT_TENANT
from allot.simulation.cluster import Cluster, NeverRun
from allot.simulation.machine import Machine
from allot.simulation.schedule import (
    ScheduledJob,
    Waits,
    makespan,
    utilisation,
    waits,
    waits_by_size,
)
from allot.simulation.tenants import INTERVALS, TenantFigures, by_tenant
from scheduler.events.durations import timestamp
from scheduler.events.quantities import to_number
from scheduler.model.options import EngineOptions
from scheduler.specs.quotas import Part

_MOST_LISTED = 1000


class NeverRunGroup(Struct, kw_only=True):
    """A tenant's jobs that could not run for one reason, even on the idle cluster."""

    tenant: str
    reason: str
    jobs: int
    smallest: int
    first_line: int


class ReplaySummary(Waits, kw_only=True, omit_defaults=True):
    """The settings of a replay, its waits, and its use of the one resource that jobs ask for."""

    nodes: int
    resource: str
    capacity: int
    strategy: str
    queue_order: str
    hold_after: float
    dropped: dict[str, int]
    utilisation: float
    makespan: float
    by_size: dict[str, Waits]
    tenants: int | None = None
    interval: float | None = None  # The seconds in each step of a tenant's `use` and `waiting`.
    by_tenant: dict[str, TenantFigures] = {}


class MachineSummary(ReplaySummary, kw_only=True):
    """A replay of a log in the Standard Workload Format. It has tenants if the log has groups."""

    node_size: int


class ClusterSummary(ReplaySummary, kw_only=True):
    """A replay of GPU jobs."""

    half_life: float
    min_run: float
    grace: float
    start: str
    evictions: int
    never_run_total: int
    never_run: list[NeverRunGroup]


def machine_summary(
    machine: Machine, options: EngineOptions, schedule: list[ScheduledJob], dropped: dict[str, int]
) -> MachineSummary:
    summary = _summary("cpu", machine.cpu, machine.nodes, options, schedule, dropped)
    if any(each.job.tenant != DEFAULT_TENANT for each in schedule):
        _add_tenants(summary, schedule)
    return MachineSummary(**asdict(summary), node_size=machine.node_size)


def cluster_summary(
    cluster: Cluster,
    options: EngineOptions,
    schedule: list[ScheduledJob],
    dropped: dict[str, int],
    never: NeverRun,
) -> ClusterSummary:
    summary = _summary("gpu", cluster.gpus, cluster.nodes, options, schedule, dropped)
    _add_tenants(summary, schedule)
    for name, each in summary.by_tenant.items():
        if quota := cluster.quotas.get(name):
            guaranteed = quota.promised.get(Part("gpu"))
            limit = next((own.amount for own in quota.limits if own.resource == "gpu"), None)
            each.guaranteed = to_number(guaranteed) if guaranteed else None
            each.limit = to_number(limit) if limit else None
    return ClusterSummary(
        **asdict(summary),
        half_life=options.half_life,
        min_run=options.min_run,
        grace=cluster.grace,
        start=timestamp(schedule[0].job.submitted),
        evictions=sum(len(each.pauses) for each in schedule),
        never_run_total=never_run_total(never),
        never_run=never_run_groups(never),
    )


def never_run_total(never: NeverRun) -> int:
    return sum(map(len, never.values()))


def never_run_groups(never: NeverRun) -> list[NeverRunGroup]:
    """The largest groups of jobs that could never run."""
    groups = sorted(never.items(), key=lambda group: (-len(group[1]), group[0]))
    return [
        NeverRunGroup(
            tenant=tenant,
            reason=reason,
            jobs=len(jobs),
            smallest=min(job.size for job in jobs),
            first_line=min(job.number for job in jobs),
        )
        for (tenant, reason), jobs in groups[:_MOST_LISTED]
    ]


def _summary(
    resource: str,
    capacity: int,
    nodes: int,
    options: EngineOptions,
    schedule: Sequence[ScheduledJob],
    dropped: dict[str, int],
) -> ReplaySummary:
    return ReplaySummary(
        **asdict(waits(schedule)),
        nodes=nodes,
        resource=resource,
        capacity=capacity,
        strategy=options.strategy,
        queue_order=options.queue_order,
        hold_after=options.hold_after,
        dropped=dropped,
        utilisation=utilisation(schedule, capacity),
        makespan=makespan(schedule),
        by_size=waits_by_size(schedule),
    )


def _add_tenants(summary: ReplaySummary, schedule: Sequence[ScheduledJob]) -> None:
    summary.tenants = len({each.job.tenant for each in schedule})
    summary.interval = summary.makespan / INTERVALS
    summary.by_tenant = by_tenant(schedule, _MOST_LISTED)
