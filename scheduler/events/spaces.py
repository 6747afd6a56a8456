"""Unicode spaces that look like a plain space or are invisible, and come with pasted text."""

import re
import unicodedata

ODD_SPACE = re.compile("[\u00a0\u1680\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")


def with_plain_spaces(text: str) -> str:
    return ODD_SPACE.sub(" ", text)


def odd_space_problem(space: str, where: str) -> str:
    name = f"{unicodedata.name(space).lower()} (U+{ord(space):04X})"
    return f"has {'an' if name[0] in 'aeiou' else 'a'} {name} {where}; type a plain space, or none"
