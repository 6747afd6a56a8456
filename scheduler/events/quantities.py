"""Exact quantities. Inside Allot every amount is a whole number of thousandths.

The one exception is a share by size, and any sum that includes one. See `share_of`.
"""

import math
import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Literal, cast

from scheduler.events.errors import InvalidEvent, quote

ONE = 1000
FINE_DIGITS = 24  # How many decimals of a thousandth a share by size may have.
FINEST = cast(int, Fraction(1, 10**FINE_DIGITS))
BYTE_RESOURCES = frozenset({"memory", "disk"})
MIB = 2**20
Unit = Literal["", "bytes", "metric"]  # As in 14, 14Ti or 14GB, and 14k.

_LARGEST = 2**53  # In thousandths it still fits an int64.
_MAX_LENGTH = 64
_NUMBER = re.compile(
    r"\s*([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?)\s*([A-Za-z]*)\s*"
)
_PREFIXES = "KMGTPE"
_UNITS = {"": 1, "b": 1} | {
    prefix.lower() + suffix: base**power
    for power, prefix in enumerate(_PREFIXES, 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SHOWN_UNITS = {
    "bytes": [
        (f"{prefix}{suffix}", base**power)
        for power, prefix in reversed(list(enumerate(_PREFIXES[:5], 1)))
        for suffix, base in (("iB", 1024), ("B", 1000))
    ],
    "metric": [(prefix, 1000**power) for power, prefix in reversed(list(enumerate("kMGTP", 1)))],
}


def read_number(value: str | float) -> Fraction | None:
    """The exact value of a number with an optional unit, or None if it is not one."""
    if isinstance(value, int):
        return Fraction(value)
    text = value if isinstance(value, str) else repr(value)
    match = _NUMBER.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if match is None:
        return None
    digits, unit = match.groups()
    factor = Fraction(1, 1000) if unit == "m" else _UNITS.get(unit.lower())
    return None if factor is None else Fraction(digits) * factor


def parse_quantity(value: str | float, field: str, resource: str = "") -> int:
    """A quantity in thousandths of `resource`'s unit. Raises InvalidEvent."""
    try:
        return _thousandths(value, resource in BYTE_RESOURCES)
    except InvalidEvent as error:
        raise InvalidEvent(field, error.problem) from None


@lru_cache(4096, typed=True)  # Exact arithmetic is slow, and a fleet repeats its quantities.
def _thousandths(value: str | float, is_bytes: bool) -> int:
    number = value if isinstance(value, int) else read_number(value)
    if number is None:
        example = '"512MiB" or "2GB"' if is_bytes else '2, 0.5, "500m" or "10k"'
        raise InvalidEvent("", f"{quote(value)} is not a quantity; write it like {example}")
    if number < 0:
        raise InvalidEvent("", f"{quote(value)} is negative; give 0 or more")
    if number > _LARGEST:
        limit = "8PiB; check its unit" if is_bytes else "8Pi, about 9e15; use a larger unit"
        raise InvalidEvent("", f"{quote(value)} is over the limit of {limit}")
    if is_bytes:
        return _whole_bytes(number, value) * ONE
    thousandths = round(number * ONE)
    if thousandths != number * ONE and not _is_float_noise(value, number, thousandths):
        if str(value).rstrip().lower().endswith(("i", "ib")):  # 1.2346Gi is no round number.
            return math.ceil(number) * ONE
        raise InvalidEvent("", f"{quote(value)} is finer than 0.001; round it to 3 decimals")
    return thousandths


def _is_float_noise(value: str | float, number: Fraction | int, thousandths: int) -> bool:
    noise = max(1e-12, 4 * math.ulp(value)) if isinstance(value, float) else 1e-12
    return thousandths > 0 and abs(number - Fraction(thousandths, ONE)) <= noise


def _whole_bytes(number: Fraction | int, value: str | float) -> int:
    if 0 < number < MIB:
        digits = str(value).strip().rstrip("KkMmIiBb ")
        unit = "GiB" if isinstance(value, float) or (digits.isdigit() and number <= 64) else "MiB"
        meant = f"{digits}{'MiB' if str(value).strip().endswith('m') else unit}"
        raise InvalidEvent("", f'{quote(value)} is under 1MiB; did you mean "{meant}"?')
    return math.ceil(number)


@lru_cache(4096)
def share_of(size: int, capacity: int) -> int:
    """The thousandths of an item that a size takes. Unless they are whole, they are a Fraction.

    The share is rounded down to FINEST, so sizes that fit an item have shares that fit too. Sizes
    that do not fit have shares that do not fit, because the rounding errors of a hundred million
    shares add up to less than the share of the smallest size on the largest item.

    A Fraction adds and compares with integers exactly, so its declared type is int. Convert it
    wherever an amount goes into an array, into JSON or into Redis.
    """
    return to_finest(Fraction(size * ONE, capacity))


def to_finest(thousandths: Fraction) -> int:
    """An amount rounded down to FINEST. It is an integer if it is whole."""
    return thousandths.numerator if thousandths.denominator == 1 else thousandths // FINEST * FINEST


def split_fine(thousandths: int) -> tuple[int, str]:
    """An amount rounded down to whole thousandths, and the digits of the rest, if there is any."""
    whole, rest = divmod(thousandths, 1)
    return whole, f"{rest // FINEST:0{FINE_DIGITS}d}".rstrip("0") if rest else ""


def to_decimal(thousandths: int) -> str:
    """The amount with all of its digits."""
    if thousandths < 0:
        return "-" + to_decimal(-thousandths)
    if thousandths.denominator != 1:
        rounded, digits = split_fine(thousandths)
        return f"{rounded // ONE}.{rounded % ONE:03d}{digits}"
    whole, part = divmod(thousandths.numerator, ONE)
    return f"{whole}.{part:03d}".rstrip("0") if part else str(whole)


def to_number(thousandths: int) -> int | float:
    """The amount as it is written in JSON, to the nearest thousandth."""
    thousandths = _nearest(thousandths)
    if thousandths % ONE == 0:
        return thousandths // ONE
    if abs(thousandths) < 10**15:
        return thousandths / ONE
    # A float keeps only 15 digits. The event encoder writes a Decimal as a bare number.
    return cast(float, Decimal(to_decimal(thousandths)))


def _nearest(thousandths: int | Fraction) -> int:
    return round(thousandths)


def from_number(number: float | str | Decimal) -> int:
    """The inverse of `to_number` and `to_decimal`."""
    return number * ONE if isinstance(number, int) else round(Fraction(str(number)) * ONE)


def unit_of(value: str | float) -> Unit:
    """The kind of unit that a quantity is written in."""
    unit = match[2] if isinstance(value, str) and (match := _NUMBER.fullmatch(value)) else ""
    if unit.lower().endswith(("b", "i")):
        return "bytes"
    return "" if unit in ("", "m") else "metric"


def show(resource: str, thousandths: int, unit: Unit = "") -> str:
    """The amount as a person would write it. An inexact size is rounded down."""
    thousandths = _nearest(thousandths)
    size, unit = abs(thousandths) // ONE, "bytes" if resource in BYTE_RESOURCES else unit
    if not unit or size < 1000:
        return to_decimal(thousandths)
    units = [(name, factor) for name, factor in _SHOWN_UNITS[unit] if factor <= size]
    exact = [unit for unit in units[:2] if size * 100 % unit[1] == 0]
    name, factor = (exact or [unit for unit in units if "i" in unit[0]] or units)[0]
    return f"{'-' if thousandths < 0 else ''}{to_decimal(size * 100 // factor * 10)}{name}"
