"""Acting on the events about this node, and syncing whenever some may have been missed."""

import time
from collections.abc import Callable
from typing import Any

import structlog

from allot.agent.cleanups import Cleanups
from allot.agent.fingerprint import Fingerprinter
from allot.agent.supervisor import Supervisor
from scheduler.events.outbound import (
    Assigned,
    Evicting,
    ItemLost,
    OutboundEvent,
    Placed,
    Rejected,
    Released,
)

log = structlog.get_logger()

SYNC_AGAIN_AFTER = 15.0
_MOST_STOPPING = 5000  # The most allocations that one `assigned` lists under `stopping`.


class Assignments:
    """What the scheduler has given this node.

    Nothing starts and nothing is confirmed until an `assigned` shows that the node's id is this
    machine's. `is_displaced` is true while another machine has the id.
    """

    def __init__(
        self,
        machine: str,
        fingerprinter: Fingerprinter,
        supervisor: Supervisor,
        cleanups: Cleanups,
        send: Callable[[dict[str, Any]], None],
    ) -> None:
        self.is_displaced = False
        self.placed: dict[str, Placed] = {}  # It includes the allocations that clients hold.
        self._machine, self._fingerprinter, self._send = machine, fingerprinter, send
        self._supervisor, self._cleanups = supervisor, cleanups
        self._id: str = fingerprinter.event["id"]
        self._pages: list[Assigned] = []
        self._is_synced = False
        self._asked_at = 0.0
        self._last_rejection = ""

    @property
    def is_answer_overdue(self) -> bool:
        return not self._is_synced and time.monotonic() > self._asked_at + SYNC_AGAIN_AFTER

    @property
    def granted_disk(self) -> int:
        grants = [each.grants["disk"] for each in self.placed.values() if "disk" in each.grants]
        return int(sum(each.amount or 0 for each in grants))

    def send_fingerprint(self) -> None:
        if self._fingerprinter.is_complete:  # A partial one would make items look lost.
            self._send(self._fingerprinter.event | {"machine": self._machine})

    def sync(self) -> None:
        """Sends the fingerprint and asks for the node's allocations.

        Nothing starts until the answer, since a missed event could have freed its items.
        """
        self._is_synced, self._asked_at, self._pages = False, time.monotonic(), []
        self.send_fingerprint()
        self._send({"type": "sync", "id": self._id})

    def handle(self, event: OutboundEvent) -> None:
        if isinstance(event, Released):
            self._released(event)
        elif isinstance(event, Evicting):
            self._supervisor.evict(event)
        elif isinstance(event, Placed):
            self._placed(event)
        elif isinstance(event, Assigned):
            self._assigned(event)
        elif isinstance(event, ItemLost):
            about = {"allocation": event.allocation, "request": event.request}
            log.warning("a held item is gone", resource=event.resource, item=event.item, **about)
        elif isinstance(event, Rejected):
            self._rejected(event)

    def _placed(self, event: Placed) -> None:
        if self._is_synced and event.machine != self._machine:
            self.sync()
        if not self._is_synced:
            self._supervisor.update_times(event)  # The old limit might pass before `assigned`.
            return
        self.placed[event.allocation] = event
        if self._is_for_the_driver(event):
            self._supervisor.place(event)

    def _released(self, event: Released) -> None:
        self._supervisor.release(event)
        placed = self.placed.pop(event.allocation, None)
        if not self._is_synced:
            return  # The next `assigned` lists it under `stopping` and `uncleaned`.
        if event.handover == "node":
            self._supervisor.confirm(event.allocation)
        # A client may still use the items. An `assigned` lists them once it has stopped.
        if event.cleanup and event.handover != "client":
            if placed is None:
                self.sync()
            else:
                self._clean(placed)

    def _assigned(self, page: Assigned) -> None:
        self._pages = [*self._pages[: page.page], page]
        if not page.last or len(self._pages) != page.page + 1:
            return
        pages, self._pages = self._pages, []
        if page.machine == self._machine:
            self._apply_assigned(pages)
        elif page.machine is not None:
            self._yield_id_to(page.machine)
        else:
            self.is_displaced = False
            if not page.known:
                self.placed = {}
                self._supervisor.assign([])
            if self._is_synced:
                self.sync()

    def _apply_assigned(self, pages: list[Assigned]) -> None:
        self._is_synced, self.is_displaced = True, False
        self.placed = {each.allocation: each for page in pages for each in page.allocations}
        own = list(filter(self._is_for_the_driver, self.placed.values()))
        self._supervisor.assign(own, pages[-1].stopping)
        for each in (each for page in pages for each in page.uncleaned):
            self._clean(each)
        log.info("synced", allocations=len(self.placed))
        if len(pages[-1].stopping) >= _MOST_STOPPING:
            self._asked_at, self._is_synced = time.monotonic(), False  # Ask again for the rest.

    def _yield_id_to(self, owner: str) -> None:
        if not self.is_displaced:
            log.error(
                "another machine has this node's id, so this agent runs nothing until that one "
                "is down or removed; give one of them another id",
                node=self._id,
                machine=owner,
            )
        self._is_synced, self.is_displaced, self.placed = False, True, {}
        self._supervisor.abandon()

    def _rejected(self, event: Rejected) -> None:
        if event.machine != self._machine:
            message = "the scheduler rejected another sender's event about this node"
        else:
            message = "the scheduler rejected this node's event"
            if self._is_synced:
                self.sync()  # The answer says which machine has the id.
        if event.error != self._last_rejection:
            self._last_rejection = event.error
            log.error(message, problem=event.error)

    def _is_for_the_driver(self, placed: Placed) -> bool:
        return self._fingerprinter.runs_work and placed.holder == "node"

    def _clean(self, placed: Placed) -> None:
        if self._fingerprinter.cleans:
            self._cleanups.request(placed, self._supervisor.stopping(placed.allocation))
        else:
            message = "items await `cleaned`; add a [driver] cleanup, or send it from elsewhere"
            log.warning(message, allocation=placed.allocation)
