"""Evicting for a waiter, and keeping the room for it while its victims have notice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import filterfalse

from scheduler.actions.allocations import Allocations
from scheduler.actions.reserver import Reserver
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Placement, Request, Victim, Waiter, items_of
from scheduler.model.instances import EVICTING
from scheduler.model.timeline import EVICTION, LATENESS, Reservation
from scheduler.model.transaction import Transaction
from scheduler.policy.eviction import members, reclaimed_among
from scheduler.policy.guarantees import entitlement
from scheduler.queue.queue import Queue
from scheduler.queue.updates import Updates

MOST_AWAITED = 256  # Instances of one request that is no gang. The rest evict afterwards.


@dataclass
class Evictions:
    tx: Transaction
    queue: Queue
    updates: Updates
    allocations: Allocations
    reserver: Reserver
    _awaited: dict[str, dict[Waiter, None]] = field(default_factory=dict)  # By victim.

    def __post_init__(self) -> None:
        self.allocations.after_notice = self.left
        for kept in self.tx.cell.timelines.held.values():
            self._await(kept)

    def rooms(self, waiter: Waiter) -> Sequence[Reservation]:
        """What is kept for a waiter until its victims have left."""
        return self.tx.cell.timelines.kept_for(waiter, EVICTION) if waiter.standing else ()

    def is_awaited_for(self, request: Request) -> bool:
        """Whether room is being made for it, or for any caller of its service."""
        return any(self.rooms(w) for w in self.tx.cell.timelines.held if w.owner == request.id)

    def make_room(
        self,
        waiter: Waiter,
        victims: Sequence[Victim],
        placements: Sequence[tuple[Placement, int]],
        moved: Sequence[Allocation] = (),
        reason: str = "drained",
        replaced: Sequence[Allocation] = (),
    ) -> bool:
        """Evicts victims for these placements, each for so many instances.

        Returns whether the room is free now, once the caller has ended the `replaced`. If not, it
        is kept until the victims have left and their items are clean. The `moved` instances of its
        own that have a grace, and `replaced` ones whose items it needs cleaned, count as victims.
        """
        cell, evicted = self.tx.cell, members(*victims)
        dirty = {each: left for each in (*evicted, *replaced) if (left := cell.to_clean(each))}
        if not (victims or moved or dirty):
            return True
        if moved and cell.grace_of(moved[0].request):
            self.allocations.end_with_notice(moved, reason)
        request = cell.requests[waiter.owner]
        is_covered = entitlement(
            cell, request, waiter, request.requirements, beside_own=True
        ).is_covered
        has_reclaimed = self.evict(waiter, victims)
        leaving = {each: each.leaves_at for each in (*evicted, *moved) if each.notice}
        wanted = {k for p, _ in placements if dirty for k in items_of(p.node, p.grants, p.pools)}
        for each, left in dirty.items():
            if timeouts := [timeout for key, timeout in left if key in wanted]:
                leaving[each] = leaving.get(each, self.tx.now) + max(timeouts)
        if not leaving:
            return True
        if not any(each.notice for each in leaving) and not leaving.keys().isdisjoint(replaced):
            self.allocations.requeue(replaced, reason)
        names, is_guaranteed = [each.id for each in leaving], is_covered or has_reclaimed
        self._keep(waiter, placements, names, max(leaving.values()), is_guaranteed)
        return False

    def evict(
        self, waiter: Waiter, victims: Sequence[Victim], deadline: float | None = None
    ) -> bool:
        """Ends the victims, or gives them notice. Returns whether any of them is reclaimed."""
        reclaimed = reclaimed_among(
            self.tx.cell, waiter, self.tx.cell.requests[waiter.owner].requirements, victims
        )
        preempted = members(*filterfalse(set(reclaimed).__contains__, victims))
        self.allocations.end_with_notice(members(*reclaimed), "reclaimed", waiter.owner, deadline)
        self.allocations.end_with_notice(preempted, "preempted", waiter.owner, deadline)
        return bool(reclaimed)

    def keep_until_clean(
        self, request: Request, placements: Sequence[tuple[Placement, int]], is_guaranteed: bool
    ) -> None:
        """Keeps room whose items are still being cleaned."""
        cell = self.tx.cell
        names = sorted({name for each, _ in placements for name in awaits_cleanup(cell, each)})
        most = max([timeout for name in names for _, timeout in cell.items.cleanups[name].items])
        self._keep(request, placements, names, self.tx.now + most, is_guaranteed)

    def _keep(
        self,
        waiter: Waiter,
        placements: Sequence[tuple[Placement, int]],
        victims: list[str],
        start: float,
        is_guaranteed: bool,
    ) -> None:
        wanted = self.tx.cell.requests[waiter.owner].requirements
        owner = EVICTION, waiter, wanted.tenant
        window = start, max(wanted.ends_at(start), start) + LATENESS
        rooms = [Reservation(*owner, p.node, p.grants, p.pools, *window, n) for p, n in placements]
        for room in rooms:
            room.is_guaranteed = is_guaranteed
        rooms[0].victims = tuple(victims)
        self.reserver.set(waiter, [*self.rooms(waiter), *rooms])
        self._await(rooms)

    def forget_node(self, node: Node) -> None:
        """Gives up the rooms on a node that is removed."""
        for room in list(self.tx.cell.timelines.of(node).reservations):
            if room.purpose is EVICTION and (rooms := self.rooms(room.waiter)):
                self.reserver.set(room.waiter, [each for each in rooms if each.node is not node])
                self.queue.push(room.waiter)

    def use(self, request: Request, node: Node, instances: int) -> None:
        """Gives up the rooms that are not needed once so many instances are placed on a node."""
        rooms = sorted(
            self.rooms(request), key=lambda r: (r.node is not node, not self._is_free(r))
        )
        used = min(instances, sum([each.node is node for each in rooms]))
        wanted = (
            request.placeable + request.unsettled + request.instances.count(EVICTING) - instances
        )
        self.reserver.set(request, rooms[max(used, len(rooms) - wanted) :])

    def after_turn(self, waiter: Waiter) -> bool:
        """Gives up the rooms whose victims have left, as it has had its chance of them.

        Returns whether there were any.
        """
        rooms = self.rooms(waiter)
        left: Sequence[Reservation] = [each for each in rooms if not self._is_free(each)]
        if isinstance(waiter, Request) and waiter.is_gang:  # It keeps all or none.
            is_wanted = waiter.unplaced or waiter.instances.count(EVICTING)
            left = rooms if left and is_wanted else ()
        if len(left) < len(rooms):
            self.reserver.set(waiter, left)
        return len(left) < len(rooms)

    def give_up(self, waiter: Waiter) -> None:
        """Ends a waiter's hold or rooms, because it has changed or closed. Notices stand."""
        if waiter.standing:
            self.reserver.set(waiter, ())

    def follow_change(self, request: Request) -> None:
        """`give_up`, for a request with a new body, which keeps its place among the holders."""
        if self.rooms(request):
            self.give_up(request)
        self.reserver.wakeups.body_changed(request)

    def _is_free(self, room: Reservation) -> bool:
        return not any(map(self._is_awaited, room.victims))

    def _is_awaited(self, victim: str) -> bool:
        return victim in self.tx.cell.allocations or victim in self.tx.cell.items.cleanups

    def _await(self, rooms: Sequence[Reservation]) -> None:
        for room in rooms:
            for victim in filter(self._is_awaited, room.victims):
                self._awaited.setdefault(victim, {})[room.waiter] = None

    def left(self, victim: str) -> None:
        """Acts on the end of an allocation that had notice, or of its cleanup."""
        is_dirty = self._is_awaited(victim)
        for waiter in (
            list(self._awaited.get(victim, ())) if is_dirty else self._awaited.pop(victim, ())
        ):
            if any(r.victims and (is_dirty or self._is_free(r)) for r in self.rooms(waiter)):
                self.queue.push(waiter)
                if isinstance(waiter, Request):
                    self.updates.forget(waiter)


def awaits_cleanup(cell: Cell, placement: Placement) -> list[str]:
    """The allocations after which some of a placement's items are still to be cleaned."""
    keys = (
        items_of(placement.node, placement.grants, placement.pools) if cell.items.cleanups else ()
    )
    return [name for key in keys for name in cell.items.of(key).dirty]
