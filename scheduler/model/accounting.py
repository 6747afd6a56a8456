"""Keeping the tenants' sums in step with a cell's allocations and quotas."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING

from scheduler.model import covers
from scheduler.model.accounts import Account, Accounts
from scheduler.model.entities import Allocation
from scheduler.model.holders import Holders
from scheduler.model.stopping import NOBODY
from scheduler.model.stranded import StrandedIndex
from scheduler.model.tenants import NO_TENANT, Placed, Tenant, held_of
from scheduler.model.timeline import Reservation
from scheduler.specs.quotas import ANY_TENANT, INSTANCES, Limit, Part, QuotaSpec
from scheduler.specs.requests import Requirements

if TYPE_CHECKING:
    from scheduler.model.cell import Cell

_Sums = Callable[[Tenant], dict[Part, int]]
_promised_below: _Sums = attrgetter("promised_below")
_committed: _Sums = attrgetter("committed")


def used(cell: Cell, limit: Limit) -> int:
    """How much of a limit is taken by work that runs."""
    tenant, part = cell.tenants.get(limit.tenant, NO_TENANT), limit.part
    if limit.user is not None:
        return _used_by_user(cell, limit, limit.user)
    if limit.non_preemptible:
        return tenant.non_preemptible.get(part, 0)
    if part.where:
        return tenant.scoped.get(part, 0)
    return tenant.instances if part.resource == INSTANCES else tenant.used.get(part.resource, 0)


def _used_by_user(cell: Cell, limit: Limit, user: str) -> int:
    found = 0
    for tenant, sums in cell.accounts.of_user(user).items() if cell.accounts else ():
        if limit.tenant in cell.tree.lineage(tenant):
            found += sums.used.get(limit.resource, 0)
    return found


def counted(cell: Cell, limit: Limit, instance: Placed) -> int:
    """How much one instance counts for in a limit. A placement is assumed to be bound by it."""
    if isinstance(instance, Allocation):
        request = instance.request
    elif isinstance(instance, Reservation) and instance.waiter.owner in cell.requests:
        request = cell.requests[instance.waiter.owner]
    else:
        return held_of(limit.part, instance, cell.pools)
    wanted = request.body.spec.requirements
    if limit.non_preemptible:
        is_bound = wanted.tenant == limit.tenant and not wanted.preemptible
    else:
        is_bound = limit.tenant in cell.tree.lineage(wanted.tenant)
        is_bound &= limit.user in (None, wanted.user)
    return held_of(limit.part, instance, cell.pools) if is_bound else 0


def own_use(cell: Cell, name: str) -> tuple[dict[str, int], int]:
    """What a tenant's own work holds, and its number of instances, without the tenants below it."""
    tenant = cell.tenants.get(name, NO_TENANT)
    amounts, instances = dict(tenant.used), tenant.instances
    for child in map(cell.tenants.__getitem__, cell.tree.children(name)):
        instances -= child.instances
        for resource, amount in child.used.items():
            amounts[resource] = amounts.get(resource, 0) - amount
    return {resource: amount for resource, amount in amounts.items() if amount}, instances


def held_by(cell: Cell, owner: str | Account) -> dict[str, int]:
    """What an account holds, or a tenant together with all below it."""
    if isinstance(owner, Account):
        return cell.accounts.of(owner).used if cell.accounts else {}
    return cell.tenants.get(owner, NO_TENANT).used


def count(cell: Cell, alike: list[Allocation], requirements: Requirements, sign: int) -> None:
    """Adds equal allocations to their tenants' sums. A `sign` of -1 subtracts them."""
    allocation, name = alike[0], requirements.tenant
    tenant = cell.tenants.get(name) or _add_tenant(cell, name)
    _count_totals(tenant, alike, requirements, sign)
    for ancestor in tenant.ancestors:
        _count_totals(ancestor, alike, requirements, sign)
    if allocation.pools and requirements.preemptible:
        for grant in allocation.pools:
            _count_holders(cell.pools.preemptible[grant.resource], alike, sign)
    if allocation.notice or cell.scoped or cell.guaranteed:
        _count_parts(cell, tenant, alike, sign)
        _count_covers(tenant, alike, sign)
    if cell.accounts:
        _count_account(cell, cell.accounts, allocation, sign * len(alike))
    if not tenant.instances:
        _drop_if_unused(cell, name)


def set_quota(cell: Cell, name: str, quota: QuotaSpec | None) -> None:
    """Sets or removes a quota.

    Raises InvalidEvent, and changes nothing, if the quota's parent is not allowed.
    """
    parent, former = quota.parent if quota else None, cell.tree.parent(name)
    cell.tree.check_parent(name, parent)
    tenant = cell.tenants.get(name) or _add_tenant(cell, name)
    parts_before = set(cell.root.promised_below)
    had_index = _indexes_all_holders(cell)
    _count_quota(cell, tenant.quota, -1)
    _count_quota(cell, quota, 1)
    if name == ANY_TENANT:
        cell.default_quota = quota
    _keep_accounts(cell)
    if parent == former and _counted_parts(tenant.quota) == _counted_parts(quota):
        _put_quota(cell, name, quota)
    else:
        _restructure(cell, name, quota)
    if cell.root.promised_below.keys() != parts_before:
        _recount_non_preemptible(cell)
    cell.timelines.memo.clear()
    cell.shares.clear()
    for other in [name] if had_index == _indexes_all_holders(cell) else cell.tenants:
        _index_holders(cell, other)
    for each in filter(None, (name, former)):
        _drop_if_unused(cell, each)


@contextmanager
def relabelling(cell: Cell, allocations: Iterable[Allocation]) -> Iterator[None]:
    """Wraps a change of labels or offers, and recounts allocations for scopes and stranding."""
    running = list(allocations) if cell.scoped or cell.guaranteed else []
    _count_by_labels(cell, running, -1)
    yield
    _count_by_labels(cell, running, 1)
    if cell.guaranteed_scopes:
        cell.timelines.awaited_version += 1  # Awaited room may have entered a scope or left it.


def record_usage(
    cell: Cell, moved: list[Allocation], regrouped: Iterable[str | Account]
) -> list[str | Account]:
    """Updates the past use of these allocations' accounts and tenants.

    The `regrouped` tenants have gained or lost a subtree. Returns the owners whose use has changed.
    """
    history, now = cell.usage, cell.now
    owners: list[str | Account] = []
    if not (cell.accounts and cell.fair_quotas and cell.half_life):
        gone = list(history.by_owner)
    else:
        accounts = {each.request.account for each in moved}
        accounts = set(cell.accounts.all()) if not history.by_owner else accounts
        accounts.discard(Account(NOBODY))
        tenants = {name for each in accounts for name in cell.tree.lineage(each.tenant)}
        tenants.update([each for each in regrouped if isinstance(each, str)])
        owners = [*sorted(tenants), *sorted(accounts)]
        for owner in owners:
            history.record(owner, held_by(cell, owner), now, cell.half_life)
        gone = history.expired(now, cell.half_life)
    history.forget(gone)
    for owner in (changed := [*owners, *gone]):
        tenant = owner.tenant if isinstance(owner, Account) else owner
        cell.shares.forget(owner, cell.tree.lineage(tenant))
    return changed


def _count_quota(cell: Cell, quota: QuotaSpec | None, sign: int) -> None:
    if quota:
        cell.fair_quotas += sign * quota.is_fair
        cell.quotas_with_terms += sign * bool(quota.defaults or quota.max_run_for)
        cell.quotas_with_user_limits += sign * bool(quota.user_limits)
        cell.quotas_with_max_priority += sign * (quota.max_priority is not None)


def _keep_accounts(cell: Cell) -> None:
    """Builds the sums by account if shares or user limits need them, and otherwise drops them."""
    if not (cell.fair_quotas or cell.quotas_with_user_limits):
        cell.accounts = None
    elif cell.accounts is None:
        cell.accounts = Accounts()
        for each in cell.allocations.values():
            _count_account(cell, cell.accounts, each, 1)


def _count_account(cell: Cell, accounts: Accounts, allocation: Allocation, times: int) -> None:
    account = allocation.request.account
    accounts.add(account, allocation.grants + allocation.pools, times)
    cell.shares.forget(account, cell.tree.lineage(account.tenant))


def _indexes_all_holders(cell: Cell) -> bool:
    """Whether a limit or a reclaim may need the holders of every tenant, even without a quota."""
    return bool(cell.guaranteed or cell.default_quota)


def _add_tenant(cell: Cell, name: str) -> Tenant:
    holders = Holders() if _indexes_all_holders(cell) else None
    tenant = cell.tenants[name] = Tenant(preemptible=holders)
    return tenant


def _drop_if_unused(cell: Cell, name: str) -> None:
    tenant = cell.tenants[name]
    if not (tenant.instances or tenant.quota or cell.tree.has_children(name)):
        del cell.tenants[name]


def _count_totals(
    tenant: Tenant, alike: list[Allocation], requirements: Requirements, sign: int
) -> None:
    allocation, times, sums = alike[0], sign * len(alike), tenant.used
    for grant in allocation.grants + allocation.pools:
        sums[grant.resource] = sums.get(grant.resource, 0) + grant.amount * times
    tenant.instances += times
    if tenant.preemptible and requirements.preemptible:
        _count_holders(tenant.preemptible, alike, sign)


def _count_holders(holders: Holders, alike: list[Allocation], sign: int) -> None:
    for each in alike:
        (holders.add if sign > 0 else holders.remove)(each)


def _count_covers(tenant: Tenant, alike: list[Allocation], sign: int) -> None:
    if tenant.guarantees and (cover := covers.nearest_cover(tenant)):
        for each in alike:
            (cover.add if sign > 0 else cover.remove)(each)


def _count_parts(cell: Cell, tenant: Tenant, alike: list[Allocation], sign: int) -> None:
    """Counts equal allocations in the sums that are kept by part, and in what is stranded."""
    first, times = alike[0], sign * len(alike)
    if first.notice or tenant.scoped_limits or cell.guaranteed_scopes:
        for each in (tenant, *tenant.ancestors):
            for part in each.quota.scoped_parts if each.quota else ():
                amount = held_of(part, first, cell.pools) * times
                _add(each.scoped, part, amount)
                _add(each.leaving, part, amount if first.notice else 0)
            for grant in first.grants + first.pools if first.notice else ():
                _add(each.leaving, Part(grant.resource), grant.amount * times)
    if cell.guaranteed and not first.request.body.spec.requirements.preemptible:
        _count_non_preemptible(cell, tenant, alike, sign)


def _count_non_preemptible(cell: Cell, tenant: Tenant, alike: list[Allocation], sign: int) -> None:
    for part in cell.root.promised_below:
        if amount := held_of(part, alike[0], cell.pools) * sign * len(alike):
            _add(tenant.non_preemptible, part, amount)
            _pass_up(cell, (tenant, *tenant.ancestors), _committed, part, amount)
    own = {each.resource for each in tenant.guarantees}
    for each in alike:
        if sign > 0:
            cell.stranded.add(each, cell.guaranteed, own)
        else:
            cell.stranded.remove(each)


def _count_by_labels(cell: Cell, allocations: Iterable[Allocation], sign: int) -> None:
    for each in allocations:
        tenant = cell.tenants[each.request.requirements.tenant]
        _count_parts(cell, tenant, [each], sign)
        if any(guarantee.where for guarantee in tenant.guarantees):
            _count_covers(tenant, [each], sign)


def _pass_up(cell: Cell, lineage: Sequence[Tenant], sums: _Sums, part: Part, more: int) -> None:
    """Adds to a sum of the first tenant, and of its ancestors.

    Each tenant passes on to its parent only the change above its own guarantee.
    """
    for tenant in lineage:
        before, own = sums(tenant).get(part, 0), tenant.promised(part)
        _add(sums(tenant), part, more)
        more = max(before + more, own) - max(before, own)
    _add(sums(cell.root), part, more)


def _add(sums: dict[Part, int], part: Part, amount: int) -> None:
    if total := sums.get(part, 0) + amount:
        sums[part] = total
    else:
        sums.pop(part, None)


def _counted_parts(quota: QuotaSpec | None) -> object:
    """The parts of a quota that the sums and covers depend on."""
    return (quota.guarantees, quota.scoped_parts) if quota else ((), ())


def _restructure(cell: Cell, name: str, quota: QuotaSpec | None) -> None:
    """Takes a subtree out of the sums, changes its top tenant's quota, and puts it back."""
    tenant, parent = cell.tenants[name], quota.parent if quota else None
    is_moved = parent != cell.tree.parent(name)
    running = [(cell.tenants[each.request.tenant], each) for each in _running_under(cell, name)]

    def count_subtree(sign: int) -> None:
        covers.drop(cell, name)
        for owner, each in running:
            _count_parts(cell, owner, [each], sign)
            for ancestor in tenant.ancestors if is_moved else ():
                _count_totals(ancestor, [each], each.request.requirements, sign)

    count_subtree(-1)
    _count_guarantees(cell, tenant, -1)
    if is_moved:
        with cell.timelines.moving(name):
            cell.tree.set_parent(name, parent)
        if parent is not None and parent not in cell.tenants:
            _add_tenant(cell, parent)
    _put_quota(cell, name, quota)
    _count_guarantees(cell, tenant, 1)
    promised = cell.root.promised_below
    cell.guaranteed = {part.resource: n for part, n in promised.items() if not part.where}
    cell.guaranteed_scopes = sorted([part for part in promised if part.where], key=repr)
    count_subtree(1)


def _put_quota(cell: Cell, name: str, quota: QuotaSpec | None) -> None:
    """Sets a quota, and what the tenants below it inherit."""
    cell.tenants[name].quota = quota
    for each in cell.tree.subtree(name):
        tenant = cell.tenants[each]
        tenant.ancestors = tuple([cell.tenants[above] for above in cell.tree.lineage(each)[1:]])
        quotas = [t.quota for t in (tenant, *tenant.ancestors) if t.quota]
        tenant.limits = tuple([limit for q in quotas for limit in q.limits])
        tenant.scoped_limits = tuple([limit for q in quotas for limit in q.scoped_limits])
        tenant.guarantees = tuple([limit for q in quotas for limit in q.guarantees])
        (cell.scoped.add if tenant.scoped_limits else cell.scoped.discard)(each)
        guaranteed = cell.guaranteed_tenants
        (guaranteed.add if tenant.guarantees else guaranteed.discard)(each)


def _count_guarantees(cell: Cell, tenant: Tenant, sign: int) -> None:
    """Adds what a subtree is promised, and has committed, to the sums above it."""
    own = tenant.quota.promised if tenant.quota else {}
    for sums in (_promised_below, _committed):
        for part in own.keys() | sums(tenant).keys():
            amount = max(own.get(part, 0), sums(tenant).get(part, 0))
            _pass_up(cell, tenant.ancestors, sums, part, sign * amount)


def _recount_non_preemptible(cell: Cell) -> None:
    """Recounts all work that is not preemptible, after the guaranteed parts have changed."""
    cell.stranded = StrandedIndex()
    for tenant in (cell.root, *cell.tenants.values()):
        tenant.non_preemptible, tenant.committed = {}, dict(tenant.promised_below)
    for each in cell.allocations.values() if cell.guaranteed else ():
        if not (wanted := each.request.body.spec.requirements).preemptible:
            _count_non_preemptible(cell, cell.tenants[wanted.tenant], [each], 1)


def _index_holders(cell: Cell, name: str) -> None:
    """Builds a subtree's index of preemptible work if limits or reclaims need it, or drops it."""
    tenant = cell.tenants[name]
    if not (tenant.quota or _indexes_all_holders(cell)):
        tenant.preemptible = None
    elif tenant.preemptible is None:
        tenant.preemptible = Holders()
        for each in preemptible_under(cell, name):
            tenant.preemptible.add(each)


def _running_under(cell: Cell, name: str) -> list[Allocation]:
    """The work of a tenant and of all below it. Only preemptible work is indexed by tenant."""
    if len(found := preemptible_under(cell, name)) == cell.tenants[name].instances:
        return found
    names, running = set(cell.tree.subtree(name)), cell.allocations.values()
    return [each for each in running if each.request.body.spec.requirements.tenant in names]


def preemptible_under(cell: Cell, name: str) -> list[Allocation]:
    """The preemptible work of a tenant and of all below it."""
    names, levels = cell.tree.subtree(name), cell.preemptible.values()
    return [each for level in levels for tenant in names for each in level.get(tenant, ())]
