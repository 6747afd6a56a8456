"""What every part of the engine works with."""

from msgspec import Struct

from scheduler.engine.journal import Outcome
from scheduler.engine.queue import Queue
from scheduler.engine.timers import Timers
from scheduler.events.outbound import OutboundEvent
from scheduler.model.cell import Cell
from scheduler.model.entities import Node, Request, Waiter
from scheduler.placement.directory import Directory
from scheduler.placement.picker import Picker
from scheduler.specs.network import End

_VICTIMS_PER_PLACEMENT = 16  # Weighing this many takes about as long as a placement.


class Policy(Struct, frozen=True):
    strategy: str = "pack"
    hold_after: float = 30.0
    hold_for: float = 600.0
    placements_per_step: int = 2000  # Bounds a commit. A gang is never split by it.


class Context:
    def __init__(self, cell: Cell, policy: Policy) -> None:
        self.cell = cell
        self.policy = policy
        self.picker = Picker(cell)
        self.directory = Directory(cell)
        self.queue = Queue(cell)
        self.timers = Timers()
        self.outcome = Outcome()
        self.now = 0.0
        self.time = ""  # `now`, as events carry it.
        self.heard_until = 0.0  # Everything sent before this has been read.
        self.version = 0  # Grows whenever a reason for waiting may have changed.
        self.rules = 0  # Grows with `rules_changed`.
        self.budget = 0  # Placements left in this step.
        self.to_tell: dict[Waiter, bool] = {}  # True: even if nothing has changed.
        self.moved_ends: set[End] = set()  # Ends whose paths have changed in this step.
        self.withdrawn: set[Node] = set()  # Nodes that may have a stock left to forget.
        self.hold_progressed = False
        self.to_park: set[str] = set()  # Requests whose turn has stopped a step or a commit.
        self.serving: Waiter | None = None  # The one to blame if this step raises.

    def publish(self, event: OutboundEvent) -> None:
        cell = self.cell
        event.epoch = cell.epoch
        event.seq = cell.seq = cell.seq + 1
        event.time = self.time
        self.outcome.events.append(event)

    def save(self, waiter: Waiter) -> None:
        (self.outcome.requests if isinstance(waiter, Request) else self.outcome.resolves).add(
            waiter.id
        )

    def charge_searches(self) -> None:
        """Victims that were weighed count against the step, so that none holds up the loop."""
        self.budget -= self.picker.effort // _VICTIMS_PER_PLACEMENT
        self.picker.effort = 0

    def rules_changed(self) -> None:
        """Anything that waits might now fit."""
        self.version += 1
        self.rules += 1
        self.queue.wake_all()

    def stop_waiting(self, waiter: Waiter) -> None:
        """It has all that it wants, or it is closed."""
        if waiter.since is not None:
            waiter.since = waiter.told = None
            self.outcome.told.add(waiter.id)
            self.to_tell.pop(waiter, None)
            self.save(waiter)
        self.drop_hold(waiter)

    def drop_hold(self, waiter: Waiter) -> None:
        if self.cell.hold and self.cell.hold.waiter is waiter:
            self.cell.hold, self.outcome.hold = None, True
            self.rules_changed()
