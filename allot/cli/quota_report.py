"""Tenants as tables."""

from collections.abc import Iterator, Sequence

from allot.cli.output import amount, table
from allot.views.types.tenants import ScopedUse, TenantView

_FAIR = ("TENANT", "RESOURCE", "GUARANTEED", "USED", "BORROWED", "LENT", "LIMIT")
_PLAIN = ("TENANT", "RESOURCE", "USED", "LIMIT")


def quotas(views: Sequence[TenantView]) -> list[str]:
    is_fair = any(view.share is not None for view in views)
    header: tuple[str, ...] = _FAIR if is_fair else _PLAIN
    if any(view.parent for view in views):
        header = ("TENANT", "PARENT", *header[1:])
    rows = [
        {"TENANT": view.tenant, "PARENT": view.parent or ""} | row
        for view in views
        for row in _rows(view)
    ]
    lines = table(header, [[row.get(column, "") for column in header] for row in rows])
    if is_fair:
        shares = [(v.tenant, f"{v.weight:g}", f"{v.share:.4f}", v.waiting) for v in views]
        lines += ["", *table(("TENANT", "WEIGHT", "SHARE", "WAITING"), shares)]
    over = {name: sums for view in views for name, sums in view.overcommitted.items()}
    remarks = [
        _overcommitted(name, over[name].guaranteed, over[name].capacity, over[name].unit)
        for name in sorted(over)
    ]
    return [*lines, "", *remarks] if remarks else lines


def _rows(view: TenantView) -> Iterator[dict[str, object]]:
    most = view.max_instances
    yield {
        "RESOURCE": "(instances)",
        "USED": view.instances,
        "LIMIT": "" if most is None else most,
    }
    if view.max_priority is not None:
        yield {"RESOURCE": "(priority)", "LIMIT": view.max_priority}
    columns = {
        "GUARANTEED": view.guaranteed,
        "USED": view.used,
        "BORROWED": view.borrowed,
        "LENT": view.lent,
        "LIMIT": view.limits,
    }
    for name in sorted({name for amounts in columns.values() for name in amounts}):
        unit = view.units.get(name, "")
        cells = {c: amount(name, each[name], unit) for c, each in columns.items() if name in each}
        yield {"RESOURCE": name, "USED": 0, **cells}
    for guarantee in view.scoped_guarantees:
        yield _scoped_row(view, guarantee, "GUARANTEED", guarantee.amount)
    for limit in view.scoped_limits:
        yield _scoped_row(view, limit, "LIMIT", limit.limit)


def _scoped_row(view: TenantView, scope: ScopedUse, column: str, bound: float) -> dict[str, object]:
    unit = view.units.get(scope.resource, "")
    used, most = (amount(scope.resource, each, unit) for each in (scope.used, bound))
    return {"RESOURCE": scope.name, "USED": used, column: most}


def _overcommitted(name: str, guaranteed: float, capacity: float, unit: str) -> str:
    given, has = amount(name, guaranteed, unit), amount(name, capacity, unit)
    return f"{name} is overcommitted: its guarantees add up to {given}, and the cell has {has}"
