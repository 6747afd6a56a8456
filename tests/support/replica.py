"""Reading over HTTP from a replica that may be behind."""

import time

from scheduler.events.durations import parse_time
from tests.support.cell import eventually

LONGEST_WAIT = 1.0  # Seconds that a replica waits to catch up, before it answers anyway.


def when_fresh(call):
    """Returns the status and body of an answer that has every commit that was logged before now.

    `call` returns a status, a body and headers. It is repeated only if the server may have given up
    waiting for its replica, so a server that does not wait still gets caught.
    """
    asked_at = time.time()

    def attempt():
        began = time.monotonic()
        status, body, headers = call()
        has_given_up = time.monotonic() - began >= LONGEST_WAIT
        if as_of := headers["Allot-As-Of"]:
            has_given_up &= parse_time(as_of, "") < asked_at
        return None if has_given_up else (status, body)

    return eventually(attempt)
