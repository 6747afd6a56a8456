"""A running scheduler's role and counters, for health checks and metrics."""

from bisect import bisect_left
from collections import Counter
from typing import get_args

from msgspec import Struct

from allot.common.retrier import Retrier
from consumers.broker import BrokerAway
from consumers.inbox import Inbox
from producers.relay import Relay
from scheduler.events.outbound import OutboundEvent
from scheduler.store.errors import StoreAway

LATENCY_BOUNDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)


class StatusReport(Struct):
    """A scheduler's status at one moment, for the process that serves HTTP."""

    role: str
    is_ready: bool  # A standby is ready, or a rollout would wait on it.
    failing: list[str]  # The calls that are being retried.
    decisions: dict[str, int]  # By the type of event.
    reloads: dict[str, int]  # By cause.
    latencies: list[int]  # A count for each of LATENCY_BOUNDS, and one for the rest.
    latency_sum: float
    lag: dict[str, int] | None  # By partition. It is None unless the scheduler leads.
    unpublished: int | None  # Events in the outbox. It is None unless the scheduler leads.


class SchedulerStatus:
    def __init__(self) -> None:
        self.role = "starting"  # Then "standby", "loading" or "leader".
        self.retrier = Retrier(BrokerAway, StoreAway)
        self.inbox: Inbox | None = None
        self.relay: Relay | None = None
        self.decisions: Counter[type] = Counter()
        self.reloads: Counter[str] = Counter()
        self.latencies = [0] * (len(LATENCY_BOUNDS) + 1)
        self.latency_sum = 0.0

    def report(self) -> StatusReport:
        is_serving = self.role == "leader" and self.inbox is not None and self.inbox.is_open
        return StatusReport(
            role=self.role,
            is_ready=(is_serving or self.role == "standby") and not self.retrier.failing,
            failing=sorted(self.retrier.failing),
            decisions={c.__struct_config__.tag: self.decisions[c] for c in get_args(OutboundEvent)},
            reloads=dict(self.reloads),
            latencies=self.latencies,
            latency_sum=self.latency_sum,
            lag=dict(self.inbox.lag) if self.inbox else None,
            unpublished=self.relay.events if self.relay else None,
        )

    def published(self, events: int, seconds: float) -> None:
        self.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += events
        self.latency_sum += events * seconds

    def step_down(self) -> None:
        self.inbox = self.relay = None
        self.retrier.failing.clear()
