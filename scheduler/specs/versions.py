"""Version ranges such as ">=6.9,<7", tested against labels such as "6.10.7-200.fc40"."""

import operator
import re
from collections.abc import Callable

from scheduler.events.errors import InvalidEvent, quote

_NUMBERS = r"[0-9]{1,20}(?:\.[0-9]{1,20}){0,9}"
_PRE_RELEASE = r"(?:[-.~_]?(dev|alpha|beta|pre|rc)(?![a-z])\.?([0-9]{0,20}))?"
_VERSION = re.compile(rf"\s*v?({_NUMBERS}){_PRE_RELEASE}", re.IGNORECASE)
_CLAUSE = re.compile(r"\s*(>=|<=|==|!=|>|<|=|)(.*)", re.DOTALL)
_STAGES = ("dev", "alpha", "beta", "pre", "rc", "")
_WIDTH = 10

Version = tuple[int, ...]
_COMPARE: dict[str, Callable[[Version, Version], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "": operator.eq,
}


def compile_range(text: str, field: str) -> Callable[[str], bool]:
    """A test for labels. What follows a label's version, such as a build tag, is ignored."""
    clauses = [_clause(part, text, field) for part in text.split(",")]

    def contains(label: str) -> bool:
        match = _VERSION.match(label)
        if match is None:
            return False
        version = _version(match)
        return all(compare(version[: len(bound)], bound) for compare, bound in clauses)

    return contains


def _clause(part: str, text: str, field: str) -> tuple[Callable[[Version, Version], bool], Version]:
    split = _CLAUSE.fullmatch(part)
    op, bound = split.groups() if split else ("", "")
    bound = bound.strip()
    match = _VERSION.fullmatch(bound.removesuffix(".*"))
    if match is None:
        cure = 'write it like ">=6.9,<7" or "==6.10.*"'
        raise InvalidEvent(field, f"{quote(text)} is not a version range; {cure}")
    version = _version(match)
    return _COMPARE[op], version[: match[1].count(".") + 1] if bound.endswith(".*") else version


def _version(match: re.Match[str]) -> Version:
    numbers = [int(number) for number in match[1].split(".")]
    stage = _STAGES.index((match[2] or "").lower())
    return (*numbers, *[0] * (_WIDTH - len(numbers)), stage, int(match[3] or 0))
