"""Finding a latency matrix in a CSV: its header, its row names, and which columns are sites."""

import re

from allot.files.csv_table import CsvTable, Row, read_csv
from allot.files.text import BadFile
from scheduler.events.errors import quote

UNMEASURED = {"", "-", "--", "\u2013", "\u2014", "n/a", "#n/a", "na", "nan", "null", "none"}
_CORNERS = ("from", "source", "site")
_SUMMARIES = ("total", "totals", "sum", "mean", "average", "avg", "median", "min", "max")
_NOTES = re.compile(r"(remark|note|comment|description)s?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+<>~]?[.,]?\d[\d.,' ]*(e[-+]?\d+)?\s*(ms|msec|us|\u00b5s|s)?", re.I)
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d")
_EXAMPLE = 'a header like "from,site-a,site-b", then a row for each site'


def find_matrix(text: str, name: str) -> CsvTable:
    """Returns the matrix alone: sources in the first column, and only sites in the others."""
    table = read_csv(text, name, _is_header)
    if table is None or not table.rows:
        if numbers := read_csv(text, name, _is_only_numbers):
            raise _no_row_names(name, numbers.header)
        raise BadFile(name, 1, f"is not a latency matrix; start with {_EXAMPLE}")
    table = _with_sources_first(_with_corner(table))
    if _lacks_row_names(table):
        raise _no_row_names(name, table.header)
    sites = {_normalised(cell) for cell in table.header.cells[1:]}
    rows = [row for row in table.rows if _is_site_row(row, sites)]
    for row in rows:
        if any(row.cells[len(table.header.cells) :]):
            cure = "if commas are decimal marks, separate the cells with semicolons"
            raise BadFile(name, row.line, f"has more cells than the header; {cure}")
    return _spelled_as_rows(_without_notes(table._replace(rows=rows)), name)


def _is_header(rows: list[Row]) -> bool:
    cells = rows[0].cells
    if len(cells) < 2 or len(rows) < 2 or len(cells) < len(rows[1].cells) // 2:
        return False
    names = {_normalised(cell) for cell in cells[1:] if cell}
    is_full = len([cell for cell in cells[1:] if cell]) * 2 > len(rows[1].cells) - 1
    if is_full and (cells[0].lower() in _CORNERS or "from" in names):
        return True
    if any(_normalised(row.cells[0]) in names for row in rows[1:]):
        return True
    # The row names may be in another column.
    named = {_normalised(cell) for row in rows[1:] for cell in row.cells if not _is_value(cell)}
    return is_full and any(map(_is_number, rows[1].cells)) and not named.isdisjoint(names)


def _is_only_numbers(rows: list[Row]) -> bool:
    return len(rows[0].cells) > 1 and all(map(_is_value, rows[0].cells))


def _lacks_row_names(table: CsvTable) -> bool:
    """Whether the first column holds round trips. Sites may be named by numbers, though."""
    corner, *targets = table.header.cells
    rows = [row.cells for row in table.rows if any(row.cells[1:])]
    if not rows or not all(_is_value(cells[0]) for cells in rows):
        return False
    if corner.lower() in _CORNERS:
        is_short = all(len(cells) <= len(targets) or not cells[len(targets)] for cells in rows)
        return is_short and not any(cells[0] in targets for cells in rows if cells[0])
    if not any(cells[0] in targets for cells in rows if cells[0]):
        return True
    # When the header is really a row, its corner is like the rest of the diagonal.
    return _is_number(corner) or (_is_value(corner) and not _is_number(rows[0][1]))


def _no_row_names(name: str, row: Row) -> BadFile:
    cure = f"write {_EXAMPLE} that starts with its name"
    return BadFile(name, row.line, f"the matrix has no column of row names; {cure}")


def _with_corner(table: CsvTable) -> CsvTable:
    """Adds the header's first cell where it is left out, as R does."""
    cells = table.header.cells
    is_short = all(len(row.cells) == len(cells) + 1 for row in table.rows)
    if is_short and _normalised(cells[0]) in {_normalised(row.cells[0]) for row in table.rows}:
        return table._replace(header=Row(table.header.line, ["from", *cells]))
    return table


def _with_sources_first(table: CsvTable) -> CsvTable:
    """Moves the column that most looks like the rows' names to the front."""
    header = table.header.cells
    names = {_normalised(cell) for cell in header if not _is_value(cell)}

    def evidence(at: int) -> tuple[bool, bool, int]:
        is_named = header[at].lower() == "from", at == 0 and header[at].lower() in _CORNERS
        return *is_named, len(names.intersection(map(_normalised, _column(table, at))))

    at = max(range(len(header)), key=evidence)
    # A column with no heading before the names is a row number.
    order = [at, *(i for i in range(at) if header[i])]

    def moved(row: Row) -> Row:
        cells = row.cells + [""] * (at + 1 - len(row.cells))
        return Row(row.line, [cells[i] for i in order] + cells[at + 1 :])

    return CsvTable(moved(table.header), [*map(moved, table.rows)], table.delimiter)


def _is_site_row(row: Row, sites: set[str]) -> bool:
    source = _normalised(row.cells[0])
    return source in sites or (any(row.cells[1:]) and source not in _SUMMARIES)


def _without_notes(table: CsvTable) -> CsvTable:
    """Leaves out the columns of remarks and totals."""
    sources = set(map(_normalised, _column(table, 0)))

    def is_site(at: int, heading: str) -> bool:
        if heading and _normalised(heading) in sources:
            return True
        if _NOTES.fullmatch(heading) or heading.lower() in _SUMMARIES:
            return False
        # A mistyped number must be reported, and not make its column pass for text.
        cells = _column(table, at)
        return any(_NUMBER.match(cell) and not _DATE.match(cell) for cell in cells)

    kept = [at for at, heading in enumerate(table.header.cells) if at and is_site(at, heading)]
    if not kept:
        return table

    def narrowed(row: Row) -> Row:
        return Row(row.line, [_cell(row, at) for at in (0, *kept)])

    return CsvTable(narrowed(table.header), [*map(narrowed, table.rows)], table.delimiter)


def _spelled_as_rows(table: CsvTable, name: str) -> CsvTable:
    """Gives each column the spelling of its site's row, since headers get restyled."""
    line, (corner, *written) = table.header
    sources = set(_column(table, 0))
    spellings = {_normalised(source): source for source in _column(table, 0)}
    targets = [
        each if each in sources else spellings.get(_normalised(each), each) for each in written
    ]
    for i, target in enumerate(targets):
        if target and target in targets[:i]:
            raise BadFile(name, line, f"{quote(target)} has two columns; keep one")
        if targets != written and target not in sources:
            problem = f"the header spells sites unlike the rows, and {quote(target)} has no row"
            raise BadFile(name, line, f"{problem}; spell them the same in both")
    for row in table.rows:
        if row.cells[0] not in targets and _normalised(row.cells[0]) in map(_normalised, targets):
            problem = f"the site {quote(row.cells[0])} has two spellings; keep one"
            raise BadFile(name, row.line, problem)
    return table._replace(header=Row(line, [corner, *targets]))


def _column(table: CsvTable, at: int) -> list[str]:
    return [_cell(row, at) for row in table.rows]


def _cell(row: Row, at: int) -> str:
    return row.cells[at] if at < len(row.cells) else ""


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_value(cell: str) -> bool:
    return _is_number(cell) or cell.lower() in UNMEASURED


def _normalised(site: str) -> str:
    """A site's name without differences of letter case, spaces, dashes and underscores."""
    return re.sub(r"[\s_-]+", "-", site.casefold())
