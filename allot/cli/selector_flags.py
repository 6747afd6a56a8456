"""The flags that select open requests, which the list and the bulk actions share."""

from enum import StrEnum
from typing import Annotated, Any, NamedTuple

import typer

from allot.cli import flags
from allot.cli.common import Exit, fail, flag
from allot.cli.flag_groups import with_flags

Ids = Annotated[
    list[str] | None, typer.Argument(metavar="ID", help="The requests, unless you give selectors.")
]


class State(StrEnum):
    pending = "pending"
    booked = "booked"
    placed = "placed"
    suspended = "suspended"


def selector_flags(
    tenant: Annotated[
        str | None,
        flag(metavar="NAME", help="Select the requests of this tenant and those below it."),
    ] = None,
    user: Annotated[str | None, flag(metavar="NAME", help="Select this user's requests.")] = None,
    state: Annotated[
        list[State] | None, flag(help="Select the requests in this state. It may be repeated.")
    ] = None,
    pattern: Annotated[
        str | None, flag(metavar="GLOB", help="Select the ids that match, such as 'sweep-*'.")
    ] = None,
) -> dict[str, Any]:
    """Returns the selectors that were given, as arguments for `Selection.of`."""
    states = [each.value for each in state or ()]
    return flags.given(tenant=tenant, user=user, state=states, pattern=pattern)


class BulkFlags(NamedTuple):
    """The flags of a command that can change many requests."""

    selectors: dict[str, Any]
    yes: bool
    dry_run: bool

    def check(self, ids: list[str] | None, token: str | None = None) -> None:
        """Exits unless the command says which requests it is for."""
        if not (ids or self.selectors):
            cure = "name an ID, or select with --tenant, --user, --state or --pattern"
            fail(f"no request is given; {cure}", Exit.USAGE)
        if token and self.selectors:
            fail("--token is that of one request; leave out either it or the selectors", Exit.USAGE)


@with_flags(selector_flags, "selectors")
def bulk_flags(
    selectors: dict[str, Any],
    yes: Annotated[
        bool, flag("--yes", "-y", help="Go ahead if the selectors match more than one.")
    ] = False,
    dry_run: Annotated[
        bool, flag("--dry-run", help="Show what it would touch, and change nothing.")
    ] = False,
) -> BulkFlags:
    return BulkFlags(selectors, yes, dry_run)


def pattern_hint(id: str) -> str:
    """Returns a hint to use --pattern if an id that is not open has a wildcard, or else ""."""
    return "; give a pattern of ids as --pattern" if "*" in id else ""
