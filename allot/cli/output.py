"""Lines, tables and JSON on standard output. Users' text never reaches the terminal raw."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec

from allot.views.types.allocations import GrantView
from scheduler.events import outbound
from scheduler.events.errors import clip, printable
from scheduler.events.quantities import Unit, from_number, show

T = TypeVar("T")
_BAR = 24
_UNITS: dict[str, Unit] = {"bytes": "bytes", "metric": "metric"}
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])""")


def say(*lines: str) -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    print(*map(printable, lines), sep="\n", flush=True)


def say_json(value: object, *, compact: bool = False) -> None:
    text = msgspec.json.format(outbound.encode(value), indent=-1 if compact else 2).decode()
    if not text.isascii() or "\x7f" in text:
        text = "".join(c if c.isprintable() or c == "\n" else _escaped(c) for c in text)
    sys.stdout.buffer.write(text.encode() + b"\n")
    sys.stdout.buffer.flush()


def say_view(view: T, as_json: bool, lines: Callable[[T], list[str]]) -> None:
    """Prints a view as JSON, or as the text that `lines` makes of it."""
    if as_json:
        say_json(view)
    else:
        say(*lines(view))


def say_csv(rows: Iterable[Sequence[object]]) -> None:
    """Prints UTF-8. Text that a spreadsheet would take for a formula gets a leading quote."""
    csv.writer(text := io.StringIO()).writerows([map(_csv_cell, row) for row in rows])
    sys.stdout.buffer.write(text.getvalue().encode())
    sys.stdout.buffer.flush()


def _csv_cell(value: object) -> str:
    if not isinstance(value, str):
        return f"{value:f}".rstrip("0").removesuffix(".")
    # A spreadsheet that splits at semicolons begins a cell there, whatever the quotes.
    return _FORMULA.sub(r"\1'", printable(value))


def _escaped(character: str) -> str:
    units = character.encode("utf-16-be").hex()
    return "".join(f"\\u{units[i : i + 4]}" for i in range(0, len(units), 4))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    from rich.cells import cell_len

    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def bar(*parts: float) -> str:
    """Draws a bar of one or two fractions: the first solid, the second shaded."""
    first, second = (round(max(part, 0) * _BAR) for part in (*parts, 0)[:2])
    return ("█" * first + "▒" * second + "·" * _BAR)[:_BAR]


def amount(resource: str, number: float, unit: str = "") -> str:
    return show(resource, from_number(number), _UNITS.get(unit, ""))


def grants(granted: Mapping[str, GrantView]) -> str:
    """Formats grants, as in "cpu=2 gpu=g0:0.25(10GiB) port=80,81"."""
    return " ".join(f"{name}={_grant(name, grant)}" for name, grant in granted.items())


def _grant(name: str, grant: GrantView) -> str:
    size = "" if grant.amount is None else amount(name, grant.amount, grant.unit)
    if not grant.items:
        return size
    share = f":{grant.share:.3g}" if grant.share else ""
    return clip(",".join(grant.items)) + share + (size and f"({size})")


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in "1 node" or "2,000 nodes"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def and_more(count: int) -> list[str]:
    """The last line of a list that leaves out `count` entries, or no line if it leaves out none."""
    return [f"and {count:,} more"] if count > 0 else []


def listing(names: Sequence[str], most: int = 3, total: int | None = None) -> str:
    """Joins the first few names. Give the `total` if the list is already cut short."""
    more = (len(names) if total is None else total) - len(names[:most])
    return ", ".join(names[:most]) + (f" and {more:,} more" if more else "")
