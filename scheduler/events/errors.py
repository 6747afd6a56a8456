"""How a bad event is described to whoever sent it."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

_MOST_COMPARED = 256
_LONGEST_WORD = 64


class InvalidEvent(ValueError):
    """An event that its sender must correct. The text names the field, the problem and the cure."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field
        self.problem = problem


def clip(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def printable(text: str) -> str:
    """Escape what a terminal or a log would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quote(value: object) -> str:
    """A user's value, short and safe to show in a message."""
    text = printable(clip(str(value)))
    return f'"{text}"' if isinstance(value, str) else text


def near_spelling(word: str, known: Collection[str]) -> str | None:
    """The known word that this is probably a typing error for. A long list is not searched."""
    if len(known) > _MOST_COMPARED:
        return None
    by_lower_case = {each.lower(): each for each in sorted(known) if len(each) <= _LONGEST_WORD}
    close = get_close_matches(word[:_LONGEST_WORD].lower(), by_lower_case, n=1, cutoff=0.74)
    return by_lower_case[close[0]] if close else None


def nearest(word: str, valid: Iterable[str]) -> str:
    """The cure for a misspelling: the closest valid word, or else all of them."""
    choices = list(valid)
    close = get_close_matches(word[:100].lower(), choices, n=3)
    close.sort(key=lambda choice: not choice.startswith(word))
    return f'did you mean "{close[0]}"?' if close else f"use one of: {', '.join(choices)}"
