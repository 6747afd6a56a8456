"""`command`: the words of a program that an agent runs for a request."""

from scheduler.events import inbound


def parse_command(event: inbound.Allocate) -> tuple[str, ...]:
    return tuple(event.command)
