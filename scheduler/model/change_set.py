"""The changes that bear on waiting requests.

Handlers and actions only change the model, and their transaction lists these changes in order. The
cycle reads the list before each turn, to learn which waiters to try and which holds to plan again.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec import Struct

from scheduler.model.entities import Allocation, Node, Request, Waiter
from scheduler.model.links import LinkKey
from scheduler.model.timeline import Reservation
from scheduler.specs.network import PathGrant
from scheduler.specs.requests import Requirements


class Change(Struct, gc=False):
    pass


Listeners = dict[type[Change], Callable[[Any], None]]


class Enqueued(Change):
    """A waiter is new, or what it waits for has changed, so it needs a turn."""

    waiter: Waiter


class Dequeued(Change):
    """A waiter needs no turn."""

    waiter: Waiter


class PromiseDue(Change):
    """The start that a waiter was promised has come."""

    waiter: Waiter


class PromiseMoved(Change):
    """The start that a waiter was promised has become later."""

    waiter: Waiter
    cause: str


class TurnFailed(Change):
    """A waiter has had its turn, and still waits."""

    waiter: Waiter


class StoppedWaiting(Change):
    """A waiter has all that it wants, or is closed."""

    waiter: Waiter


class Repeated(Change):
    """A waiter's sender has asked again, and is owed an answer."""

    waiter: Waiter


class BodyChanged(Change):
    """A request has a new body or a newly eligible alternative, or a resolve's service changed."""

    waiter: Waiter
    before: Requirements | None = None  # A request's former requirements.


class FailuresChanged(Change):
    """The nodes that are set aside for a request have changed."""

    request: Request


class Allocated(Change):
    first: Allocation
    count: int  # How many allocations have that node and the same grants.
    had_a_hold: bool


class Freed(Change):
    """Allocations have ended or have notice, or more waiters may evict them than before."""

    allocations: Collection[Allocation]


class CallerLeft(Change):
    """A resolve has given back its place on an instance, and its bandwidth."""

    instance: Allocation
    paths: Sequence[PathGrant]


class Reserved(Change):
    """Some of a waiter's reservations have come or gone."""

    waiter: Waiter
    changed: Sequence[Reservation]
    gone: Collection[Reservation]  # The part of `changed` that has gone.
    has_new_standing: bool  # Whether the change has moved the waiter in the queue.


class NodeChanged(Change):
    """A node's fingerprint or status has changed, or the status of one of its items."""

    node: Node


class LimitChanged(Change):
    """A "tenant" has a new quota, a "pool" is new, or a service may "start" instances again.

    The kind is "unguaranteed" when work gives back capacity that is guaranteed to nobody.
    """

    kind: str
    name: str


class TermsChanged(Change):
    """Guarantees or weights are new, which bears on every waiter."""


class LinkChanged(Change):
    """What a link has left has changed.

    None stands for no link, so that a less specific link serves its paths.
    """

    key: LinkKey
    now: float | None
    before: float | None
