"""The page of commands, from their help."""

import inspect
import re
import textwrap
from typing import Any

import typer.main

from allot.cli import app
from allot.cli.common import EXIT_MEANINGS
from manual.markdown import blocks, code, link, names, one_line, table
from manual.sources import read_toml

# Typer keeps the types of its commands and parameters private.
Command = Any
Parameter = Any
_FLAG_OR_VARIABLE = re.compile(r"(?<![\w-])(--[a-z][a-z-]*[a-z]|ALLOT_[A-Z_]*(?:<NAME>|\*)?)")


def parts() -> dict[str, str]:
    root: Command = typer.main.get_command(app)
    commands = dict(root.commands)
    shared = {each.help for each in root.params}
    summaries = [(link(f"allot {n}"), _prose(_paragraphs(c)[0])) for n, c in commands.items()]
    variables = read_toml("allot/common/variables.toml")
    return {
        "summaries": table(("Command", "What it does"), summaries),
        "exit_codes": table(("Code", "Meaning"), [(f"{c:d}", m) for c, m in EXIT_MEANINGS.items()]),
        "shared_flags": _flags(root, root.params),
        "commands": blocks(*(_section(n, c, shared) for n, c in commands.items())).rstrip(),
        **{
            f"{group}_variables": table(("Variable", "Meaning"), [(f"`{n}`", m) for n, m in each])
            for group, each in ((group, found.items()) for group, found in variables.items())
        },
    }


def _section(name: str, command: Command, shared: set[str]) -> str:
    """One command's section.

    The flags that it shares with `allot` itself are only listed by name.
    """
    usage = " ".join(["allot", name, *command.collect_usage_pieces(command.context_class(command))])
    shown = [each for each in command.params if each.help and not each.hidden]
    own = [each for each in shown if each.help not in shared]
    others = names(flag for each in shown if each.help in shared for flag in each.opts)
    return blocks(
        f"## allot {name}",
        f"`{usage}`",
        *map(_paragraph, _paragraphs(command)),
        _flags(command, own),
        others and f"It also takes the [shared flags](#shared-flags) {others}.",
    )


def _paragraphs(command: Command) -> list[str]:
    return inspect.cleandoc(command.help).split("\n\n")


def _paragraph(text: str) -> str:
    r"""A paragraph that starts with \b keeps its lines, as it does in --help."""
    if not text.startswith("\b"):
        return _prose(text)
    lines = textwrap.dedent(text.removeprefix("\b\n"))
    return code(lines, "sh" if lines.startswith("allot ") else "text")


def _prose(text: str) -> str:
    """Plain text as Markdown. The split puts flags and variables at the odd indexes."""
    pieces = _FLAG_OR_VARIABLE.split(one_line(text))
    return "".join(
        f"`{piece}`" if index % 2 else re.sub(r"[*<\\]", r"\\\g<0>", piece)
        for index, piece in enumerate(pieces)
    )


def _flags(command: Command, parameters: list[Parameter]) -> str:
    context = command.context_class(command)
    rows = []
    for each in parameters:
        is_flag = each.param_type_name == "option"
        rows.append(
            (f"`{each.get_help_record(context)[0] if is_flag else each.metavar}`", _meaning(each))
        )
    return table(("Flag or argument", "Meaning"), rows)


def _meaning(parameter: Parameter) -> str:
    sentences, default = [_prose(parameter.help)], parameter.default
    if isinstance(default, bool) and parameter.secondary_opts:
        default = parameter.opts[0] if default else parameter.secondary_opts[0]
    if default is not None and default is not False:
        sentences.append(f"The default is `{default}`.")
    if parameter.envvar:
        sentences.append(f"Its variable is `{parameter.envvar}`.")
    return " ".join(sentences)
