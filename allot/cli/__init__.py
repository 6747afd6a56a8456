"""The `allot` command. Each command imports what it needs when it runs, to start quickly."""

import atexit
import gc
import os
from typing import Annotated

import typer

from allot.cli import connections
from allot.cli.command_table import LazyGroup
from allot.cli.common import (
    AsUserFlag,
    CellFlag,
    KafkaFlag,
    RedisFlag,
    TenantTopicFlag,
    UrlFlag,
    reporting_errors,
)
from allot.common.users import sender

app = typer.Typer(
    cls=LazyGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print("allot", version("allot-scheduler"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
    user: AsUserFlag = None,
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """A placement scheduler for your own fleet.

    \b
      allot demo                              see it work
      allot dev                               start Kafka, Redis and a scheduler
      allot apply nodes.yaml                  add nodes
      allot submit job-1 -r cpu=2 -r gpu=1    place a request
      allot run -r phone=1 -- pytest          borrow for one command
      allot why job-1                         see why it waits, or how it ended
      allot wait job-1                        wait for its outcome

    \b
    Exit codes: 0 done, 1 failed, 2 bad usage, 3 pending, 4 rejected, 5 closed, 6 work failed.
    """
    connections.leading_flags.update(url=url, kafka=kafka, redis=redis)
    if kafka or redis:
        os.environ.pop("ALLOT_URL", None)  # A child process would otherwise still use the gateway.
    given = {"ALLOT_URL": url, "ALLOT_KAFKA": kafka, "ALLOT_REDIS": redis, "ALLOT_CELL": cell}
    given["ALLOT_TENANT_TOPIC"] = tenant_topic
    given["ALLOT_USER"] = None if user is None else sender(user)
    os.environ.update({name: value for name, value in given.items() if value})


def main() -> None:
    # NumPy's BLAS starts a thread for every core, and Allot multiplies no matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and little garbage, and the default would search them often.
    gc.set_threshold(20_000)
    # At its exit Python would search all the modules for garbage, only to free their memory.
    atexit.register(gc.freeze)
    with reporting_errors():
        app(prog_name="allot")
