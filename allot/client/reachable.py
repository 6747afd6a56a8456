"""Turning an outage into the one error that a client's caller has to know."""

from collections.abc import Iterator
from contextlib import contextmanager

from allot.common.errors import Unavailable
from consumers.broker import BrokerAway
from scheduler.store.errors import StoreAway


@contextmanager
def reachable() -> Iterator[None]:
    """Raises Unavailable for an outage of Kafka or Redis."""
    try:
        yield
    except (BrokerAway, StoreAway) as error:
        raise Unavailable(str(error)) from None
