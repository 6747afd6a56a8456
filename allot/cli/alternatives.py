"""The notation of `--alternative`: some of a request's own flags, within one pair of quotes."""

import shlex
from collections import defaultdict
from typing import Any, NoReturn

from allot.cli import asks, flags
from allot.cli.common import Exit, fail
from scheduler.events.errors import quote

_SHORT = {"-r": "--resource", "-c": "--constraint"}
_FLAGS = (
    "--resource",
    "--pool",
    "--constraint",
    "--match",
    "--prefer-match",
    "--run-for",
    "--after-waiting",
)


def read(text: str) -> dict[str, Any]:
    """Parses text such as "-r gpu=4 -c model==H100" into one entry of `alternatives`."""
    given = _values(text)
    return flags.given(
        resources=asks.read("--resource", given["--resource"]),
        pools=asks.read("--pool", given["--pool"]),
        match=[asks.match(each, required=True) for each in given["--match"]]
        + [asks.match(each, required=False) for each in given["--prefer-match"]],
        constraints=[flags.constraint(each) for each in given["--constraint"]],
        run_for=next(reversed(given["--run-for"]), None),
        after_waiting=next(reversed(given["--after-waiting"]), None),
    )


def _values(text: str) -> dict[str, list[str]]:
    """Returns the values that the text gives for each flag, by the flag's long name."""
    try:
        words = iter(shlex.split(text))
    except ValueError:
        _refuse(text, "has an unfinished quote; close it")
    found = defaultdict(list)
    for word in words:
        name, equals, joined = word.partition("=")
        if (name := _SHORT.get(name, name)) not in _FLAGS:
            cure = f'write "-r gpu=4 -c model==H100", with any of {", ".join(_FLAGS)}'
            _refuse(text, f"{quote(word)} is no flag of an alternative; {cure}")
        if (value := joined if equals else next(words, None)) is None:
            _refuse(text, f"{word} has no value; give one after it")
        found[name].append(value)
    return found


def _refuse(text: str, problem: str) -> NoReturn:
    fail(f"--alternative {quote(text)}: {problem}", Exit.USAGE)
