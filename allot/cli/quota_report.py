"""Tenants as tables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from allot.cli.output import amount, table
from allot.views.types.tenants import ScopedUse, TenantView
from scheduler.events.durations import show_duration
from scheduler.specs.quotas import ANY_TENANT

_FAIR = ("TENANT", "RESOURCE", "GUARANTEED", "USED", "BORROWED", "LENT", "LIMIT")
_PLAIN = ("TENANT", "RESOURCE", "USED", "LIMIT")


def quotas(views: Sequence[TenantView]) -> list[str]:
    """Formats tenants, each indented below its parent. A parent must come before its children."""
    is_fair = any(view.share is not None for view in views)
    header: tuple[str, ...] = _FAIR if is_fair else _PLAIN
    rows = [{"TENANT": _in_tree(view)} | row for view in views for row in _rows(view)]
    lines = table(header, [[row.get(column, "") for column in header] for row in rows])
    for more in (_queues(views, is_fair), _terms(views), _users(views)):
        lines += ["", *more] if more else []
    over = {name: sums for view in views for name, sums in view.overcommitted.items()}
    remarks = [
        _overcommitted(name, over[name].guaranteed, over[name].capacity, over[name].unit)
        for name in sorted(over)
    ]
    return [*lines, "", *remarks] if remarks else lines


def _in_tree(view: TenantView) -> str:
    return "  " * view.depth + view.tenant


def _queues(views: Sequence[TenantView], is_fair: bool) -> list[str]:
    views = [each for each in views if each.tenant != ANY_TENANT]
    if is_fair:
        shares = [(_in_tree(v), f"{v.weight:g}", f"{v.share:.4f}", v.waiting) for v in views]
        return table(("TENANT", "WEIGHT", "SHARE", "WAITING"), shares) if shares else []
    if any(each.parent for each in views):
        return table(("TENANT", "WAITING"), [(_in_tree(each), each.waiting) for each in views])
    return []


def _terms(views: Sequence[TenantView]) -> list[str]:
    rows = [(view.tenant, term) for view in views for term in _terms_of(view)]
    return table(("TENANT", "TERMS"), rows) if rows else []


def _terms_of(view: TenantView) -> Iterator[str]:
    if view.has_default_quota:
        yield f"has the quota of {ANY_TENANT}"
        return
    if view.tenant == ANY_TENANT and view.admit is False:
        yield "a tenant with no quota is not admitted"
    elif view.tenant == ANY_TENANT:
        weight = f", with a weight of {view.weight:g}" if view.weight != 1 else ""
        yield f"each tenant with no quota has this one{weight}"
    if view.defaults:
        yield "defaults: " + " ".join(f"{name}={value}" for name, value in view.defaults.items())
    if view.max_run_for:
        yield f"max_run_for: {show_duration(view.max_run_for)}"
    if view.user_limits:
        yield f"each user may hold: {_amounts(view, view.user_limits)}"


def _users(views: Sequence[TenantView]) -> list[str]:
    """Formats the users of each tenant that has `user_limits`, or own work and several users."""
    below = Counter[str | None]()
    for view in views:
        below[view.parent] += view.instances + view.waiting
    rows: list[tuple[object, ...]] = []
    for view in views:
        has_own_work = view.instances + view.waiting > below[view.tenant]
        if not (view.user_limits or (has_own_work and view.users_total > 1)):
            continue
        rows += [
            (view.tenant, e.user or "-", e.instances, e.waiting, _amounts(view, e.used))
            for e in view.users
        ]
        if more := view.users_total - len(view.users):
            rows.append((view.tenant, f"and {more:,} more", "", "", ""))
    return table(("TENANT", "USER", "INSTANCES", "WAITING", "USED"), rows) if rows else []


def _amounts(view: TenantView, amounts: Mapping[str, float]) -> str:
    return " ".join(f"{k}={amount(k, n, view.units.get(k, ''))}" for k, n in amounts.items())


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
