"""Tests of a label: constraints on nodes, preferences, and `where` on items."""

import operator
from collections.abc import Callable, Sequence

import re2
from msgspec import Struct

from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, clip, quote
from scheduler.events.limits import as_text, check_length, check_name
from scheduler.events.quantities import read_number
from scheduler.specs.derived import derived
from scheduler.specs.versions import compile_range

_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_PASSED_BY_MISSING = frozenset({"!=", "not-in", "missing"})
_PATTERN_LENGTH = 4096


class Condition(Struct, frozen=True, dict=True, cache_hash=True):
    label: str
    op: str
    values: tuple[str, ...]

    def holds(self, value: str | None) -> bool:
        """Whether a label's value passes; None is a missing label."""
        return self.op in _PASSED_BY_MISSING if value is None else self.test(value)

    @derived
    def test(self) -> Callable[[str], bool]:
        op, values = self.op, self.values
        if op in ("==", "in"):
            return frozenset(values).__contains__
        if op in ("!=", "not-in"):
            excluded = frozenset(values)
            return lambda value: value not in excluded
        if op in ("exists", "missing"):
            return lambda _: op == "exists"
        if op == "version":
            return compile_range(values[0], "value")
        if op == "matches":
            return _compile_pattern(values[0])
        return _compile_comparison(op, values[0])

    def __str__(self) -> str:
        values = clip(", ".join(self.values))
        shown = f"[{values}]" if self.op in ("in", "not-in") else values
        return f"{self.label} {self.op} {shown}".rstrip()


def parse_conditions(given: Sequence[inbound.Constraint], field: str) -> tuple[Condition, ...]:
    if not given:
        return ()
    check_length(given, field)
    parsed = {parse_condition(each, f"{field}[{i}]") for i, each in enumerate(given)}
    return tuple(sorted(parsed, key=lambda c: (c.label, c.op, c.values)))


def parse_condition(given: inbound.Constraint, field: str) -> Condition:
    label = check_name(given.label, f"{field}.label")
    condition = Condition(label, given.op, _values(given, f"{field}.value"))
    try:
        _ = condition.test
    except InvalidEvent as error:
        raise InvalidEvent(f"{field}.value", error.problem) from None
    return condition


def _values(given: inbound.Constraint, field: str) -> tuple[str, ...]:
    op, value = given.op, given.value
    if op in ("exists", "missing"):
        if value is not None:
            raise InvalidEvent(field, f'"{op}" takes no value; leave it out, or use "=="')
        return ()
    if value is None:
        raise InvalidEvent(field, f'"{op}" needs a value; add one')
    if op in ("in", "not-in"):
        if not isinstance(value, list):
            raise InvalidEvent(field, f'"{op}" needs a list; write [{quote(value)}]')
        return tuple(sorted({as_text(each) for each in value}))
    if isinstance(value, list):
        raise InvalidEvent(field, f'"{op}" takes one value; use "in" or "not-in" for a list')
    if isinstance(value, float):
        if op not in _ORDER:
            raise InvalidEvent(field, f"{value} is compared as text here; put it in quotes")
        return (repr(value),)
    return (as_text(value),)


def _compile_comparison(op: str, text: str) -> Callable[[str], bool]:
    bound, compare = read_number(text), _ORDER[op]
    if bound is None:
        cure = 'give one like 8 or "16GiB", or use the op "version"'
        raise InvalidEvent("value", f"{quote(text)} is not a quantity; {cure}")
    return lambda value: (number := read_number(value)) is not None and compare(number, bound)


def _compile_pattern(pattern: str) -> Callable[[str], bool]:
    if len(pattern) > _PATTERN_LENGTH:
        raise InvalidEvent("value", f"the pattern is too long; shorten it to {_PATTERN_LENGTH}")
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 1 << 20
    try:
        search = re2.compile(pattern, options).search
    except re2.error as error:
        detail = error.args[0].decode(errors="replace") if error.args else ""
        cure = "RE2 has no lookaround or backreferences"
        raise InvalidEvent("value", f"not an RE2 pattern: {quote(detail)}; {cure}") from None
    return lambda value: search(value) is not None
