"""The only way to change a cell, both in a trial and for real.

Every change takes effect at once, so that the next search sees it. `commit` then returns what to
store and publish. Allocations, instance states and events can be rolled back to a checkpoint, which
leaves no trace. Other changes cannot be rolled back, and raise NotReversible during a trial.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from msgspec import structs

from scheduler.events.durations import timestamp
from scheduler.events.inbound import Exited
from scheduler.events.outbound import Evicting, OutboundEvent, Pending, Released
from scheduler.model import accounting, covers, stopping
from scheduler.model.announcements import all_as_placed, as_placed
from scheduler.model.cell import Cell
from scheduler.model.change_set import Allocated, BodyChanged, Change, Enqueued, Freed
from scheduler.model.changes import Changes
from scheduler.model.entities import (
    Allocation,
    Handover,
    Node,
    Notice,
    Placement,
    Pools,
    Request,
    Waiter,
)
from scheduler.model.history import EndedAllocation
from scheduler.model.instances import (
    BACKOFF,
    FAILED,
    FINISHED,
    PENDING,
    TIMED_OUT,
    Instance,
    InstanceState,
)
from scheduler.resources.items import ItemState
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Grant
from scheduler.specs.nodes import ItemKey
from scheduler.specs.requests import Body

W = TypeVar("W", bound=Waiter)
_GRANTED, _FREED = False, True
# An allocation, its instance, and its request's stamp.
_Snapshot = tuple[Allocation, Instance | None, int]


class NotReversible(Exception):
    """A change that cannot be rolled back was made after a checkpoint."""


class _Checkpoint(NamedTuple):
    undo: list[Callable[[], object]]  # Restores the cell, when run from the last to the first.
    # Each of the transaction's lists, and its length at the checkpoint.
    logs: list[tuple[list[Any], int]]


class Transaction:
    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.now = 0.0
        self.change_set: list[Change] = []  # The cycle reads it, and clears it.
        self._time = ""  # `now`, as events carry it.
        self._changes = Changes()
        self._added: list[Allocation] = []
        self._removed: list[Allocation] = []
        self._moved: list[str] = []  # The requests whose instances have changed state.
        self._rotated: list[tuple[ResourceState, Node | Pools]] = []
        self._checkpoints: list[_Checkpoint] = []
        self._marks = cell.history.marks  # The history's marks as last stored.

    @property
    def event_count(self) -> int:
        return len(self._changes.events)

    def begin(self, now: float) -> None:
        """Sets the time of the changes that follow."""
        self.now, self.cell.now, self._time = now, now, timestamp(now)

    def allocate(
        self,
        request: Request,
        indexes: Sequence[int],
        placement: Placement,
        replaces: str | None = None,
        announce: bool = True,
        until: float | None = None,
    ) -> list[Allocation]:
        """Gives instances a placement, and publishes `placed`.

        All the instances get the same grants, so a placement with items takes only one index. They
        end at `until` if that is given, and otherwise after their whole `run_for`.
        """
        cell, serial, made = self.cell, self.cell.serial, []
        node, grants, pools = placement.node, placement.grants, placement.pools
        meta, revision, now = request.meta, request.revision, self.now
        image = request.service.spec.image if request.service else None
        requirements = request.body.spec.alternative(placement.alternative)
        end = until or (inf if requirements.run_for is None else requirements.ends_at(now))
        for index in indexes:
            serial += 1
            made.append(
                Allocation(
                    f"{cell.incarnation}-{serial}", request, index, node, grants, pools,
                    placement.ranked_by, meta, revision, serial, now, replaces, image, end, end,
                    placement.alternative,
                )
            )  # fmt: skip
        for each in made if placement.paths or cell.epoch > 1 else ():
            each.paths, each.epoch = placement.paths, cell.epoch
        if requirements.command or request.attempts:
            self._set_commands_and_attempts(request, made)
        if self._checkpoints:
            for each in made:
                each.is_supposed = True
            self._restore_on_rollback(cell, "serial")
        cell.serial = serial
        self._add(made)
        self.move(request, indexes, made[0].state)
        if not self._checkpoints:
            self.change_set.append(Allocated(made[0], len(made), request.standing < 0))
            if cell.guaranteed:
                covers.mark_borrowed(cell, made)
        if announce:
            self.publish(first := as_placed(cell, made[0]))
            if len(made) > 1:
                self._changes.events += [
                    structs.replace(
                        first,
                        index=each.index,
                        allocation=each.id,
                        seq=seq,
                        fence=each.fence,
                        borrowed=each.is_borrowed,
                        attempt=first.attempt if first.gang else each.attempt,
                    )
                    for seq, each in enumerate(made[1:], first.seq + 1)
                ]
        return made

    def _set_commands_and_attempts(self, request: Request, made: list[Allocation]) -> None:
        for each in made:
            each.command = request.body.spec.requirements.command
            if request.attempts and not self._checkpoints:
                each.attempt += request.attempts.pop(each.index, 0)
                self.edit(request)

    def resize(self, old: Allocation, placement: Placement) -> Allocation:
        """Brings an allocation up to date on its node. The id stays, and nothing is published."""
        new = structs.replace(old, grants=placement.grants, pools=placement.pools)
        new.revision, new.paths = old.request.revision, placement.paths
        new.alternative = placement.alternative
        new.ends_at = new.leaves_at = old.ends_after_update(new.requirements, self.now)
        if self.cell.history.keep and not _holds_the_same(old, new):
            new.resized_at = self.now
            self._changes.ended_allocations.append(EndedAllocation(old, self.now, "resized"))
        self._remove(old)
        new.has_draining_item = old.has_draining_item and self.cell.has_draining_item(new)
        self._add([new])
        self._rotate(old, _FREED)
        self.reassess([new])
        covers.mark_borrowed(self.cell, [new])
        if not self._checkpoints:
            self.change_set += Allocated(new, 1, new.request.standing < 0), Freed((old,))
        return new

    def release(
        self,
        allocation: Allocation,
        reason: str,
        by: str | None = None,
        then: InstanceState | None = PENDING,
        cleanup: bool = False,
        report: Exited | None = None,
        handover: str | None = None,
    ) -> None:
        """Ends an allocation, publishes `released`, and moves its instance to the state `then`."""
        request, index = allocation.request, allocation.index
        self._remove(allocation)
        self._rotate(allocation, _FREED)
        if not self._checkpoints:
            self.change_set.append(Freed((allocation,)))
            if then in (PENDING, BACKOFF) and not (request.service or request.is_gang):
                attempts = self.edit(request).attempts = request.attempts or {}
                attempts[index] = allocation.attempt
        # A service's instances never wait: its resolves start them.
        self.move(request, (index,), None if request.service and then is PENDING else then)
        about = request.id, index, allocation.id, allocation.node.id
        result = (report.code, report.message) if report else (None, None)
        token, tenant = request.token, request.tenant
        self.publish(Released(*about, reason, by, token, cleanup, *result, handover, tenant))
        if self.cell.history.keep:
            ended = EndedAllocation(allocation, self.now, reason, by, *result)
            ended.output = report.output if report else None
            self._changes.ended_allocations.append(ended)

    def set_stopping(self, old: Allocation | None, new: Allocation | None) -> None:
        """Adds, replaces or removes a stopping allocation. It publishes nothing."""
        if old:
            self._remove(old)
            old.request.instances.put(old.index, None)
            self.record(Freed((old,)))
        if new:
            self.cell.add_allocations([new])
            self._added.append(new)
            new.request.instances.put(new.index, Instance(new.state, self.now))
        for each in filter(None, (old, new)):  # Which of their items are free has changed.
            for provider, grants in ((each.node, each.grants), (self.cell.pools, each.pools)):
                self._rotated += [
                    (provider.resources[g.resource], provider) for g in grants if g.items
                ]

    def evict(self, allocations: Iterable[Allocation]) -> None:
        """Releases allocations for a trial, which publishes nothing."""
        cell, waiting = self.cell, Instance(PENDING, self.now)
        before = _snapshots(evicted := list(allocations))
        for each in evicted:
            cell.remove_allocation(each)
            self._rotate(each, _FREED)
            each.request.instances.put(each.index, None if each.request.service else waiting)
        self._checkpoints[-1].undo.append(partial(_restore, before, cell.add_allocations))

    def reinstate(self, evicted: Iterable[Allocation]) -> None:
        """Puts back allocations that this trial has evicted, in the states that they had."""
        cell, before = self.cell, _snapshots(evicted := list(evicted))
        for each in evicted:
            each.request.instances.put(each.index, Instance(each.state, self.now))
            cell.add_allocations([each])
            self._rotate(each, _GRANTED)
        remove = cell.remove_allocation
        self._checkpoints[-1].undo.append(partial(_restore, before, lambda one: remove(one[0])))

    def move(self, request: Request, indexes: Collection[int], to: InstanceState | None) -> None:
        """Changes the state of instances. None removes them."""
        instances = request.instances
        if self._checkpoints:
            undo = self._checkpoints[-1].undo
            undo += [
                partial(instances.put, index, instances.by_index.get(index)) for index in indexes
            ]
        elif request.out and to in (None, FINISHED, FAILED, TIMED_OUT):
            self.count_as_back(request, indexes)
        instances.move(indexes, to, self.now)
        self._moved.append(request.id)

    def count_as_back(self, request: Request, indexes: Collection[int]) -> None:
        """Stops counting instances against `max_unavailable`, so that others may move."""
        if not request.out.isdisjoint(indexes):
            self.edit(request).out = request.out.difference(indexes)
            if (request.unsettled or request.is_rebalancing) and not request.surplus:
                self.record(Enqueued(request))

    def reassess(self, allocations: Iterable[Allocation]) -> None:
        """Updates the states of allocations' instances, after their request or node has changed."""
        moves: dict[tuple[Request, InstanceState], list[int]] = {}
        for each in allocations:
            instance, state = each.request.instances.by_index.get(each.index), each.state
            if instance is None or instance.state is not state:
                moves.setdefault((each.request, state), []).append(each.index)
        for (request, state), indexes in moves.items():
            self.move(request, sorted(indexes), state)

    def reserve(self, pool_grants: Iterable[Grant], times: int = 1) -> None:
        """Takes grants from their pools until the rollback. A negative `times` gives them back."""
        for grant in pool_grants:
            resource = self.cell.pools.resources[grant.resource]
            self._checkpoints[-1].undo.append(partial(resource.take, grant, -times))
            self._checkpoints[-1].undo.append(self.cell.timelines.memo.clear)
            resource.take(grant, times)
            self.cell.timelines.memo.clear()

    def assume_stopping(self, evicted: Iterable[Allocation]) -> None:
        """Keeps evicted allocations' grants in use until the rollback, as a handover would."""
        for each in evicted:
            left = stopping.of(each, Handover(each.confirmer or "", self.now))
            self.cell.add_allocations([left])
            self._checkpoints[-1].undo.append(partial(self.cell.remove_allocation, left))

    def assume_clean(self, keys: Iterable[ItemKey]) -> None:
        """Opens items that are being cleaned, until the rollback."""
        cell, undo = self.cell, self._checkpoints[-1].undo
        for key in keys:
            if isinstance(resource := cell.resource_of(key), ItemState):
                undo.append(partial(resource.close, resource.closed))
                resource.close(resource.closed & ~resource.items.set_of([key.item]))
                if key.node:
                    cell.table.changes.record_gain(cell.nodes[key.node].row)
        undo.append(cell.timelines.memo.clear)
        cell.timelines.memo.clear()

    def announce(self, allocations: Iterable[Allocation]) -> None:
        """Publishes `placed` for each allocation."""
        for placed in all_as_placed(self.cell, allocations):
            self.publish(placed)

    def publish(self, event: OutboundEvent) -> None:
        """Gives an event its number and time, and adds it to the commit."""
        cell, events = self.cell, self._changes.events
        events.append(event)
        event.epoch, event.seq, event.time = cell.epoch, cell.seq + len(events), self._time

    def checkpoint(self) -> None:
        """Starts a trial, which must be rolled back. Trials nest."""
        logs: tuple[list[Any], ...]
        logs = (self._added, self._removed, self._moved, self._rotated, self._changes.events)
        logs += (self._changes.ended_allocations,)
        self._checkpoints.append(_Checkpoint([], [(log, len(log)) for log in logs]))
        self.cell.table.changes.checkpoint()

    def rollback(self) -> None:
        """Undoes everything since the last checkpoint."""
        undo, logs = self._checkpoints.pop()
        for step in reversed(undo):
            step()
        for log, length in logs:
            del log[length:]
        self.cell.table.changes.rollback()

    @contextmanager
    def trial(self, without: Iterable[Allocation] = ()) -> Iterator[None]:
        """A checkpoint, with these allocations evicted, that is rolled back on leaving."""
        self.checkpoint()
        try:
            self.evict(without)
            yield
        finally:
            self.rollback()

    @property
    def changes(self) -> Changes:
        """The record for changes that cannot be rolled back. Raises during a trial."""
        if self._checkpoints:
            raise NotReversible
        return self._changes

    def record(self, change: Change) -> None:
        """Adds a change to `change_set`, for the cycle to read. Raises during a trial."""
        if self._checkpoints:
            raise NotReversible
        self.change_set.append(change)

    def edit(self, waiter: W) -> W:
        """Marks a request or a resolve to be stored, and returns it to be changed in place."""
        changes = self.changes
        (changes.requests if isinstance(waiter, Request) else changes.resolves).add(waiter.id)
        return waiter

    def set_body(self, request: Request, body: Body) -> None:
        """Swaps a request's body, and files its allocations under the new priority and group."""
        cell, old, new = self.cell, self.edit(request).requirements, body.spec.requirements
        filed_by = attrgetter("priority", "preemptible", "group")
        is_alike = filed_by(old) == filed_by(new) and request.is_gang == body.spec.gang
        placed = [] if is_alike else request.placed()
        for allocation in placed:
            cell.remove_allocation(allocation)
        cell.remove_request(request)
        request.body, request.priority = body, body.spec.requirements.priority
        cell.add_request(request)
        for allocation in placed:
            cell.add_allocations([allocation])
        self.record(BodyChanged(request, old))
        self.learn_from(request)

    def learn_from(self, request: Request) -> None:
        """Updates the cell's workload, when a request arrives or changes, or a resolve calls it."""
        cell, workload = self.cell, self.cell.workload
        for wanted in request.body.spec.alternatives:
            if wanted.matches:
                workload = workload.with_labels_of(wanted)
            if (wanted.strategy or cell.strategy) == "tight":
                workload = workload.with_sample_if_due(cell.requests.values(), cell.arrivals)
        if workload is not cell.workload:
            cell.workload, self.changes.workload = workload, True

    def give_notice(self, allocation: Allocation, notice: Notice) -> None:
        """Publishes `evicting`. The allocation keeps its grants until it leaves."""
        self.changes.amended.append(allocation)
        self.cell.remove_allocation(allocation)
        allocation.notice, allocation.leaves_at = notice, min(notice.deadline, allocation.ends_at)
        self.cell.add_allocations([allocation])
        self.reassess([allocation])
        self.record(Freed((allocation,)))  # Searches can now count on its room.
        about = allocation.request.id, allocation.index, allocation.id, allocation.node.id
        self.publish(Evicting(*about, notice.reason, timestamp(allocation.leaves_at), notice.by))

    def set_started(self, allocation: Allocation) -> None:
        self.changes.amended.append(allocation)
        allocation.started, allocation.started_at = True, self.now
        if service := allocation.request.service:
            service.table.note_start(allocation)
        self.cell.touch([allocation])  # As a victim, its age now counts from this start.

    def set_lost(self, allocation: Allocation, resource: str, cleanup_timeout: float) -> None:
        """Marks an allocation's items of a resource for cleanup, even if the offer is gone."""
        self.changes.amended.append(allocation)
        allocation.lost = {**(allocation.lost or {}), resource: cleanup_timeout}

    def set_pending(self, waiter: Waiter, event: Pending | None) -> None:
        """Publishes why a waiter waits. With None, it forgets the waiter's last `pending`."""
        self.changes.pending.add(waiter.id)
        waiter.last_pending = event
        if event is not None:
            waiter.last_pending_at = self.now
            self.publish(event)

    def commit(self) -> Changes:
        """Returns all that has changed. The next change starts afresh."""
        cell, changes = self.cell, self.changes
        changes.granted = dict.fromkeys(self._added)
        for allocation in self._removed:
            if allocation in changes.granted:
                del changes.granted[allocation]
            else:
                changes.freed.append(allocation)
            _forget_withdrawn(cell, changes, allocation)
        if cell.fair_quotas or cell.usage.by_owner:
            moved = self._added + self._removed
            changes.usage.update(accounting.record_usage(cell, moved, changes.usage))
        self._keep_history()
        changes.bandwidth = cell.bandwidth.drain()
        changes.requests.update(self._moved)
        changes.item_resources.update(self._rotated)
        changes.amended = [
            each
            for each in changes.amended
            if cell.allocations.get(each.id) is each and each not in changes.granted
        ]
        for name in changes.pools:
            if name in cell.pools.resources and cell.pools.resources[name].is_obsolete:
                cell.forget_pool(name)
        cell.seq += len(changes.events)
        cell.table.truncate_logs()
        self._changes = Changes()
        self._added, self._removed, self._moved, self._rotated = [], [], [], []
        return changes

    def _keep_history(self) -> None:
        changes, history = self._changes, self.cell.history
        if ended := changes.ended_allocations:
            since = min([each.allocation.placed_at or self.now for each in ended])
            history.add_allocations(len(ended), since, self.now)
        if history.next_due <= self.now:
            added = len(ended) + len(changes.ended_requests) + len(changes.audit_entries)
            changes.expired = history.expire(self.now, added)
        if history.marks is not self._marks:
            changes.marks, self._marks = history.marks != self._marks, history.marks

    def _add(self, alike: list[Allocation]) -> None:
        if self._checkpoints:
            self._restore_on_rollback(alike[0].request, "stamp")
            self._checkpoints[-1].undo.extend(
                partial(self.cell.remove_allocation, a) for a in alike
            )
        self.cell.add_allocations(alike)
        self._added += alike
        self._rotate(alike[0], _GRANTED)

    def _remove(self, allocation: Allocation) -> None:
        if self._checkpoints:
            self._restore_on_rollback(allocation.request, "stamp")
            self._checkpoints[-1].undo.append(partial(self.cell.add_allocations, [allocation]))
        self.cell.remove_allocation(allocation)
        self._removed.append(allocation)

    def _rotate(self, allocation: Allocation, is_freed: bool) -> None:
        """Advances the rotation of each resource of which the allocation has items."""
        for grant in allocation.grants:
            if grant.items:
                self._rotate_resource(allocation.node, grant, is_freed)
        for grant in allocation.pools:
            if grant.items:
                self._rotate_resource(self.cell.pools, grant, is_freed)

    def _rotate_resource(self, provider: Node | Pools, grant: Grant, is_freed: bool) -> None:
        resource = provider.resources[grant.resource]
        if self._checkpoints:
            self._restore_on_rollback(resource, "rotation")
        resource.rotate(grant, is_freed)
        self._rotated.append((resource, provider))

    def _restore_on_rollback(self, owner: object, attribute: str) -> None:
        """Makes the rollback restore an attribute to its present value."""
        undo = partial(setattr, owner, attribute, getattr(owner, attribute))
        self._checkpoints[-1].undo.append(undo)


def _holds_the_same(one: Allocation, other: Allocation) -> bool:
    held = [[(g.resource, g.amount, g.items) for g in a.grants + a.pools] for a in (one, other)]
    return held[0] == held[1]


def _snapshots(allocations: list[Allocation]) -> list[_Snapshot]:
    return [(a, a.request.instances.by_index.get(a.index), a.request.stamp) for a in allocations]


def _restore(before: list[_Snapshot], undo: Callable[[list[Allocation]], None]) -> None:
    for allocation, instance, stamp in reversed(before):
        undo([allocation])
        allocation.request.instances.put(allocation.index, instance)
        allocation.request.stamp = stamp


def _forget_withdrawn(cell: Cell, changes: Changes, freed: Allocation) -> None:
    """Drops the resources that are neither offered nor held once this allocation is gone.

    It runs at the commit, because a replacement in the same step may take over the grant.
    """
    node = freed.node
    for grant in freed.grants:
        if (resource := node.resources.get(grant.resource)) and resource.is_obsolete:
            del node.resources[grant.resource]
            cell.table.changes.record_gain(node.row)
            changes.nodes.add(node.id)
    for grant in freed.pools:
        if grant.resource not in cell.pools.specs:
            changes.pools.add(grant.resource)
