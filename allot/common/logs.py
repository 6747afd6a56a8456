"""Logs on standard error: for people on a terminal, and JSON anywhere else."""

import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from scheduler.events.errors import printable


def configure(level: str = "info") -> None:
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    if sys.stderr.isatty():
        # The default formatter prints local variables, and some hold passwords.
        plain = structlog.dev.plain_traceback
        processors += [_escape, structlog.dev.ConsoleRenderer(exception_formatter=plain)]
    else:
        processors += [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level.upper()),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )


def _escape(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    return {k: printable(v) if isinstance(v, str) else v for k, v in event.items()}
