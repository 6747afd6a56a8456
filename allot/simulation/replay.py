"""Replaying a log's jobs through the engine, on a clock that jumps from event to event."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from math import inf
from typing import Any, Protocol

from msgspec import structs

from allot.files.jobs import Job
from allot.simulation.schedule import ScheduledJob
from allot.simulation.simulator import Simulator
from scheduler.events.outbound import Evicting, OutboundEvent, Placed, Rejected, Released
from scheduler.model.cell import Cell
from scheduler.model.options import EngineOptions

_EPOCH = 1e9  # The engine's clock at a log's second 0, since the engine takes 0 for "never".


class Setup(Protocol):
    """What jobs run on: a `Machine` or a `Cluster`."""

    def setup_events(self) -> list[dict[str, Any]]: ...

    def allocate_event(self, name: str, job: Job) -> dict[str, Any]: ...


def replay(
    jobs: Sequence[Job],
    setup: Setup,
    options: EngineOptions | None = None,
    progress: Callable[[int], None] | None = None,
) -> list[ScheduledJob]:
    """Runs jobs that are sorted by submit time, and returns when each one ran.

    `progress` is given the number that have ended, whenever it grows.
    """
    run = Replay(setup, options)
    for job in jobs:
        run.submit(job)
    while (ended := run.ended) < len(jobs):
        run.step()
        if progress and run.ended > ended:
            progress(run.ended)
    return run.schedule()


@dataclass(slots=True)
class _Running:
    """A job since its last start."""

    allocations: list[str] = field(default_factory=list)
    has_notice: bool = False


class Replay:
    """A replay in progress. A request is named by its job's index, since numbers can repeat."""

    def __init__(self, setup: Setup, options: EngineOptions | None = None) -> None:
        options = structs.replace(options or EngineOptions(), publishes_pending=False)
        self.now = 0.0  # In the log's seconds.
        self.ended = 0
        self._setup, self._simulator = setup, Simulator(Cell(), _EPOCH, options)
        self._jobs: list[Job] = []
        self._arrivals = deque[tuple[float, int]]()
        self._ends: list[tuple[float, int]] = []  # A heap. It may have stale ends of evicted jobs.
        self._started: dict[int, ScheduledJob] = {}
        self._running: dict[int, _Running] = {}
        self._evicted_at: dict[int, float] = {}
        self._record(self._simulator.send(setup.setup_events()))

    def submit(self, job: Job) -> None:
        """Adds a job, whose submit time is neither before `now` nor before the last job's."""
        self._arrivals.append((_on_clock(job.submitted), len(self._jobs)))
        self._jobs.append(job)

    def schedule(self) -> list[ScheduledJob]:
        """Returns the jobs that have started, each as if it were not evicted again."""
        return [self._started[index] for index in sorted(self._started)]

    def step(self) -> list[Job]:
        """Jumps to the next end, arrival or timer, and returns the jobs that first start then."""
        arrivals = self._arrivals
        now = min(self._next_end(), arrivals[0][0] if arrivals else inf, self._simulator.next_due)
        if now == inf:
            raise RuntimeError("the engine left jobs waiting on an idle machine")
        now = max(now, self._simulator.now)  # A job that is submitted now has a rounded time.
        self.now = round(now - _EPOCH, 3)
        exits: list[dict[str, Any]] = []
        requests: list[dict[str, Any]] = []
        while self._next_end() <= now:
            running = self._running.pop(index := heappop(self._ends)[1])
            self.ended += 1
            if running.has_notice:  # After a notice, `exited` would put it back in the queue.
                requests.append({"type": "release", "id": str(index)})
            else:
                exits += [{"type": "exited", "allocation": each} for each in running.allocations]
        while arrivals and arrivals[0][0] <= now:
            index = arrivals.popleft()[1]
            requests.append(self._setup.allocate_event(str(index), self._jobs[index]))
        return self._record(self._simulator.step_at(now, exits + requests))

    def _next_end(self) -> float:
        """Returns when a running job next ends, after dropping ends that evictions put off."""
        while self._ends:
            end, index = self._ends[0]
            if index in self._running and end == _on_clock(self._started[index].ended):
                return end
            heappop(self._ends)
        return inf

    def _record(self, published: list[OutboundEvent]) -> list[Job]:
        first_starts = []
        for event in published:
            if type(event) is Placed:
                if (index := int(event.request)) not in self._started:
                    first_starts.append(self._jobs[index])
                if index not in self._running:
                    self._start(index)
                self._running[index].allocations.append(event.allocation)
            elif type(event) is Released or type(event) is Evicting:
                running = self._running.get(index := int(event.request))
                if running and type(event) is Evicting:
                    running.has_notice = True
                elif running and event.allocation in running.allocations:
                    del self._running[index]
                    self._evicted_at[index] = self.now
            elif type(event) is Rejected:
                raise RuntimeError(f"the engine rejected an event of the replay: {event.error}")
        return first_starts

    def _start(self, index: int) -> None:
        if before := self._started.get(index):
            pause = self._evicted_at.pop(index), self.now
            self._started[index] = structs.replace(before, pauses=(*before.pauses, pause))
        else:
            self._started[index] = ScheduledJob(self._jobs[index], self.now)
        self._running[index] = _Running()
        heappush(self._ends, (_on_clock(self._started[index].ended), index))


def _on_clock(seconds: float) -> float:
    # Rounded, so that an end and an arrival at one moment are equal as floats too.
    return round(_EPOCH + seconds, 3)
