"""Version ranges such as ">=6.9,<7", tested against labels such as "6.10.7-200.fc40"."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from scheduler.events.errors import InvalidEvent, quote

# What may stand before a version. It leaves out A100, x86_64 and a commit's hash.
_NAMES = (
    r"[a-z][a-z0-9+.-]{0,60}://",  # containerd://1.7
    r"[a-z]{1,30}(?:[ -][a-z]{1,30}){0,9}[ /:@-](?=v?[0-9]+(?![0-9a-f]))",  # jdk-17
    r"[a-z].{0,99}?(?<![0-9.])(?=v?[0-9]+[.u][0-9])",  # go1.21, log4j-2.17, jdk8u292
)
_NUMBERS = r"[0-9]{1,20}(?:\.[0-9]{1,20}){0,9}"
_PRE_RELEASE = r"(?:[-.~_]?(dev|alpha|beta|pre|rc)(?![a-z])\.?([0-9]{0,20}))?"
_VERSION = re.compile(rf"\s*(|{'|'.join(_NAMES)})v?({_NUMBERS}){_PRE_RELEASE}", re.IGNORECASE)
# A bound's build: -100, _100, +k3s1, or the patch of 1.1.1k and 8u292. 2.0b1, 1.2x and
# 1.0-SNAPSHOT mean other things, and would compare wrongly.
_BUILD = re.compile(
    r"(?:(?![ab][0-9]|x)[a-z][0-9]*|(?=.*[0-9])[-+_][A-Za-z0-9]+)(?:[-+_.~][A-Za-z0-9]+)*"
)
_BUILD_PART = re.compile(r"([0-9]{1,20})|([a-z]+)")
_ONE_WORD = re.compile(r"[\w:/@.+-]*")  # "kernel>=6" is a mistake, and not a product's name.
_CLAUSE = re.compile(r"\s*(>=|<=|==|!=|>|<|=|)(.*)", re.DOTALL)
_STAGES = ("dev", "alpha", "beta", "pre", "rc", "")
_WIDTH = 10
_LONGEST_BUILD = 255

Version = tuple[Any, ...]  # The numbers, the stage and its number, then each part of the build.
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


class _Clause(NamedTuple):
    compare: Callable[[Version, Version], bool]
    name: str
    bound: Version

    def holds(self, name: str, version: Version) -> bool:
        is_other_product = name and self.name and name != self.name
        return not is_other_product and self.compare(version[: len(self.bound)], self.bound)


def compile_range(text: str, field: str) -> Callable[[str], bool]:
    """A test for labels. A label's name and build count only as far as a bound has them."""
    clauses = [_clause(part, text, field) for part in text.split(",")]

    def contains(label: str) -> bool:
        match = _VERSION.match(label)
        if match is None:
            return False
        name, version = _name(match), _version(match)
        return all(clause.holds(name, version) for clause in clauses)

    return contains


def _clause(part: str, text: str, field: str) -> _Clause:
    split = _CLAUSE.fullmatch(part)
    op, bound = split.groups() if split else ("", "")
    bound = bound.strip()
    match = _VERSION.match(bound.removesuffix(".*"))
    build = match.string[match.end() :] if match else ""
    if not (match and _ONE_WORD.fullmatch(match[1]) and (not build or _BUILD.fullmatch(build))):
        cure = 'write it like ">=6.9,<7", "==6.10.*" or ">=5.15.0-100"'
        raise InvalidEvent(field, f"{quote(text)} is not a version range; {cure}")
    version = _version(match)
    if bound.endswith(".*") and not build:
        version = version[: match[2].count(".") + 1]
    return _Clause(_COMPARE[op], _name(match), version)


def _name(match: re.Match[str]) -> str:
    return match[1].lower().rstrip(" /:@_-")


def _version(match: re.Match[str]) -> Version:
    numbers = [int(number) for number in match[2].split(".")]
    stage = _STAGES.index((match[3] or "").lower())
    build = match.string[match.end() :][:_LONGEST_BUILD].lower()
    # A word sorts before a number, so that 513.el8 is older than 513.5.el8.
    parts = [(int(number or -1), word) for number, word in _BUILD_PART.findall(build)]
    return (*numbers, *[0] * (_WIDTH - len(numbers)), stage, int(match[4] or 0), *parts)
