"""What a step's grants and releases add to each ledger, for Lua to check against its totals."""

from collections import defaultdict
from collections.abc import Iterable

from scheduler.engine.journal import Outcome
from scheduler.events.quantities import ONE
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.placement.quotas import INSTANCES
from scheduler.specs.asks import Grant
from scheduler.store import ledgers
from scheduler.store.keys import Ledger


class Entry:
    """The change to one ledger."""

    __slots__ = ("amounts", "definition", "fields", "is_gone", "shares")

    def __init__(self) -> None:
        self.amounts: defaultdict[str, int] = defaultdict(int)
        self.shares: dict[tuple[str, str, str], int] = {}  # By resource, item and holder.
        self.fields: ledgers.Fields = {}  # Written as they are.
        self.definition: ledgers.Fields | None = None
        self.is_gone = False

    def add(self, grants: Iterable[Grant], holder: str, sign: int) -> None:
        amounts, shares = self.amounts, self.shares
        for grant in grants:
            if not grant.items:
                amounts[grant.resource] += sign * grant.amount
                continue
            for item in grant.items:
                key = (grant.resource, item, holder)
                shares[key] = shares.get(key, 0) + sign * grant.share


class Reservations(dict[Ledger, Entry]):
    """The sums come from the allocations, never from the engine's own totals."""

    def __missing__(self, ledger: Ledger) -> Entry:
        entry = self[ledger] = Entry()
        return entry

    def count(self, allocations: Iterable[Allocation], holders: list[str], sign: int) -> None:
        by_tenant: defaultdict[str, list[Allocation]] = defaultdict(list)
        for allocation, holder in zip(allocations, holders, strict=True):
            self["node", allocation.node.id].add(allocation.grants, holder, sign)
            for grant in allocation.pools:
                self["pool", grant.resource].add((grant,), holder, sign)
            by_tenant[allocation.request.body.spec.placement.tenant].append(allocation)
        for tenant, own in by_tenant.items():
            used = self["tenant", tenant].amounts
            used[INSTANCES] += sign * ONE * len(own)
            for allocation in own:
                for grant in allocation.grants + allocation.pools:
                    used[grant.resource] += sign * grant.amount

    def describe(self, cell: Cell, outcome: Outcome) -> None:
        """Adds what else has changed about nodes, pools and tenants."""
        emptied = [n for kind, n in self if kind == "tenant" and n not in cell.tenants]
        for kind, names in (
            ("node", outcome.nodes),
            ("pool", outcome.pools),
            ("tenant", [*outcome.quotas, *emptied]),
        ):
            for name in names:
                entry = self[kind, name]
                entry.definition = ledgers.definition(cell, (kind, name))
                entry.is_gone = entry.definition is None
        for (kind, name), resource in outcome.item_stocks:
            entry = self[kind, name]
            if entry.definition is None and not entry.is_gone:
                owned = cell.nodes[name].stocks[resource] if kind == "node" else None
                entry.fields |= ledgers.of_items(owned or cell.pools[name].stock)
