"""The one object that every handler and action is given."""

from collections import Counter

from scheduler.actions.updates import Updates
from scheduler.model.cell import Cell
from scheduler.model.change_set import Enqueued
from scheduler.model.entities import Request, Resolve, Waiter
from scheduler.model.options import EngineOptions
from scheduler.model.timers import Timers
from scheduler.model.transaction import Transaction
from scheduler.policy.pipeline import Pipeline
from scheduler.search.budget import Budget
from scheduler.search.gangs import GangSearch
from scheduler.search.planner import Planner
from scheduler.search.service_index import ServiceIndex
from scheduler.specs.network import Endpoint


class Context:
    """The cell, the transaction that changes it, the timers, and the searches."""

    def __init__(self, cell: Cell, options: EngineOptions) -> None:
        self.cell, self.options = cell, options
        self.tx = Transaction(cell)
        self.timers = Timers(self.tx)
        self.budget = Budget()
        self.pipeline = Pipeline(cell)
        self.planner = Planner(self.tx, self.pipeline, self.budget)
        self.service_index = ServiceIndex(cell)
        self.sender: str | None = None  # The tenant that sent the present command, if it is known.

        # Indexes, which a new leader builds from the cell.
        self.awaited: dict[str, dict[Waiter, None]] = {}  # Who waits for each victim to leave.
        self.avoided = Counter[tuple[str, str]]()  # Open resolves, by service and allocation.
        self.resolves_by_caller: dict[Endpoint, dict[Resolve, None]] = {}
        self.resolves_by_service: dict[str, dict[Resolve, None]] = {}

        # Progress with work that takes several turns or steps.
        self.updates = Updates()
        self.gang_searches: dict[Request, GangSearch] = {}
        # The requests with bulk work left, in turn. Each has its next indexes in reverse order.
        self.bulk: dict[Request, list[int] | None] = {}
        self.moved_ends: dict[Endpoint, None] = {}  # The paths to these have changed in this step.
        self.listed = 0  # Allocations that this step has listed in `assigned`.

    def enqueue(self, waiter: Waiter) -> None:
        """Puts a waiter in the queue for a turn."""
        self.tx.record(Enqueued(waiter))
