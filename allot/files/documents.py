"""JSON, JSON Lines, YAML 1.2 and TOML as plain values, each with the line on which it starts."""

import json
import re
import tomllib
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

from allot.files.foreign import refuse_foreign_text, refuse_foreign_value
from allot.files.numbers import read_fraction
from allot.files.text import BadFile
from scheduler.events.errors import clip, quote
from scheduler.events.spaces import ODD_SPACE, odd_space_problem, with_plain_spaces

_SPACE = re.compile(r"[\s\x1e]*")
SUFFIXES = {".json": "json", ".jsonl": "json", ".ndjson": "json", ".toml": "toml"}
SUFFIXES |= {".yaml": "yaml", ".yml": "yaml", ".csv": "csv", ".tsv": "csv"}
_TOML_LINE = re.compile(r'\[\[?[A-Za-z_][\w."-]*\]\]?\s*(#.*)?$|[\w."-]+\s*=')


class Document(NamedTuple):
    line: int
    value: Any


def format_of(suffix: str, text: str) -> str:
    """Returns "json", "toml", "yaml" or "csv", by the suffix or else by the first line."""
    if known := SUFFIXES.get(suffix.lower()):
        return known
    lines = (line.strip() for line in with_plain_spaces(text[:65536]).split("\n"))
    first = next((line for line in lines if line and not line.startswith("#")), "{")
    if _TOML_LINE.match(first):
        return "toml"
    if first[0] in "{[\x1e":
        return "json"
    return "csv" if ":" not in first and re.search("[,;\t]", first) else "yaml"


def parse(text: str, form: str, name: str) -> list[Document]:
    """Parses text in the given format. A list at the top of a file stands for its entries.

    A number whose spelling could be lost is a `Numeral`, for `conform` to settle.
    """
    refuse_foreign_text(text, name)
    _refuse_odd_spaces(text, form, name)
    documents = _parse(text, form, name)
    for line, value in documents:
        refuse_foreign_value(value, name, line)
    return documents


def _refuse_odd_spaces(text: str, form: str, name: str) -> None:
    """Raises BadFile for the first odd space, such as U+00A0, that changes the parse.

    An odd space inside a string is data, and is kept.
    """
    if not (spaces := [found.start() for found in ODD_SPACE.finditer(text)]):
        return

    def outcome(kept: int) -> str:
        """What the file says if only its first `kept` characters keep their odd spaces."""
        try:
            documents = _parse(text[:kept] + with_plain_spaces(text[kept:]), form, name)
        except BadFile as error:
            return str(error)
        return with_plain_spaces(json.dumps(documents, ensure_ascii=False, default=repr))

    if (clean := outcome(0)) != outcome(len(text)):
        at = spaces[bisect_left(spaces, True, key=lambda at: outcome(at + 1) != clean)]
        line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
        raise BadFile(name, line, odd_space_problem(text[at], f"at column {column}"))


def _parse(text: str, form: str, name: str) -> list[Document]:
    try:
        return list({"json": _json, "toml": _toml}.get(form, _yaml)(text, name))
    except RecursionError:
        raise BadFile(name, None, "is nested too deeply; flatten it") from None


def line_of(text: str, start: int, field: str) -> int:
    """Finds the line of a field such as `resources.gpu.kind`, roughly, by a search for its keys."""
    position = sum(len(line) + 1 for line in text.split("\n", start - 1)[: start - 1])
    for key in re.sub(r"\[\d+\]", "", field).split("."):
        pattern = re.compile(rf"""(?<![\w-]){re.escape(key)}["']?\s*[:=.\]]""")
        if key and (found := pattern.search(text, position)):
            position = found.start()
    return text.count("\n", 0, position) + 1


def _json(text: str, name: str) -> Iterator[Document]:
    decoder = json.JSONDecoder(
        object_pairs_hook=_unique, parse_float=read_fraction, parse_constant=_no_nan
    )
    line, counted, in_list = 1, 0, False
    position = _skip(text, 0)
    while position < len(text) or in_list:
        line, counted = line + text.count("\n", counted, position), position
        if text.startswith("]" if in_list else "[", position):
            in_list, position = not in_list, _skip(text, position + 1)
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            problem = f"is not valid JSON at column {error.colno}: {error.msg}"
            raise BadFile(name, error.lineno, problem) from None
        except _Duplicate as twice:
            first = line_of(text, line, twice.key)
            raise BadFile(
                name, first, f"the key {quote(twice.key)} comes twice; keep one"
            ) from None
        except ValueError as error:
            raise BadFile(name, line, clip(str(error), 100)) from None
        yield Document(line, value)
        position = _skip(text, position)
        if text.startswith(",", position):
            position = _skip(text, position + 1)


def _skip(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


class _Duplicate(Exception):
    def __init__(self, key: str) -> None:
        self.key = key


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise _Duplicate(key)
        found[key] = value
    return found


def _no_nan(word: str) -> None:
    raise ValueError(f"{word} is not a number that JSON has; give a finite one")


def _toml(text: str, name: str) -> Iterator[Document]:
    """Parses TOML that holds one table, or an array of tables such as [[events]]."""
    try:
        table = tomllib.loads(text, parse_float=read_fraction)
    except ValueError as error:
        problem, _, where = str(error).partition(" (at ")
        line = int(found[1]) if (found := re.match(r"line (\d+)", where)) else text.count("\n") + 1
        cure = "; a key comes twice, so keep one" if re.search("overwrite|twice", problem) else ""
        raise BadFile(name, line, f"is not valid TOML: {problem}{cure}") from None
    if table and table.keys() <= {"event", "events"}:
        starts = re.finditer(r"(?m)^[ \t]*\[\[\s*events?\s*\]\]", text)
        lines = (text.count("\n", 0, each.start()) + 1 for each in starts)
        for entries in table.values():
            for entry in entries if isinstance(entries, list) else [entries]:
                yield Document(next(lines, 1), entry)
    elif table:
        yield Document(1, table)


def _yaml(text: str, name: str) -> Iterator[Document]:
    from allot.files.yaml import read_yaml  # ruamel is slow to import.

    return (Document(*each) for each in read_yaml(text, name))
