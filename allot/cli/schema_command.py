"""The `schema` command, which needs no servers."""

from enum import StrEnum
from typing import Annotated

import typer

from allot.cli.common import CellFlag, flag

commands = typer.Typer()


class SchemaFormat(StrEnum):
    ASYNCAPI = "asyncapi"
    JSON_SCHEMA = "json-schema"


@commands.command()
def schema(
    form: Annotated[
        SchemaFormat,
        flag("--format", help="Code generators read json-schema."),
    ] = SchemaFormat.ASYNCAPI,
    cell: CellFlag = None,
) -> None:
    """Print every event's schema, as an AsyncAPI 3 document or as one JSON Schema.

    \b
      allot schema > allot.asyncapi.json
      allot schema --format json-schema > allot.schema.json
    """
    from allot.cli import output
    from allot.cli.connections import settings_of
    from allot.cli.schema import asyncapi, json_schema

    if form is SchemaFormat.JSON_SCHEMA:
        output.say_json(json_schema())
    else:
        output.say_json(asyncapi(settings_of(None, None, cell).topics))
