"""The gateway's limits, and counting what is in use against them."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from allot.web.query import BadQuery

BODY_BYTES = 8 * 2**20
EVENTS_PER_CALL = 10_000
LONGEST_WAIT = 60.0
SLOWEST_PEER = 30.0  # Seconds for a body to arrive, or for a reader to take part of a stream.
MOST_LISTENERS = 4000
MOST_BYTES_UNDER_WAY = 128 * 2**20
OPEN_FILES = 4 * MOST_LISTENERS
_PART_OF_ONE_TOKEN = 4


class ConcurrencyLimit:
    """Lets at most `most` of something be in use at once, and a quarter of that by one token."""

    def __init__(self, most: int, what: str) -> None:
        self._most, self._what = most, what
        self._used, self._by_token = 0, Counter[Hashable]()

    @contextmanager
    def taking(self, token: Hashable, amount: int = 1) -> Iterator[None]:
        """Counts `amount` as in use for the block. Raises BadQuery if there is no room."""
        for used, most, whose in (
            (self._by_token[token], self._most // _PART_OF_ONE_TOKEN, "one token"),
            (self._used, self._most, "this server"),
        ):
            if used + amount > most:
                problem = f"{whose} may have {most:,} {self._what}"
                raise BadQuery(429, f"{problem}; try again once some have ended")
        self._used += amount
        self._by_token[token] += amount
        try:
            yield
        finally:
            self._used -= amount
            self._by_token[token] -= amount
            if not self._by_token[token]:
                del self._by_token[token]
