"""The few pieces of Markdown that the pages are made of."""

import re
from collections.abc import Iterable, Sequence


def blocks(*parts: str) -> str:
    """Joins paragraphs, tables and headings, and leaves out those that are empty."""
    return "\n\n".join(part.strip("\n") for part in parts if part) + "\n"


def one_line(text: str) -> str:
    return " ".join(text.split())


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table with no rows is left out."""
    lines = [_row(row) for row in rows]
    return "\n".join([_row(header), "|---" * len(header) + "|", *lines]) if lines else ""


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(one_line(cell).replace("|", r"\|") for cell in cells) + " |"


def code(text: str, language: str) -> str:
    return f"```{language}\n{text.strip(chr(10))}\n```"


def names(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def anchor(heading: str) -> str:
    """The fragment that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def link(heading: str, page: str = "") -> str:
    return f"[{heading}]({page}#{anchor(heading)})"
