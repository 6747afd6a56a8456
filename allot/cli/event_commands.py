"""Commands that print published events, from Kafka: sync and watch."""

from typing import TYPE_CHECKING, Annotated

import typer

from allot.cli.common import CellFlag, JsonFlag, KafkaFlag, RedisFlag, UrlFlag, flag
from allot.cli.connections import settings_of, with_client

if TYPE_CHECKING:
    from allot.client.client import Client

commands = typer.Typer()


@commands.command()
def sync(
    node: Annotated[str, typer.Argument(metavar="NODE")],
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Have the scheduler publish all that a node should be running, and print it.

    \b
      allot sync n1
    """
    from allot.cli import formatting, output

    settings = settings_of(kafka, redis, cell, url=url)
    placed = with_client(settings, lambda client: client.sync(node, timeout=10))
    output.say_view(placed, as_json, lambda each: [*map(formatting.event, each)] or ["nothing"])


@commands.command()
def watch(
    request: Annotated[
        str | None, flag(metavar="ID", help="Print only this request's events.")
    ] = None,
    node: Annotated[str | None, flag(metavar="ID", help="Print only this node's events.")] = None,
    from_start: Annotated[bool, flag("--from-start", help="Begin with the oldest event.")] = False,
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Print events as the scheduler publishes them, each once.

    \b
      allot watch --node n1
      allot watch --from-start --json
    """
    from allot.cli import formatting, output

    async def follow(client: "Client") -> None:
        async with client.follow(from_start=from_start) as events:
            async for event in events:
                about = (getattr(event, "request", None), getattr(event, "node", None))
                if request not in (None, about[0]) or node not in (None, about[1]):
                    continue
                if as_json:
                    output.say_json(event, compact=True)
                else:
                    output.say(f"{event.time} {formatting.event(event)}")

    with_client(settings_of(kafka, redis, cell, url=url), follow)
