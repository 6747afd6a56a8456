"""What a step's grants and releases add to each ledger, for Lua to check against its totals."""

from collections import defaultdict
from collections.abc import Sequence

from scheduler.events.quantities import ONE
from scheduler.model.cell import Cell
from scheduler.model.changes import Changes
from scheduler.model.entities import Allocation, Node
from scheduler.model.tenants import held_of
from scheduler.specs.claims import Grant
from scheduler.specs.network import MBPS
from scheduler.specs.quotas import INSTANCES
from scheduler.store import ledgers
from scheduler.store.keys import Ledger


class Entry:
    """The change to one ledger."""

    __slots__ = ("amounts", "definition", "fields", "is_gone", "scoped", "shares")

    def __init__(self) -> None:
        self.amounts: defaultdict[str, int] = defaultdict(int)
        self.scoped: dict[int, int] = {}  # By the number of a tenant's scoped limit.
        self.shares: dict[tuple[str, str, str], int] = {}  # By resource, item and holder.
        self.fields: dict[str, str | bool] = {}  # Written as they are. False deletes one.
        self.definition: ledgers.Fields | None = None
        self.is_gone = False

    def add_items(self, grant: Grant, holders: list[str], sign: int) -> None:
        """Adds this grant's items for each of the holders, or with `sign` -1 takes them off."""
        for item in grant.items:
            for holder in holders:
                key = (grant.resource, item, holder)
                self.shares[key] = self.shares.get(key, 0) + sign * grant.share


class Reservations(dict[Ledger, Entry]):
    """Each ledger's change, summed from the allocations and never from the engine's totals."""

    def __missing__(self, ledger: Ledger) -> Entry:
        entry = self[ledger] = Entry()
        return entry

    def count(self, allocations: Sequence[Allocation], holders: list[str], sign: int) -> None:
        """Adds allocations, or with `sign` -1 subtracts them. Equal neighbours count together."""
        start, total = 0, len(allocations)
        while start < total:
            first, end = allocations[start], start + 1
            while end < total and _are_alike(first, allocations[end]):
                end += 1
            self._count_alike(first, holders[start:end], sign)
            start = end

    def _count_alike(self, first: Allocation, holders: list[str], sign: int) -> None:
        node, times = self["node", first.node.id], sign * len(holders)
        used = self["tenant", first.request.body.spec.requirements.tenant].amounts
        used[INSTANCES] += times * ONE
        for grant in first.grants:
            used[grant.resource] += (amount := times * grant.amount)
            if grant.items:
                node.add_items(grant, holders, sign)
            else:
                node.amounts[grant.resource] += amount
        for grant in first.pools:
            used[grant.resource] += (amount := times * grant.amount)
            if grant.items:
                self["pool", grant.resource].add_items(grant, holders, sign)
            else:
                self["pool", grant.resource].amounts[grant.resource] += amount

    def count_scoped(self, cell: Cell, changes: Changes) -> None:
        """Adds what the grants and releases count for in their tenants' scoped limits."""
        for sign, allocations in ((-1, changes.freed), (1, changes.granted)):
            for each in allocations:
                if (own := each.request.requirements.tenant) not in cell.scoped:
                    continue
                for name in cell.tree.lineage(own):
                    quota = cell.tenants[name].quota
                    for number, scope in enumerate(quota.scoped_limits if quota else ()):
                        if amount := held_of(scope.part, each, cell.pools):
                            sums = self["tenant", name].scoped
                            sums[number] = sums.get(number, 0) + sign * amount

    def count_bandwidth(self, cell: Cell, changes: Changes) -> None:
        for key, change in changes.bandwidth.items():
            entry = self[ledger := ledgers.of_link(key)]
            entry.amounts |= {"": change.carried, MBPS: change.claimed}
            if change.carried or change.capacity != cell.bandwidth.capacity(key):
                entry.definition = ledgers.definition(cell, ledger)
                entry.is_gone = entry.definition is None

    def describe(self, cell: Cell, changes: Changes) -> None:
        """Adds what else has changed about nodes, pools and tenants."""
        emptied = [n for kind, n in self if kind == "tenant" and not ledgers.has_ledger(cell, n)]
        for kind, names in (
            ("node", changes.nodes),
            ("pool", changes.pools),
            ("tenant", [*changes.quotas, *emptied]),
        ):
            for name in names:
                entry = self[kind, name]
                entry.definition = ledgers.definition(cell, (kind, name))
                entry.is_gone = entry.definition is None
        for resource, owner in changes.item_resources.items():
            entry = self[("node", owner.id) if isinstance(owner, Node) else ("pool", resource.name)]
            if entry.definition is None and not entry.is_gone:
                entry.fields |= ledgers.of_items(resource)
        for node, name in {key[:2] for key in changes.items}:
            if node in cell.nodes if node else name in cell.pools.resources:
                entry = self[("node", node) if node else ("pool", name)]
                entry.fields[f"closed:{name}"] = False
                entry.fields |= ledgers.of_closed(cell, node, name)


def _are_alike(one: Allocation, other: Allocation) -> bool:
    return (
        one.node is other.node
        and one.request.body is other.request.body
        and one.grants == other.grants
        and one.pools == other.pools
    )
