"""Changing what is kept for a waiter, with what follows for the queue."""

from collections.abc import Sequence
from dataclasses import dataclass

from scheduler.model import edits
from scheduler.model.entities import Waiter
from scheduler.model.timeline import Reservation
from scheduler.model.transaction import Transaction
from scheduler.queue.pending_events import PendingEvents
from scheduler.queue.queue import Queue
from scheduler.queue.wakeups import Wakeups


@dataclass
class Reserver:
    tx: Transaction
    queue: Queue
    wakeups: Wakeups
    pending: PendingEvents

    def set(self, waiter: Waiter, reservations: Sequence[Reservation]) -> None:
        """Sets all of a waiter's reservations, and offers others what it no longer keeps."""
        standing, before = waiter.standing, self.tx.cell.timelines.kept_for(waiter)
        if before == reservations:
            return
        if not (changed := edits.set_reservations(self.tx, waiter, reservations)):
            return
        self.wakeups.reserved(waiter, changed, set(before).intersection(changed))
        self.pending.reconsider(waiter)
        if waiter.standing != standing and waiter in self.queue:
            self.queue.push(waiter)
