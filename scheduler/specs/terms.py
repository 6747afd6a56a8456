"""What a quota adds to its tenant's requests: defaults, and the longest `run_for`."""

from msgspec import structs

from scheduler.events import inbound
from scheduler.events.durations import parse_duration
from scheduler.events.errors import InvalidEvent
from scheduler.events.limits import check_range

Defaults = dict[str, inbound.Duration]  # By field, as they were written.
DEFAULT_FIELDS = inbound.Defaults.__struct_fields__
_SHORTEST_RUN = 0.001


def parse_defaults(given: inbound.Defaults | None, max_run_for: float | None) -> Defaults:
    if given is None:
        return {}
    if given.run_for is not None:
        run_for = parse_run_for(given.run_for, "defaults.run_for")
        if max_run_for is not None and run_for > max_run_for:
            raise InvalidEvent("defaults.run_for", "is over max_run_for; lower it, or raise that")
    if given.grace is not None:
        parse_duration(given.grace, "defaults.grace")
    if given.wait is not None:
        parse_duration(given.wait, "defaults.wait")
    if isinstance(given.retries, int):
        check_range(given.retries, "defaults.retries", 0, 10**9)
    return {name: value for name, value in structs.asdict(given).items() if value is not None}


def parse_run_for(given: inbound.Duration, field: str) -> float:
    if (run_for := parse_duration(given, field)) < _SHORTEST_RUN:
        raise InvalidEvent(field, "0 would end at once; leave it out to have no limit")
    return run_for
