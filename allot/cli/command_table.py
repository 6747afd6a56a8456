"""Which module has each command, so that running one command loads and builds no other."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import typer.main
from typer.core import TyperGroup

# In the order of `allot --help`.
COMMANDS_BY_MODULE = {
    "daemon_commands": ("serve", "dev", "demo", "agent"),
    "request_commands": ("submit", "release", "renew", "resolve", "lookup"),
    "run_command": ("run",),
    "update_command": ("update",),
    "suspend_commands": ("suspend", "resume"),
    "admin_commands": ("apply", "quota", "pool", "check", "recover"),
    "cordon_commands": ("cordon", "drain", "uncordon", "cleaned"),
    "confirm_command": ("confirm",),
    "query_commands": (
        *("why", "plan", "nodes", "requests", "stopping"),
        *("bookings", "quotas", "pools", "services", "links"),
    ),
    "event_commands": ("sync", "watch"),
    "history_commands": ("wait", "history", "usage", "audit", "snapshot"),
    "logs_command": ("logs",),
    "simulate_command": ("simulate",),
    "schema_command": ("schema",),
}
_MODULES = {name: module for module, names in COMMANDS_BY_MODULE.items() for name in names}


@cache
def _build(name: str) -> Any:
    declared = import_module(f"allot.cli.{_MODULES[name]}").commands.registered_commands
    alone = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    alone.registered_commands = [each for each in declared if each.callback.__name__ == name]
    return typer.main.get_command(alone)


class _Commands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return _build(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


class LazyGroup(TyperGroup):
    """A group that builds each command when it is first looked up."""

    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _Commands()
        super().__init__(**settings)
