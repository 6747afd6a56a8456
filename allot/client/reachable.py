"""Turning an outage into the one error that a client's caller has to know."""

from collections.abc import Iterator
from contextlib import contextmanager

from allot.common.errors import Unavailable
from scheduler.store.errors import StoreAway


@contextmanager
def reachable() -> Iterator[None]:
    """Raises Unavailable for an outage of the cell's store, as senders and subscriptions do."""
    try:
        yield
    except StoreAway as error:
        raise Unavailable(str(error)) from None
