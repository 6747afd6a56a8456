"""Parsing the short notations of flags into the values of an event's fields."""

import json
import re
import time
from collections.abc import Iterable
from typing import Any

from allot.cli.common import Exit, fail
from scheduler.events.errors import InvalidEvent, quote

_CONSTRAINT = re.compile(
    r"\s*(\S+?)\s*(==|!=|<=|>=|<|>|=)\s*(.*?)\s*|\s*(\S+)\s+([a-z-]+)(?:\s+(.*?))?\s*", re.DOTALL
)


def pairs(flag: str, given: Iterable[str] | None) -> dict[str, str]:
    """Parses values of the form NAME=VALUE. Exits if a name comes twice."""
    found: dict[str, str] = {}
    for each in given or ():
        name, equals, value = each.partition("=")
        if not equals or name in found:
            fail(f"{flag} {quote(each)}: write NAME=VALUE, once for each name", Exit.USAGE)
        found[name] = value
    return found


def defaults(given: Iterable[str] | None) -> dict[str, Any]:
    """A quota's `defaults`. A field may be spelled as its flag is, such as run-for."""
    found = pairs("--default", given)
    return {
        name.replace("-", "_"): value_of("--default", text) if name == "retries" else text
        for name, text in found.items()
    }


def value_of(flag: str, text: str) -> Any:
    """Parses a flag's value: a quantity, [named,items], or a JSON object."""
    if not text.startswith(("[", "{")):
        return int(text) if re.fullmatch(r"[1-9][0-9]{0,17}|0", text) else text
    try:
        return json.loads(text, parse_float=str)
    except (ValueError, RecursionError):
        if text.startswith("{") or not text.endswith("]"):
            fail(f"{flag} {quote(text)}: write a quantity, [a,b], or a JSON object", Exit.USAGE)
        return [item.strip() for item in text[1:-1].split(",")]


def constraint(text: str, flag: str = "--constraint") -> dict[str, Any]:
    """Parses a test such as "zone==a" or "zone in a,b"."""
    if (match := _CONSTRAINT.fullmatch(text)) is None:
        forms = '"zone==a", "cores>=8", "zone in a,b", "gpu exists" or "kernel version >=6.9"'
        fail(f"{flag} {quote(text)}: write it like {forms}", Exit.USAGE)
    label, op, value = match.groups()[:3] if match[1] else match.groups()[3:]
    if op in ("in", "not-in") and value is not None:
        value = [each.strip() for each in value.split(",")]
    return {"label": label, "op": "==" if op == "=" else op} | given(value=value)


def where(text: str, flag: str) -> list[dict[str, Any]]:
    """Parses tests that are joined by "and"."""
    return [constraint(test, flag) for test in re.split(r"\s+and\s+", text)]


def scoped(text: str, flag: str, key: str) -> dict[str, Any]:
    """Parses text such as "gpu=4 where model==A100". The amount goes in the field `key`."""
    if (match := re.fullmatch(r"(?s)\s*([^=]+)=(\S+)\s+where\s+(.+)", text)) is None:
        form = '"gpu=4 where model==A100", and join more tests with "and"'
        fail(f"{flag} {quote(text)}: write it like {form}", Exit.USAGE)
    return {"resource": match[1], "where": where(match[3], flag), key: match[2]}


def preference(text: str) -> dict[str, Any]:
    test, weight = _with_number(text)
    return constraint(test, "--prefer") | {"weight": 50 if weight is None else weight}


def spread(text: str) -> dict[str, Any]:
    label, max_skew = _with_number(text)
    return given(label=label, max_skew=max_skew)


def target(text: str) -> dict[str, str]:
    kind, colon, name = text.partition(":")
    if not colon:
        fail(
            f"--near {quote(text)}: write node:ID, site:NAME, request:ID or service:NAME",
            Exit.USAGE,
        )
    return {kind: name}


def seconds(flag: str, text: str) -> float:
    from scheduler.events.durations import parse_duration

    try:
        return parse_duration(text, flag)
    except InvalidEvent as error:
        fail(error, Exit.USAGE)


def window(start_at: str | None, until: str | None = None) -> dict[str, str]:
    """`start_at` and `until` in RFC 3339. A bare time for `until` is the next after the start."""
    from allot.cli import times
    from scheduler.events.durations import timestamp

    now = time.time()
    try:
        start = None if start_at is None else times.read(start_at, "--start-at", now)
        end = None if until is None else times.read(until, "--until", now, max(start or now, now))
    except InvalidEvent as error:
        fail(error, Exit.USAGE)
    return {name: timestamp(at) for name, at in given(start_at=start, until=end).items()}


def given(**fields: Any) -> dict[str, Any]:
    """Returns the fields that have a value, leaving out None and empty lists and dicts."""
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def _with_number(text: str) -> tuple[str, int | None]:
    """Splits "rack:2" into "rack" and 2. The number is None if there is none."""
    match = re.fullmatch(r"(.*):(-?[0-9]{1,9})", text, re.DOTALL)
    return (match[1], int(match[2])) if match else (text, None)
