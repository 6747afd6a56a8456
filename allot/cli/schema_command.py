"""The `schema` command, which needs no servers."""

from typing import Annotated

import typer

from allot.cli.common import flag

commands = typer.Typer()


@commands.command()
def schema(cell: Annotated[str, flag(help="For the topics' names.")] = "default") -> None:
    """Print an AsyncAPI 3 document, with a JSON Schema for every event.

    \b
      allot schema > allot.asyncapi.json
    """
    from allot.cli import output
    from allot.cli.connections import settings_of
    from allot.cli.schema import asyncapi

    output.say_json(asyncapi(settings_of(None, None, cell).topics))
