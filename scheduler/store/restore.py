"""From a snapshot to a cell. Totals are recomputed from the allocations, never read.

Each format only adds fields, so an earlier one is read as it is, and each entry keeps its form
until it next changes. migration.py has what a leader changes when it first takes such a cell.
"""

from collections.abc import Callable
from functools import partial
from itertools import count, islice
from typing import NamedTuple

import msgspec

from scheduler.model.cell import Cell
from scheduler.model.entities import Request
from scheduler.model.instances import PENDING
from scheduler.policy import order
from scheduler.specs.requests import SERVICE_PREFIX
from scheduler.store import entries
from scheduler.store.keys import ledger_key
from scheduler.store.snapshot import Snapshot

_LEDGERS = {"node": entries.load_node, "pool": entries.load_pool, "tenant": entries.load_tenant}
_DAMAGE = (ValueError, LookupError, TypeError, msgspec.DecodeError)


class Damage(NamedTuple):
    """An entry that was left out, because it cannot be read or what it belongs to is gone."""

    key: str
    field: str | None


def restore(snapshot: Snapshot) -> tuple[Cell, list[Damage]]:
    cell = Cell()
    entries.load_counters(cell, snapshot)
    damage: list[Damage] = []

    def each(key: str, read: Callable[[Cell, str, bytes], None]) -> None:
        # Redis lists a large hash in an order of its own, which must decide nothing.
        for field, value in sorted(snapshot.hashes[key].items()):
            try:
                read(cell, field.decode(), value)
            except _DAMAGE:
                damage.append(Damage(key, field.decode(errors="surrogateescape")))

    each("admissions", entries.load_cordon)
    each("planned", entries.load_planned)
    # Nodes that have no stored row get the rows that are left.
    for (kind, name), fields in sorted(snapshot.ledgers.items(), key=lambda e: b"row" not in e[1]):
        try:
            if kind != "link":  # All that a link's ledger has follows from other keys.
                _LEDGERS[kind](cell, name, fields)
        except _DAMAGE:
            damage.append(Damage(ledger_key((kind, name)), None))
    each("item_cordons", entries.load_item_cordons)
    each("cleanups", entries.load_cleanup)
    each("links", entries.load_link)
    each("requests", entries.load_request)
    each("services", partial(entries.load_service, snapshot.hashes["requests"]))
    each("allocations", entries.load_allocation)
    each("resolves", entries.load_resolve)
    each("reservations", entries.load_reservations)
    each("waiting", entries.load_waiting)
    each("ended", entries.load_closed)
    each("timers", entries.load_timer)
    each("meta", entries.load_meta)
    each("outcomes", entries.load_outcome)
    each("usage", entries.load_usage)
    _sort_by_age(cell)
    cell.links.altered.clear()
    cell.bandwidth.drain()
    for request in cell.requests.values():
        if not request.id.startswith(SERVICE_PREFIX):
            _requeue_missing_instances(request)
        elif request.service is None:
            damage.append(Damage("requests", request.id))
    return cell, damage


def restore_to_read(snapshot: Snapshot) -> tuple[Cell, list[Damage]]:
    """As `restore`, but parked requests stay parked, as they are for the present leader."""
    cell, damage = restore(snapshot)
    for waiter in (*cell.requests.values(), *cell.resolves.values()):
        waiter.parked = entries.is_parked(waiter)
    order.rank_again(cell)
    return cell, damage


def _sort_by_age(cell: Cell) -> None:
    """Sorts the collections whose entries expire by age, the oldest first."""
    outcomes = cell.history.outcomes
    for name in sorted(outcomes, key=lambda each: outcomes[each].number):
        outcomes.move_to_end(name)
    for name in sorted(cell.closed, key=lambda each: cell.closed[each].at or 0.0):
        cell.closed.move_to_end(name)
    for owner, usage in sorted(cell.usage.by_owner.items(), key=lambda each: each[1].at):
        cell.usage.put(owner, usage)


def _requeue_missing_instances(request: Request) -> None:
    """Has an instance wait again if its allocation was dropped as damaged."""
    instances = request.instances
    if (missing := request.body.spec.count - len(instances.by_index)) > 0 and not request.closing:
        vacant = (index for index in count() if index not in instances.by_index)
        entries.put_instances(request, list(islice(vacant, missing)), PENDING)
