"""`allot run`: borrowing for one command."""

import os
import secrets
import shutil
import sys
import traceback
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from allot.cli import asks
from allot.cli.common import (
    CellFlag,
    KafkaFlag,
    RedisFlag,
    TenantTopicFlag,
    UrlFlag,
    UserFlag,
    fail,
    flag,
    note,
    reporting_errors,
)
from allot.cli.connections import run as run_async
from allot.cli.connections import settings_of, with_client
from allot.cli.flag_groups import with_flags
from allot.cli.request_flags import request_fields
from allot.common.errors import NotGranted
from scheduler.events.errors import quote

if TYPE_CHECKING:
    from allot.client.client import Client
    from scheduler.events.outbound import OutboundEvent

commands = typer.Typer()

_FAILED = 125


class _RunCommand(TyperCommand):
    """Makes `allot run` exit 125 if it fails itself, since the other codes are the command's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if getattr(error, "exit_code", 0):
                vars(error)["exit_code"] = _FAILED
            raise

    def invoke(self, ctx: Any) -> Any:
        try:
            with reporting_errors():
                return super().invoke(ctx)
        except typer.Exit:
            raise
        except SystemExit:
            pass
        except Exception:
            traceback.print_exc()
        raise typer.Exit(_FAILED)


@commands.command(cls=_RunCommand, context_settings={"allow_interspersed_args": False})
@with_flags(request_fields, "fields")
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND")],
    id: Annotated[
        str | None, flag("--id", metavar="ID", help="An id that is not open; made up by default.")
    ] = None,
    *,
    fields: dict[str, Any],
    attach: Annotated[
        str | None, flag(metavar="ID", help="Use the grant of this placed or booked request.")
    ] = None,
    any_node: Annotated[
        bool, flag("--any-node", help="Accept a gpu or cores of another machine.")
    ] = False,
    timeout: Annotated[
        float | None,
        flag(metavar="SECONDS", min=0, help="Give up unless it is placed within this time."),
    ] = None,
    until_placed: Annotated[bool, flag("--until-placed", help="Always so.", hidden=True)] = True,
    as_json: Annotated[bool, flag("--json", help="Show events as JSON on standard error.")] = False,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
) -> None:
    """Borrow resources, run a command on this machine, and give them back.

    \b
      allot run -r phone=1 -- pytest
      allot run -r gpu=2 --wait 1h --run-for 4h --grace 2m -- python train.py
      allot run --attach demo -- ./present.sh

    The flags are those of allot submit, but a --count above 1 or --retries above 0 is refused.
    --ttl is 30s by default, and is renewed for you. --wait is the scheduler's limit on the wait,
    and --timeout goes by this machine's clock. With no scheduler it gives up after 15 s. It needs
    only Kafka, or a gateway. Its own messages go to standard error.

    The command inherits the caller's whole environment, including ALLOT_TOKEN and any other secret.
    It also gets the driver's variables, such as ALLOT_RESOURCE_<NAME> and ALLOT_FENCE, which
    replace those of an outer allot run. CUDA_VISIBLE_DEVICES is empty unless it was granted a gpu.
    It gets no CPU affinity.

    With a gpu or cores, it takes a node whose label hostname is this machine's name, and exits 125
    if there is none. Every agent gives its node that label. --any-node lifts this rule. In a
    container with a host name of its own, use --any-node -c hostname==HOST.

    SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1 and SIGUSR2 are passed to the command and all its
    descendants, except those that a terminal's keyboard has sent to the command too. Processes that
    the command leaves running get SIGTERM, and SIGKILL 5 s later. On Linux that includes daemons,
    so start a shared one beforehand.

    \b
    A guard process stops the command and its descendants when the grant is lost:
      allot run is killed            SIGKILL at once
      allot run is frozen            SIGKILL at 95% of the ttl since the last renewal
      no renewal is confirmed        SIGTERM at 80% of the ttl, and SIGKILL at 95%
      an eviction or a time limit    SIGTERM at the notice, and SIGKILL 0.25 s before the deadline
      the allocation is released     SIGKILL at once

    It renews every fifth of the ttl, so it rides out an outage of at least 60% of the ttl. A lost
    command is never started again. While it waits, a suspended request goes on waiting, but a
    command that has begun loses its grant. A scheduler that is away stops nothing.

    The guard cannot stop the command while the whole machine is frozen, or stop work that the
    command handed to Docker or to another machine. If the guard is killed together with allot run,
    Linux kills the command but not its children. Where that would do harm, check ALLOT_FENCE.

    --attach waits until an open request with one instance is placed, runs the command on its grant,
    and closes the request afterwards. It changes nothing until then, so a booking stays if you stop
    waiting. Submit that request with --holder client, or --attach refuses it on a node whose agent
    has a driver. A request has one command at most. --attach also needs Redis, and of the request's
    flags it takes only --ttl. It refuses a gpu or cores of another machine without --any-node.
    To release a request whose command runs, leave out the --token that allot submit printed,
    because that token confirms that the work has stopped.

    \b
    It exits with the command's code, or 128 plus its signal, or:
      124  the grant was lost or had notice, even if the command then exited cleanly
      125  allot run failed, was used wrongly, or was granted nothing
      126  the command cannot be run; 127 if it is not found

    The request closes as finished only for code 0. A command that was told to stop by a signal has
    failed, even if it exits with 0.
    """
    from allot.cli.running import locality
    from allot.cli.running.borrower import CANNOT_RUN, NOT_FOUND, Borrower

    if shutil.which(command[0]) is None:
        is_there = os.sep in command[0] and os.path.exists(command[0])
        cure = "make it an executable file" if is_there else "check PATH, or give an id as --id ID"
        note(f"{quote(command[0])} {'cannot be run' if is_there else 'is not found'}; {cure}")
        raise typer.Exit(CANNOT_RUN if is_there else NOT_FOUND)
    settings = settings_of(kafka, redis, cell, tenant_topic, user, url=url)
    show = _Progress(asks.units(fields), as_json)
    borrower = Borrower(command, _tell)

    async def borrow(client: "Client") -> int:
        name = f"run-{secrets.token_hex(6)}" if id is None else id
        wanted = fields if any_node else locality.on_this_machine(fields)

        def on_event(event: "OutboundEvent") -> None:
            if locality.has_no_node(event, wanted):
                borrower.give_up(locality.no_node())
            else:
                show(event)

        borrowing = client.lease(
            name, timeout=timeout, answer_timeout=15, on_event=on_event, interrupt=False, **wanted
        )
        return await borrower.run(borrowing)

    try:
        if attach is None:
            code = with_client(settings, borrow)
        else:
            from allot.cli.running.attachment import AttachOptions, attached

            _check_attach_flags(id, fields)
            options = AttachOptions(attach, fields.get("ttl"), any_node, timeout)
            code = run_async(borrower.run(attached(settings, options, show, _tell)))
    except NotGranted as error:
        fail(error)
    raise typer.Exit(code)


def _check_attach_flags(id: str | None, fields: dict[str, Any]) -> None:
    given = [name for name in fields if name != "ttl"] + ([] if id is None else ["id"])
    if given:
        cure = "leave that flag out, or change the request with allot update"
        fail(f"--attach uses the request as it is, so it takes no {given[0]}; {cure}")


class _Progress:
    """Shows on standard error why the request waits, what it got, and any notice."""

    def __init__(self, units: dict[str, str], as_json: bool) -> None:
        self._units, self._as_json = units, as_json
        self._last: str | None = None
        self._is_over = False

    def __call__(self, event: "OutboundEvent") -> None:
        from allot.cli import formatting, output

        if self._as_json:
            with suppress(OSError), redirect_stdout(sys.stderr):
                output.say_json(event, compact=True)
            return
        self._is_over |= formatting.event_type(event) in ("released", "closed", "rejected")
        if not self._is_over and (line := formatting.event(event, self._units)) != self._last:
            self._last = line
            _tell(line)


def _tell(message: object) -> None:
    with suppress(OSError):  # The command goes on though no one reads standard error.
        note(message)
