"""Which alternatives of a request count. A request that lists none has one, which adds nothing.

An alternative counts once its `after_waiting` has passed. The other modules read what a request
asks for from the request itself, and `taking` sets that to one alternative within a block. So each
rule is written once, and the loops here apply it to each alternative.
"""

from contextlib import contextmanager
from math import inf

from tests.reference.model import Alternative


def listed_in(body):
    """The alternatives of an `allocate` event.

    An alternative's resources, pools and constraints are added to the request's, and its `run_for`
    replaces the request's.
    """
    found = []
    for number, own in enumerate(body.get("alternatives", [{}])):
        constraints = body.get("constraints", []) + own.get("constraints", [])
        found.append(
            Alternative(
                number if "alternatives" in body else None,
                summed(body.get("resources", {}), own.get("resources", {})),
                summed(body.get("pools", {}), own.get("pools", {})),
                frozenset(each["value"] for each in constraints),
                own.get("run_for", body.get("run_for", inf)),
                own.get("after_waiting", 0),
            )
        )
    return found


def summed(first, second):
    return {name: first.get(name, 0) + second.get(name, 0) for name in first | second}


def counting(request):
    return [each for each in request.alternatives if each.after_waiting <= request.waited]


@contextmanager
def taking(request, alternative):
    before, request.alternative = request.alternative, alternative
    try:
        yield request
    finally:
        request.alternative = before


def kept_by(cell, kept):
    """Yields the request that owns this reservation, set to the reservation's alternative."""
    request = cell.requests[kept.request]
    own = [each for each in request.alternatives if each.number == kept.alternative]
    return taking(request, own[0])


def first(request, attempt):
    """Calls `attempt` under each alternative that counts, in order, until a call succeeds."""
    for each in counting(request):
        with taking(request, each):
            if attempt():
                request.last_taken = each.number
                return True
    return False


def every(request, measure):
    """The result of `measure` under each alternative that counts."""
    found = []
    for each in counting(request):
        with taking(request, each):
            found.append(measure())
    return found


def next_due(request):
    """When the next alternative comes to count, if the request lacks room until then."""
    waits = [each.after_waiting for each in request.alternatives]
    wait = min([each for each in waits if each > request.waited], default=inf)
    return request.lacks_room_since + wait


def come_to_count(request):
    request.waited = next_due(request) - request.lacks_room_since
