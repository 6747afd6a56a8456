import pkgutil
from importlib import import_module

from typer.testing import CliRunner

import allot.cli
from allot.cli.command_table import COMMANDS_BY_MODULE


def test_the_table_has_every_command_that_is_declared():
    declared = {}
    for each in pkgutil.iter_modules(allot.cli.__path__):
        if commands := getattr(import_module(f"allot.cli.{each.name}"), "commands", None):
            declared[each.name] = tuple(c.callback.__name__ for c in commands.registered_commands)

    assert declared == COMMANDS_BY_MODULE


def test_a_misspelled_command_gets_a_suggestion():
    result = CliRunner().invoke(allot.cli.app, ["sumbit"])

    assert result.exit_code == 2
    assert "'submit'" in result.output
