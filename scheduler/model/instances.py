"""The states of a request's instances, and the one table of transitions between them."""

from bisect import bisect_right
from collections.abc import Collection, Mapping
from collections.abc import Set as AbstractSet
from enum import StrEnum, auto
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

from scheduler.model.index_set import IndexSet


class InstanceState(StrEnum):
    PENDING = auto()  # It waits for a node.
    RUNNING = auto()  # It has an allocation that meets the request.
    OUTDATED = auto()  # Its allocation is of an earlier revision of the request.
    MIGRATING = auto()  # Its allocation is up to date, but on a draining node.
    EVICTING = auto()  # Its allocation has had notice, and is no longer updated or moved.
    BOOKED = auto()  # It is promised a window.
    BACKOFF = auto()  # It failed, and sits out a delay.
    FINISHED = auto()
    TIMED_OUT = auto()  # It waited too long.
    FAILED = auto()  # It is out of retries, or out of time.


PENDING, RUNNING, OUTDATED, MIGRATING, EVICTING, BOOKED, BACKOFF, FINISHED, TIMED_OUT, FAILED = (
    InstanceState
)

# None is an instance that does not exist. A service's instances exist only while they run.
TRANSITIONS: Mapping[InstanceState | None, AbstractSet[InstanceState | None]] = {
    None: {PENDING, RUNNING},
    PENDING: {RUNNING, MIGRATING, BOOKED, BACKOFF, TIMED_OUT, None},
    RUNNING: {OUTDATED, MIGRATING, EVICTING, PENDING, BACKOFF, FINISHED, None},
    OUTDATED: {RUNNING, MIGRATING, EVICTING, PENDING, BACKOFF, FINISHED, None},
    MIGRATING: {RUNNING, OUTDATED, EVICTING, PENDING, BACKOFF, FINISHED, None},
    EVICTING: {PENDING, BACKOFF, FINISHED, None},
    BOOKED: {PENDING, None},
    BACKOFF: {PENDING, FAILED, None},
    FAILED: {PENDING, None},
    FINISHED: {None},
    TIMED_OUT: {PENDING, None},
}

NO_INDEXES = IndexSet()
# Pairs of an index and a time: the pending instances from that index on have waited since then.
Waits = tuple[tuple[int, float], ...]


class InvalidTransition(Exception):
    """A change of state that the table does not allow, which is a fault in the engine."""


class Instance(Struct, frozen=True, eq=False, gc=False):
    """An instance's state. Instances that entered a state together share one object."""

    state: InstanceState
    since: float  # When it entered the state. This is stored only if the request has `wait`.


class Instances(Struct, gc=False):
    """The instances of one request. Only `move` and `put` change them."""

    by_index: dict[int, Instance] = {}
    # It leaves out RUNNING, so for most requests it is empty.
    by_state: dict[InstanceState, IndexSet] = {}
    _waits: Waits | None = None  # Valid until another instance becomes pending.

    @staticmethod
    def pending(count: int, now: float) -> "Instances":
        """The instances of a new request."""
        instance = Instance(PENDING, now)
        by_index = {0: instance} if count == 1 else dict.fromkeys(range(count), instance)
        return Instances(by_index, {PENDING: IndexSet([0, count], count)})

    def in_state(self, state: InstanceState) -> IndexSet:
        """The indexes in a state other than RUNNING. The set is valid until the next change."""
        return self.by_state.get(state, NO_INDEXES)

    def count(self, *states: InstanceState) -> int:
        """How many instances are in these states, which must not include RUNNING."""
        total = 0
        for state, indexes in self.by_state.items():
            total += indexes.size if state in states else 0
        return total

    def pending_since(self) -> dict[int, float]:
        return {index: self.by_index[index].since for index in self.in_state(PENDING)}

    def waits(self) -> Waits:
        """A short form of `pending_since`, to store."""
        if self._waits is None:
            runs = groupby(self.pending_since().items(), itemgetter(1))
            self._waits = tuple([next(run) for _, run in runs])
        return self._waits

    def set_waits(self, waits: Waits) -> None:
        """Sets since when each pending instance has waited."""
        instances = [Instance(PENDING, since) for _, since in waits]
        for index in self.in_state(PENDING):
            self.by_index[index] = instances[bisect_right(waits, index, key=itemgetter(0)) - 1]
        self._waits = waits

    def move(self, indexes: Collection[int], state: InstanceState | None, now: float) -> None:
        """Changes the instances' state. Raises InvalidTransition unless the table allows it."""
        by_index, after = self.by_index, None if state is None else Instance(state, now)
        if state is PENDING:
            self._waits = None
        if type(indexes) is range and after and (pending := self.by_state.get(PENDING)) is not None:
            start, stop, bounds = indexes.start, indexes.stop, pending.bounds
            # The first pending instances move as one range.
            if bounds[0] == start < stop <= bounds[1]:
                self._refile(start, stop, PENDING, state)
                for index in indexes:
                    by_index[index] = after
                return
        for index in indexes:
            was = before.state if (before := by_index.get(index)) else None
            self._refile(index, index + 1, was, state)
            if after is None:
                del by_index[index]
            else:
                by_index[index] = after

    def put(self, index: int, instance: Instance | None) -> None:
        """Sets an instance without checking the transition, to load it or to undo a change."""
        before = self.by_index.pop(index, None)
        was, state = before.state if before else None, instance.state if instance else None
        self._refile(index, index + 1, was, state, is_checked=False)
        if instance is not None:
            self.by_index[index] = instance

    def _refile(
        self,
        start: int,
        stop: int,
        was: InstanceState | None,
        state: InstanceState | None,
        is_checked: bool = True,
    ) -> None:
        by_state = self.by_state
        if is_checked and state not in TRANSITIONS[was]:
            raise InvalidTransition(f"instance {start} cannot go from {was} to {state}")
        if was is not None and was is not RUNNING:
            if (others := by_state[was]).size == stop - start:
                del by_state[was]
            else:
                others.remove(start, stop)
        if state is not None and state is not RUNNING:
            if state not in by_state:
                by_state[state] = IndexSet()
            by_state[state].add(start, stop)
