"""Flags that many commands take, exit codes, and errors as one clear line."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from enum import IntEnum, StrEnum
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from scheduler.events.errors import InvalidEvent, printable, quote


def flag(*names: str, help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, **more)


UrlFlag = Annotated[
    str | None,
    flag(
        "--url",
        metavar="URL",
        help="Use this gateway, and not Kafka and Redis. Or set ALLOT_URL.",
    ),
]
# For commands that need Kafka and Redis themselves. They take --url only to explain the refusal.
RefusedUrlFlag = Annotated[str | None, flag("--url", help="", hidden=True)]
KafkaFlag = Annotated[
    str | None,
    flag(
        "--kafka",
        metavar="HOST:PORT",
        help="Kafka's servers. Or set ALLOT_KAFKA; localhost:9092 by default.",
    ),
]
RedisFlag = Annotated[
    str | None,
    flag(
        "--redis", metavar="URL", help="Redis's URL. Or set ALLOT_REDIS; localhost:6379 by default."
    ),
]
CellFlag = Annotated[
    str | None, flag("--cell", metavar="NAME", help="The cell's name. Or set ALLOT_CELL.")
]
TenantTopicFlag = Annotated[
    str | None,
    flag(
        "--tenant-topic",
        metavar="TENANT",
        help="Send requests on this tenant's topic. Or set ALLOT_TENANT_TOPIC.",
    ),
]
_SENDER = "Who sends it. Or set ALLOT_USER; the login name by default."
UserFlag = Annotated[str | None, flag("--user", "--as-user", metavar="NAME", help=_SENDER)]
# For the commands in which --user selects requests.
AsUserFlag = Annotated[str | None, flag("--as-user", metavar="NAME", help=_SENDER)]
PathsArgument = Annotated[
    list[Path], typer.Argument(metavar="FILE", help="Files or folders. - is standard input.")
]
JsonFlag = Annotated[bool, flag("--json", help="Print JSON.")]
TimeoutFlag = Annotated[float, flag(metavar="SECONDS", min=0, help="How long to await an answer.")]
RunForFlag = Annotated[
    str | None, flag(metavar="DURATION", help="End each instance after this long.")
]
GraceFlag = Annotated[
    str | None,
    flag(metavar="DURATION", help="Give this much notice of an eviction or the time limit."),
]
StartAtFlag = Annotated[
    str | None, flag(metavar="TIME", help="Start no earlier than this, such as 09:00 or +2h.")
]


class Strategy(StrEnum):
    pack = "pack"
    spread = "spread"
    tight = "tight"


class QueueOrder(StrEnum):
    arrival = "arrival"
    shortest = "shortest"


class Exit(IntEnum):
    FAILED = 1
    USAGE = 2
    PENDING = 3
    REJECTED = 4
    CLOSED = 5
    WORK_FAILED = 6


EXIT_MEANINGS = {
    0: "The command is done, or the request is placed, booked or resolved.",
    Exit.FAILED: (
        "A server is away, no answer came, or a name is unknown. Some commands have other "
        "failures, which their help names."
    ),
    Exit.USAGE: (
        "A flag or a setting is bad, an item is given in place of a node, or the change needs "
        "`--yes`."
    ),
    Exit.PENDING: (
        "The request is pending, and stays in the queue until you release it. With "
        "`--until-placed` it may also still be booked at the timeout, and for `wait` still open."
    ),
    Exit.REJECTED: "An event was rejected, or a file is bad.",
    Exit.CLOSED: (
        "The request closed without being placed, or is not open for `renew`, `update`, `suspend` "
        "or `resume`. For `wait`, it closed as neither `finished` nor `failed`."
    ),
    Exit.WORK_FAILED: "For `wait`, the request closed as `failed`.",
}

WAITS_IN_KAFKA = "no scheduler is running; the events wait in Kafka until allot serve starts"
NOTHING_SENT = "no scheduler is running, so nothing was sent; start one with allot serve"


def fail(message: object, code: Exit = Exit.FAILED) -> NoReturn:
    """Prints the message on standard error, and exits with the code."""
    note(message)
    sys.exit(code)


def note(message: object) -> None:
    """Prints the message on standard error as one line, with control characters escaped."""
    print("allot:", *map(printable, str(message).split("\n")), sep=" ", file=sys.stderr, flush=True)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Suggests the closest of the first 5,000 known names, or returns "" if none is close."""
    close = get_close_matches(name, list(islice(known, 5000)), n=1)
    return f"did you mean {quote(close[0])}?" if close else ""


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turns an expected error into one line and an exit code. A bug keeps its traceback."""
    try:
        yield
    except BrokenPipeError:
        os._exit(0)  # Whoever read the output, such as `head`, has had enough.
    except typer.Exit:
        raise
    except Exception as error:
        if (code := _code_for(error)) is None:
            raise
        fail(f"rejected: {error}" if isinstance(error, InvalidEvent) else error, code)


def _code_for(error: Exception) -> Exit | None:
    """Returns the exit code for an error, or None if it is a bug in Allot."""
    from allot.common.errors import BadSetting, NotFound
    from allot.files.text import BadFile
    from allot.local.process import SetupFailed
    from scheduler.store.errors import StoreError

    if isinstance(error, InvalidEvent | BadFile):
        return Exit.REJECTED
    if isinstance(error, BadSetting):
        return Exit.USAGE
    if isinstance(error, OSError | StoreError | SetupFailed | NotFound):
        return Exit.FAILED
    from consumers.broker import BrokerAway, DataLoss  # Last, since it loads the Kafka client.

    return Exit.FAILED if isinstance(error, BrokerAway | DataLoss) else None
