"""Adds one of a request's `alternatives` to the request's own fields, to get a plain request."""

from msgspec import structs

from scheduler.events import inbound, limits
from scheduler.events.durations import parse_duration
from scheduler.events.errors import InvalidEvent
from scheduler.events.limits import check_length
from scheduler.events.quantities import parse_quantity, to_decimal
from scheduler.specs.claims import parse_claims
from scheduler.specs.conditions import parse_conditions

_Asks = dict[str, inbound.Asked]


def merged(event: inbound.Allocate, index: int) -> inbound.Allocate:
    """The request as it would be written with only this alternative. Raises InvalidEvent."""
    given, field = event.alternatives[index], f"alternatives[{index}]"
    parse_conditions(given.constraints, f"{field}.constraints")
    check_length(given.match, f"{field}.match", limits.MATCHES)
    if given.run_for is not None:
        parse_duration(given.run_for, f"{field}.run_for")
        if event.start_at is not None:
            problem = "a request with start_at has one window"
            raise InvalidEvent(f"{field}.run_for", f"{problem}; give run_for in the request itself")
    return structs.replace(
        event,
        resources=_added(event.resources, given.resources, f"{field}.resources"),
        pools=_added(event.pools, given.pools, f"{field}.pools"),
        constraints=event.constraints + given.constraints,
        match=event.match + given.match,
        run_for=event.run_for if given.run_for is None else given.run_for,
        alternatives=[],
    )


def _added(own: _Asks, more: _Asks, field: str) -> _Asks:
    parse_claims(more, field)
    found = own | more
    for name in sorted(own.keys() & more.keys()):
        first, second = own[name], more[name]
        if not (isinstance(first, inbound.Quantity) and isinstance(second, inbound.Quantity)):
            problem = "the request asks for it too, and only plain amounts add up"
            raise InvalidEvent(
                f"{field}.{name}", f"{problem}; ask for it in the alternatives alone"
            )
        amounts = [parse_quantity(each, f"{field}.{name}", name) for each in (first, second)]
        found[name] = to_decimal(sum(amounts))
    return found
