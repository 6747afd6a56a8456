"""`command`: the words of a program that an agent runs for a request."""

import msgspec

from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent

MOST_BYTES = 8 * 1024  # As JSON. Every allocation and every `placed` has a copy.


def parse_command(event: inbound.Allocate) -> tuple[str, ...]:
    """Checks `command`. No error quotes a word, since an argument may be a secret."""
    if not event.command:
        return ()
    if event.holder == "client":
        problem = 'no agent runs it if holder is "client"'
        raise InvalidEvent("command", f"{problem}; leave out command, or leave out holder")
    if (size := len(msgspec.json.encode(event.command))) > MOST_BYTES:
        cure = "shorten it to 8KiB, or put it in a script"
        raise InvalidEvent("command", f"is {size:,} bytes as JSON; {cure}")
    if not event.command[0]:
        raise InvalidEvent("command[0]", 'is empty; name a program, as in ["python", "train.py"]')
    for number, word in enumerate(event.command):
        if "\0" in word:
            problem = "has a NUL character, which no program can be given"
            raise InvalidEvent(f"command[{number}]", f"{problem}; remove it")
    return tuple(event.command)
