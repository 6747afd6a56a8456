"""Flags that are declared once, and that several commands take."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any

Command = Callable[..., Any]


def with_flags(
    group: Callable[..., Any], into: str, only: Collection[str] | None = None
) -> Callable[[Command], Command]:
    """Gives a command the parameters of `group` as flags, or `only` some of them.

    They take the place of the command's parameter `into`, which gets what `group` returns.
    """
    declared = inspect.signature(group).parameters
    shared = {name: declared[name] for name in only or declared}

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        merged = [
            each.replace(kind=each.KEYWORD_ONLY)
            for name in own
            for each in (shared.values() if name == into else [own[name]])
        ]

        @wraps(command)
        def call(**given: Any) -> Any:
            value = group(**{name: given.pop(name) for name in shared})
            return command(**given, **{into: value})

        call.__signature__ = inspect.Signature(merged)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in merged}
        return call

    return decorate
