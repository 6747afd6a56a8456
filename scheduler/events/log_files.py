"""The names of allocations' log files, and the bounds on the output that an `exited` carries."""

from urllib.parse import quote

OUTPUT_LINES = 20
OUTPUT_LENGTH = 1024  # In characters.


def file_name(allocation: str) -> str:
    """An allocation's id as the name of a file, with no slash and no dot."""
    return quote(allocation, safe="").replace(".", "%2E")


def log_name(allocation: str) -> str:
    return f"{file_name(allocation)}.log"


def last_lines(text: str, most: int = OUTPUT_LINES) -> str | None:
    """The end of some output, or None if it is blank.

    If a line was overwritten, as a progress bar is, only its last version is kept.
    """
    lines = [each.rstrip().rpartition("\r")[2] for each in text.rstrip().split("\n")[-most:]]
    found = "\n".join(lines).lstrip("\n")
    if len(found) > OUTPUT_LENGTH:
        return "..." + found[3 - OUTPUT_LENGTH :]
    return found or None
