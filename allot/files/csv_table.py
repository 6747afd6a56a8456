"""CSV as spreadsheets save it: any delimiter, title rows, blank rows and decimal commas."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from allot.files.text import BadFile
from scheduler.events.errors import quote
from scheduler.events.spaces import with_plain_spaces

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


class Row(NamedTuple):
    line: int
    cells: list[str]


class CsvTable(NamedTuple):
    header: Row
    rows: list[Row]
    delimiter: str


def read_csv(text: str, name: str, is_header: Callable[[list[Row]], bool]) -> CsvTable | None:
    """Finds the header and the rows below it, using the delimiter that gives most columns.

    `is_header` is given a row and the three after it. Returns None if it accepts no row.
    """
    text, found = with_plain_spaces(text), []
    for delimiter in _DELIMITERS:
        rows = _rows(text, name, delimiter)
        starts = (i for i in range(min(len(rows), _HEADER_WITHIN)) if is_header(rows[i : i + 4]))
        if (start := next(starts, None)) is not None:
            body = [row for row in rows[start + 1 :] if row.cells != rows[start].cells]
            found.append(CsvTable(rows[start], body, delimiter))
    return max(found, key=lambda table: len(table.header.cells), default=None)


def find_columns(text: str, name: str, wanted: Sequence[str]) -> CsvTable | None:
    """Returns the table whose header has these columns, in any order and case, or None."""
    return read_csv(text, name, lambda rows: set(wanted) <= set(_names(rows[0].cells)))


def read_columns(
    text: str, name: str, wanted: Sequence[str]
) -> tuple[dict[int, dict[str, str]], str]:
    """Returns each row's cells by line and column, and the delimiter. Raises BadFile."""
    if (table := find_columns(text, name, wanted)) is None:
        raise BadFile(name, 1, f"needs a header with the columns {', '.join(wanted)}")
    columns = _names(table.header.cells)
    for column in wanted:
        if columns.count(column) > 1:
            raise BadFile(name, table.header.line, f"has two columns {column}; rename one")
    blank = dict.fromkeys(columns, "")
    rows = {line: blank | dict(zip(columns, cells, strict=False)) for line, cells in table.rows}
    return rows, table.delimiter


def _names(cells: list[str]) -> list[str]:
    return ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]


def _rows(text: str, name: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise BadFile(name, reader.line_num, f"is not valid CSV: {error}") from None
    rows = [row for row in rows if any(row.cells) and not row.cells[0].startswith("#")]
    width = max((len(row.cells) for row in rows), default=0)
    used = [i for i in range(width) if any(i < len(r.cells) and r.cells[i] for r in rows)]
    return [Row(row.line, [row.cells[i] for i in used if i < len(row.cells)]) for row in rows]


def decimal_mark(numbers: list[str], delimiter: str) -> str | None:
    """Infers a file's decimal mark. Returns None if it could be either, as with only 1,234."""
    marked = [number for number in numbers if "," in number or "." in number]
    for number in marked:
        mark = max(",.", key=number.rfind)
        if number.count(mark) > 1:
            return ",.".replace(mark, "")
        if not _GROUPED[",.".replace(mark, "")].fullmatch(number):
            return mark
    has_comma = any("," in number for number in marked)
    return None if has_comma or (marked and delimiter == ";") else "."


def to_float(number: str, mark: str | None) -> float:
    """Parses a number with this decimal mark. Raises a ValueError that says how to fix it."""
    if mark is None:
        if "," in number or "." in number:
            raise ValueError(f"{quote(number)} is ambiguous; drop thousands separators, or add a 0")
        mark = "."
    plain = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", number)
    if _GROUPED[mark].fullmatch(plain):
        plain = plain.replace(",.".replace(mark, ""), "")
    if not re.fullmatch(rf"\+?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d\d?)?", plain):
        raise ValueError(f"{quote(number)} is not a number from 0 up; write it like 12{mark}5")
    return float(plain.replace(",", "."))


def to_whole(cell: str, column: str, name: str, line: int) -> int:
    """Parses a whole number, in which a mark before three digits can only group thousands."""
    if re.fullmatch(r"[1-9]\d{0,2}([,.' \u2019]\d{3})+", cell):
        return int(re.sub(r"\D", "", cell))
    if re.fullmatch(r"\d{1,18}([.,]\d{1,18})?([eE][+-]?\d\d?)?", cell):
        number = Fraction(cell.replace(",", "."))
        if number.denominator == 1:
            return number.numerator
    raise BadFile(name, line, f"{column} is {quote(cell)}; give a whole number")
