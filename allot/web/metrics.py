"""Prometheus metrics. Only the leader reports the cell's state, so that sums are right."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from heapq import nlargest
from itertools import accumulate, islice
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from allot.server.status import LATENCY_BOUNDS, StatusReport
from allot.views import stopping
from allot.views.cordons import closed_counts
from allot.views.idle_gpus import GPU, idle_gpus
from allot.views.overview import resource_use
from allot.views.resources import resource
from allot.views.tenants import Tenants
from allot.views.types.nodes import NODE_STATUSES
from allot.views.types.tenants import TenantView
from scheduler.model.cell import Cell
from scheduler.model.entities import Waiter
from scheduler.policy import order

_AGES = (10, 60, 600, 3600, 86400)
_ITEM_STATUSES = ("cordoned", "draining", "cleaning")
_MOST_SERIES = 2000  # In each metric by tenant, since any request can name a new tenant.
_RESOURCE_FIGURES = {
    "capacity": "What is offered",
    "used": "What is held",
    "out_of_use": "What nobody holds of cordoned, draining and uncleaned items",
}
_TENANT_FIGURES = {
    "guaranteed": "What a tenant is guaranteed.",
    "used": "What a tenant and those below it hold, over nodes and pools.",
    "borrowed": "A tenant's use above its guarantee.",
    "lent": "A tenant's idle guarantee that others use.",
}
_CELL_FIGURES = {
    "guaranteed": "The sum of all guarantees, which is above the capacity if overcommitted.",
    "capacity": "All that nodes and pools offer of a guaranteed resource, down nodes too.",
}
_STRANDED_GPUS = (
    "Idle GPUs with no cpu or memory left. If a node has 8 GPUs and 64 cpu, each GPU stands for 8 "
    "cpu, so 7 idle GPUs with 16 free cpu count as 5 stranded. `cores` count as cpu, and a GPU "
    "counts once, under the resource of which its node has the smallest part left."
)
_RELOADS = {"Refused": "refused", "Fenced": "fenced", "Reload": "restored", "EngineFault": "fault"}


class _Families(Collector):
    def __init__(self, cell: str) -> None:
        self._cell = cell
        self._families: list[Metric] = []

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)

    def add(
        self,
        name: str,
        meaning: str,
        values: Mapping[Any, float] | float,
        *labels: str,
        kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily,
    ) -> None:
        family = kind(f"allot_{name}", meaning, labels=["cell", *labels])
        for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
            family.add_metric(
                [self._cell, *(key if isinstance(key, tuple) else [key])], float(value)
            )
        self._families.append(family)

    def add_histogram(self, name: str, meaning: str, counts: Iterable[int], total: float) -> None:
        family = HistogramMetricFamily(f"allot_{name}", meaning, labels=["cell"])
        bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
        family.add_metric([self._cell], list(zip(bounds, accumulate(counts), strict=True)), total)
        self._families.append(family)

    def text(self, scheduler_pid: int | None = None) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        if scheduler_pid:
            ProcessCollector(pid=lambda: scheduler_pid, registry=registry)
        return generate_latest(registry)


def of_scheduler(name: str, status: StatusReport, pid: int) -> bytes:
    found, counter = _Families(name), CounterMetricFamily
    found.add("leader", "1 on the scheduler that leads the cell.", status.role == "leader")
    found.add("troubles", "Calls to Kafka or Redis that are failing.", len(status.failing))
    found.add("decisions", "Events committed.", status.decisions, "type", kind=counter)
    reloads = {label: status.reloads.get(cause, 0) for cause, label in _RELOADS.items()}
    meaning = "Times that the cell in memory was dropped. `restored` follows a repair of Redis."
    found.add("reloads", meaning, reloads, "why", kind=counter)
    meaning = "From fetching a batch to Kafka's acknowledgement of each event that it caused."
    found.add_histogram("decision_latency_seconds", meaning, status.latencies, status.latency_sum)
    if status.lag is not None and status.unpublished is not None:
        lag = {key.rpartition(":")[::2]: n for key, n in status.lag.items()}
        found.add("lag_records", "Records not yet decided.", lag, "topic", "partition")
        found.add("outbox_events", "Events committed and not yet published.", status.unpublished)
    return found.text(scheduler_pid=pid)


def of_cell(name: str, cell: Cell) -> bytes:
    found, usage = _Families(name), resource_use(cell)
    statuses = dict.fromkeys(NODE_STATUSES, 0) | Counter(n.status for n in cell.nodes.values())
    found.add("epoch", "The epoch, which grows when commits were lost.", cell.epoch)
    found.add("nodes", "The number of nodes.", statuses, "status")
    found.add("suspect_nodes", "Nodes on which work keeps failing at once.", len(cell.suspects))
    found.add("allocations", "Instances that have a node.", stopping.running_count(cell))
    _add_stopping(found, cell)
    pools = {name: resource(cell, each) for name, each in cell.pools.resources.items()}
    for figure, meaning in _RESOURCE_FIGURES.items():
        values = {name: getattr(each, figure) or 0 for name, each in usage.items()}
        found.add(
            f"resource_{figure}", f"{meaning}, on nodes that are not down.", values, "resource"
        )
        values = {name: getattr(each, figure) or 0 for name, each in pools.items()}
        found.add(f"pool_{figure}", f"{meaning}, in a pool.", values, "pool")
    closed = Counter(dict.fromkeys(_ITEM_STATUSES, 0))
    for node in cell.items.by_node:
        closed.update(closed_counts(cell, node))
    found.add("closed_items", "Items of nodes and pools that take no new work.", closed, "status")
    _add_tenants(found, cell)
    _add_waiting(found, queue := order.waiting(cell))
    _add_tenant_waits(found, cell, queue)
    if GPU in cell.offered:
        idle, stranded = idle_gpus(cell)
        found.add("idle_gpus", "Whole items of `gpu` that are free, and open to new work.", idle)
        found.add("stranded_gpus", _STRANDED_GPUS, stranded, "lack")
    return found.text()


def _add_stopping(found: _Families, cell: Cell) -> None:
    counts = {(holder, late): 0 for holder in ("node", "client") for late in ("false", "true")}
    for terms in filter(None, map(stopping.handover, stopping.in_cell(cell))):
        counts[terms.holder, str(terms.overdue).lower()] += 1
    meaning = "Released allocations whose holder has yet to confirm that it has stopped."
    found.add("stopping_allocations", meaning, counts, "holder", "overdue")


def _add_tenants(found: _Families, cell: Cell) -> None:
    tenants = Tenants(cell, time.time())
    with_quota = sorted(name for name, each in cell.tenants.items() if each.quota)
    views = [tenants.figures(name) for name in with_quota]
    for figure, key, meaning in (
        ("used", "used", "A tenant's use of a resource that its quota limits."),
        ("limit", "limits", "A limit of a tenant's quota."),
    ):
        sums = {(t.tenant, r): getattr(t, key).get(r, 0) for t in views for r in t.limits}
        found.add(f"quota_{figure}", meaning, sums, "tenant", "resource")
    highest = {t.tenant: t.max_priority for t in views if t.max_priority is not None}
    found.add(
        "quota_max_priority", "The highest priority that is allowed.", _bounded(highest), "tenant"
    )
    for figure, meaning in (
        ("used", "The use of a scoped limit."),
        ("limit", "A scoped limit, by its `number` in the quota and its `scope` in words."),
    ):
        scoped = {
            (t.tenant, each.resource, str(number), each.name): getattr(each, figure)
            for t in views
            for number, each in enumerate(t.scoped_limits)
        }
        labels = ("tenant", "resource", "number", "scope")
        found.add(f"quota_scoped_{figure}", meaning, _bounded(scoped), *labels)
    if cell.fair_quotas:
        others = sorted(tenants.names.difference(with_quota))[:_MOST_SERIES]
        _add_shares(found, tenants, views + [tenants.figures(name) for name in others])


def _add_shares(found: _Families, tenants: Tenants, views: list[TenantView]) -> None:
    found.add("tenants", "The number of tenants that have a quota or work.", len(tenants.names))
    guarantees = tenants.guarantees()
    for figure, meaning in _CELL_FIGURES.items():
        totals = {name: getattr(each, figure) for name, each in guarantees.items()}
        found.add(f"cell_{figure}", meaning, totals, "resource")
    for figure in ("weight", "share"):
        values = {t.tenant: getattr(t, figure) for t in views}
        found.add(f"tenant_{figure}", f"A tenant's {figure}.", _bounded(values), "tenant")
    for figure, meaning in _TENANT_FIGURES.items():
        sums = {
            (t.tenant, name): getattr(t, figure).get(name, 0)
            for t in views
            for name in t.guaranteed | t.used
            if figure == "used" or name in guarantees
        }
        found.add(f"tenant_{figure}", meaning, _bounded(sums), "tenant", "resource")


def _bounded(series: Mapping[Any, float]) -> dict[Any, float]:
    return dict(islice(series.items(), _MOST_SERIES))


def _add_waiting(found: _Families, queue: list[Waiter]) -> None:
    now = time.time()
    counts: Counter[tuple[str, str]] = Counter()
    older: Counter[tuple[str, str]] = Counter()
    oldest: dict[str, float] = {}
    for waiter in queue:
        if (pending := waiter.last_pending) and waiter.since:
            age = now - waiter.since
            counts[pending.cause, str(pending.possible).lower()] += 1
            oldest[pending.cause] = max(oldest.get(pending.cause, 0), age)
            for bound in _AGES:
                older[pending.cause, str(bound)] += age > bound
    found.add("waiting_requests", "Requests that wait.", counts, "cause", "possible")
    found.add(
        "waiting_longer", "Requests that have waited over `seconds`.", older, "cause", "seconds"
    )
    found.add("waiting_oldest_seconds", "The longest wait.", oldest, "cause")


def _add_tenant_waits(found: _Families, cell: Cell, queue: list[Waiter]) -> None:
    """Adds each tenant's own waits. If there are too many series, the longest waits are kept."""
    now, ages = time.time(), dict[tuple[str, str], list[float]]()
    for waiter in queue:
        if waiter.last_pending and waiter.since and (tenant := order.tenant_of(cell, waiter)):
            subject = tenant, waiter.last_pending.cause
            ages.setdefault(subject, []).append(max(now - waiter.since, 0))
    longest = nlargest(_MOST_SERIES, ages, key=lambda each: max(ages[each]))
    for name, meaning, figure in (
        ("requests", "How many of a tenant's own requests wait.", len),
        ("seconds", "The sum of those requests' waits so far.", sum),
        ("oldest_seconds", "The longest of those requests' waits.", max),
    ):
        values = {each: figure(ages[each]) for each in longest}
        found.add(f"tenant_waiting_{name}", meaning, values, "tenant", "cause")
