"""A command's selectors as a `Selection`, and what to say when they match nothing."""

from collections.abc import Mapping
from typing import Any

from allot.cli.common import Exit, did_you_mean, fail
from allot.client.selection import Selection, open_waiters, tenant_of, user_of
from scheduler.events.errors import InvalidEvent, quote
from scheduler.model.cell import Cell


def read(selectors: Mapping[str, Any]) -> Selection:
    try:
        return Selection.of(**selectors)
    except InvalidEvent as error:
        fail(f"--{error}", Exit.USAGE)


def why_none(cell: Cell, selection: Selection) -> str:
    """Says that nothing matches, and names a tenant or a user that may be mistyped."""
    waiters = open_waiters(cell)
    tenants = {*cell.tenants, *[tenant_of(cell, each) for each in waiters]}
    users = {user_of(each) for each in waiters}
    for kind, name, known in (
        ("tenant", selection.tenant, tenants),
        ("user", selection.user, users),
    ):
        if name and name not in known:
            guess = did_you_mean(name, sorted(known))
            return f"the {kind} {quote(name)} has no open request" + (f"; {guess}" if guess else "")
    return "no open request matches"
