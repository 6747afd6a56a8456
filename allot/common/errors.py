"""What a Client raises, besides InvalidEvent."""

from collections.abc import Iterator
from contextlib import contextmanager


class Unavailable(ConnectionError):
    """Kafka, Redis or the gateway cannot serve now. What was being sent may still have gone."""


class Forbidden(Unavailable):
    """The token's role does not allow this, and the gateway has done nothing."""


class NoAnswer(TimeoutError):
    """The event is in Kafka and will still be served, but its answer did not come in time."""


class NotGranted(Exception):
    """A lease ended before its block began, or a resolver has ended, for this `reason`."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class LeaseLost(Exception):
    """A lease's grant has ended, or may have. `reason` is a `released`'s, or `unconfirmed`."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class LeaseInterrupt(BaseException):
    """Stops the block of a `SyncLease` that is lost. Its `with` statement raises LeaseLost.

    Like KeyboardInterrupt it is no Exception, so that `except Exception` does not swallow it.
    """


class NotFound(LookupError):
    """The cell has no such request or node, and its history has none either."""


class EventsMissed(UserWarning):
    """The topic no longer has the first events that a follower asked for."""


class BadSetting(ValueError):
    """An address, a cell's name or an ALLOT_* variable cannot be used."""


@contextmanager
def as_unavailable(outage: type[Exception]) -> Iterator[None]:
    """Raises Unavailable in place of `outage`, so that callers need to know only one error."""
    try:
        yield
    except outage as error:
        raise Unavailable(str(error)) from None
