"""A running scheduler's role and counters, for health checks and metrics."""

from bisect import bisect_left
from collections import Counter

from allot.common.retrier import Retrier
from consumers.broker import BrokerAway
from consumers.inbox import Inbox
from producers.relay import Relay
from scheduler.engine.engine import Engine
from scheduler.store.errors import StoreAway

LATENCY_BOUNDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)


class SchedulerStatus:
    def __init__(self) -> None:
        self.role = "starting"  # Then "standby", "loading" or "leader".
        self.retrier = Retrier(BrokerAway, StoreAway)
        self.engine: Engine | None = None
        self.inbox: Inbox | None = None
        self.relay: Relay | None = None
        self.decisions: Counter[type] = Counter()
        self.reloads: Counter[str] = Counter()
        self.latencies = [0] * (len(LATENCY_BOUNDS) + 1)
        self.latency_sum = 0.0

    def published(self, events: int, seconds: float) -> None:
        self.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += events
        self.latency_sum += events * seconds

    def step_down(self) -> None:
        self.engine = self.inbox = self.relay = None
        self.retrier.failing.clear()
