"""Bringing a restored cell up to date with its keys, in proportion to what has changed.

Whatever has changed is taken out of the cell, with all that refers to it, and is loaded again as
restore.py would load it. The result equals a cell that is restored afresh.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

import msgspec

from scheduler.model import accounting, edits
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Request
from scheduler.model.item_status import Cleanup, ItemStatus
from scheduler.model.transaction import Transaction
from scheduler.policy import order
from scheduler.specs.nodes import CordonState, ItemKey
from scheduler.specs.requests import SERVICE_PREFIX
from scheduler.store import entries
from scheduler.store.documents import RequestDocument, instance_field
from scheduler.store.snapshot import Hash, Snapshot

T = TypeVar("T")
# By key, the fields that have been written, each with its earlier value or else None.
Before = dict[str, dict[bytes, bytes | None]]


def patch(cell: Cell, keys: Mapping[str, Hash], before: Before) -> None:
    _Patch(cell, keys, before).run()


class _Patch:
    def __init__(self, cell: Cell, keys: Mapping[str, Hash], before: Before) -> None:
        self._cell, self._keys, self._before = cell, keys, before
        self._tx = Transaction(cell)  # What it records for a commit is dropped.
        self._ledgers: dict[str, list[str]] = {"node": [], "pool": [], "tenant": []}
        for kind, _, name in (key.partition(":") for key in before):
            if kind in self._ledgers:
                self._ledgers[kind].append(name)
        # The entries to load again. Taking one out may add others.
        self._services, self._resolves = self._written("services"), self._written("resolves")
        self._allocations = self._written("allocations")
        self._reservations, self._waiting = self._written("reservations"), self._written("waiting")
        self._requests: set[str] = set()
        # The requests that keep their body, each with its earlier and its present entry.
        self._progress: list[tuple[Request, RequestDocument, RequestDocument]] = []
        self._moved: list[Allocation] = []  # Those whose node or item may have a new drain status.

    def run(self) -> None:
        self._take_out()
        self._redefine()
        self._load()
        self._load_the_rest()

    # Taking out

    def _take_out(self) -> None:
        cell = self._cell
        gone_nodes = [
            n for n in map(cell.nodes.get, self._ledgers["node"]) if n and self._is_gone(n)
        ]
        self._classify_requests()
        self._add_dependents(gone_nodes)
        allocations = list(filter(None, map(self._allocation_in, self._allocations)))
        self._resolves.update(
            [each.id for old in allocations if old.callers for each in old.resolves]
        )
        self._reservations |= self._requests | self._resolves
        self._waiting |= self._requests | self._resolves
        for name in self._reservations:
            self._drop_reservations(name)
        for resolve in filter(None, map(cell.resolves.get, self._resolves)):
            edits.bind(self._tx, resolve, None)
            del cell.resolves[resolve.id]
        for each in allocations:
            self._drop_allocation(each)
        for name in self._services:
            cell.services.pop(name, None)
        for request in filter(None, map(cell.requests.get, self._requests)):
            cell.set_unmet(request, ())
            cell.remove_request(request)
        for node in gone_nodes:
            cell.remove_node(node)

    def _classify_requests(self) -> None:
        """Separates requests that are new, gone or changed from those that only made progress."""
        self._requests.update([SERVICE_PREFIX + name for name in self._services])
        stored = self._keys.get("requests", {})
        for field, old in self._before.get("requests", {}).items():
            name, new = field.decode(), stored.get(field)
            if old and new and name not in self._requests:
                was, now = entries.decode_request(old), entries.decode_request(new)
                if _identity(was) == _identity(now):
                    self._progress.append((self._cell.requests[name], was, now))
                    continue
            self._requests.add(name)
            if name.startswith(SERVICE_PREFIX):
                self._services.add(name.removeprefix(SERVICE_PREFIX))

    def _add_dependents(self, gone_nodes: list[Node]) -> None:
        """Adds the entries that refer to a request, a service or a node that is taken out."""
        cell = self._cell
        for request in filter(None, map(cell.requests.get, self._requests)):
            self._allocations.update(map(instance_field, request.allocations.values()))
        for resolve in cell.resolves.values() if self._services else ():
            if resolve.query.service in self._services:
                self._resolves.add(resolve.id)
        for node in gone_nodes:
            self._allocations.update(map(instance_field, node.allocations.unordered()))
        gone, timelines = set(gone_nodes), cell.timelines
        for waiter, kept in (
            (timelines.held | timelines.holds | timelines.booked).items() if gone else ()
        ):
            if any(each.node in gone for each in kept):
                self._reservations.add(waiter.id)

    def _is_gone(self, node: Node) -> bool:
        """Whether the node was removed. It may have come back since, on another row."""
        key = f"node:{node.id}"
        return key not in self._keys or self._has_changed(key, b"row")

    def _allocation_in(self, field: str) -> Allocation | None:
        name, _, last = field.rpartition("/")
        if not name:
            found = self._cell.allocations.get(last)
            return found if found and found.handover else None
        request = self._cell.requests.get(name)
        return request.allocations.get(int(last)) if request else None

    def _drop_reservations(self, name: str) -> None:
        if (waiter := self._cell.waiter(name)) is None:
            return
        if isinstance(waiter, Request):
            for each in self._cell.timelines.windows_of(waiter):
                entries.put_instances(waiter, range(each.index, each.index + each.count), None)
        edits.set_reservations(self._tx, waiter, ())

    def _drop_allocation(self, allocation: Allocation) -> None:
        self._cell.remove_allocation(allocation)
        allocation.request.instances.put(allocation.index, None)
        resources = allocation.node.resources
        for grant in allocation.grants:
            if resources[grant.resource].is_obsolete:
                del resources[grant.resource]

    # Nodes, pools, tenants and links

    def _redefine(self) -> None:
        cell = self._cell
        for name in self._written("admissions") | self._written("planned"):
            cordon = self._read("admissions", name, CordonState)
            edits.set_cordons(
                self._tx, name, cordon, self._read("planned", name, list[CordonState]) or []
            )
            self._moved += cell.holders(name)
        for name in self._ledgers["node"]:
            self._redefine_node(name)
        for name in self._ledgers["pool"]:
            self._redefine_pool(name)
        self._redefine_tenants()
        for field in self._written("item_cordons"):
            key = msgspec.json.decode(field, type=ItemKey)
            status = self._read("item_cordons", field, ItemStatus) or ItemStatus()
            edits.set_cordons(self._tx, key, status.cordon, status.planned)
            self._moved += cell.holders(key)
        for name in self._written("cleanups"):
            edits.set_cleanup(self._tx, name, self._read("cleanups", name, Cleanup))
        for link in map(entries.link_key, self._deleted("links")):
            edits.set_link(self._tx, link, None)
        self._load_each("links", self._written("links"), entries.load_link)

    def _redefine_node(self, name: str) -> None:
        if (fields := self._keys.get(key := f"node:{name}")) is None:
            return
        node = self._cell.nodes.get(name)
        if node is None or self._has_changed(key, b"fingerprint", b"status", b"health"):
            entries.load_node(self._cell, name, fields)
            self._moved += self._cell.holders(name)
            return
        for resource in node.resources.values():
            entries.load_rotation(resource, fields)

    def _redefine_pool(self, name: str) -> None:
        cell, fields = self._cell, self._keys.get(key := f"pool:{name}")
        if fields is None:
            if name in cell.pools.resources:
                cell.set_pool(name, None)
                cell.forget_pool(name)
        elif name not in cell.pools.resources or self._has_changed(key, b"pool"):
            entries.load_pool(cell, name, fields)
        else:
            entries.load_rotation(cell.pools.resources[name], fields)

    def _redefine_tenants(self) -> None:
        cell = self._cell
        quotas = {
            name: entries.quota_in(self._keys.get(f"tenant:{name}", {}))
            for name in self._ledgers["tenant"]
            if self._has_changed(f"tenant:{name}", b"quota")
        }
        # Tenants leave their parents first, or two that swap places would make a cycle.
        for name, quota in quotas.items():
            if quota and cell.tree.parent(name) not in (None, quota.parent):
                accounting.set_quota(cell, name, None)
        for name, quota in sorted(quotas.items(), key=lambda each: each[1] is not None):
            accounting.set_quota(cell, name, quota)

    # Loading again

    def _load(self) -> None:
        cell = self._cell
        self._load_each("requests", self._requests, entries.load_request)
        for request, was, now in self._progress:
            before, after = entries.states_in(was), entries.states_in(now)
            entries.put_instances(request, before.keys() - after.keys(), None)
            for index, state in sorted(after.items() - before.items()):
                entries.put_instances(request, [index], state)
            entries.load_progress(cell, request, now)
        load_service = partial(entries.load_service, self._keys.get("requests", {}))
        self._load_each("services", self._services, load_service)
        for each in self._moved:
            entries.put_instances(each.request, [each.index], each.state)
        self._load_each("allocations", self._allocations, entries.load_allocation)
        self._load_each("resolves", self._resolves, entries.load_resolve)
        self._load_each("reservations", self._reservations, self._load_reservations)
        for waiter in filter(None, map(cell.waiter, self._waiting)):
            waiter.last_pending = None
        self._load_each("waiting", self._waiting, entries.load_waiting)

    def _load_reservations(self, cell: Cell, name: str, value: bytes) -> None:
        entries.load_reservations(cell, name, value)
        if waiter := cell.waiter(name):
            cell.table.changes.rows += [each.node.row for each in cell.timelines.kept_for(waiter)]

    def _load_the_rest(self) -> None:
        cell, closed, outcomes = self._cell, self._cell.closed, self._cell.history.outcomes
        for name in self._deleted("timers"):
            del cell.timers[entries.timer_key(name)]
        self._load_each("timers", self._written("timers"), entries.load_timer)
        for name in self._deleted("ended"):
            del closed[name]
        names = self._load_each("ended", self._written("ended"), entries.load_closed)
        for name in sorted(names, key=lambda each: closed[each].at or 0.0):
            closed.move_to_end(name)
        for name in self._deleted("outcomes"):
            del outcomes[name]
        names = self._load_each("outcomes", self._written("outcomes"), entries.load_outcome)
        for name in sorted(names, key=lambda each: outcomes[each].number):
            outcomes.move_to_end(name)
        cell.usage.forget(map(entries.usage_owner, self._deleted("usage")))
        names = self._load_each("usage", self._written("usage"), entries.load_usage)
        used = cell.usage.by_owner
        for owner in sorted(map(entries.usage_owner, names), key=lambda each: used[each].at):
            cell.usage.put(owner, used[owner])
        self._load_meta()
        self._refresh()

    def _load_meta(self) -> None:
        cell = self._cell
        entries.load_counters(cell, Snapshot({"meta": self._keys["meta"]}, {}))
        if "listings" in self._deleted("meta"):
            cell.listings = []
        self._load_each("meta", self._written("meta"), entries.load_meta)
        if self._has_changed("meta", b"queue_order"):
            cell.scale = {}  # All are ranked again.

    def _refresh(self) -> None:
        """Drops what was worked out from the earlier entries."""
        cell = self._cell
        order.rank_again(cell)
        for waiter in filter(None, map(cell.waiter, self._waiting)):
            waiter.parked, waiter.rank = entries.is_parked(waiter), order.rank(cell, waiter)
        cell.version += 1
        cell.shares.clear()
        cell.links.altered.clear()
        cell.bandwidth.drain()
        cell.table.truncate_logs()

    # Reading the keys

    def _written(self, key: str) -> set[str]:
        return set(map(bytes.decode, self._before.get(key, ())))

    def _deleted(self, key: str) -> list[str]:
        fields, before = self._keys.get(key, {}), self._before.get(key, {})
        return [name.decode() for name, old in before.items() if old and name not in fields]

    def _has_changed(self, key: str, *names: bytes) -> bool:
        fields, before = self._keys.get(key, {}), self._before.get(key, {})
        return any(name in before and before[name] != fields.get(name) for name in names)

    def _read(self, key: str, name: str, kind: type[T]) -> T | None:
        value = self._keys.get(key, {}).get(name.encode())
        return msgspec.json.decode(value, type=kind) if value else None

    def _load_each(
        self, key: str, names: Iterable[str], load: Callable[[Cell, str, bytes], None]
    ) -> list[str]:
        """Loads those of these fields that the hash has, and returns their names."""
        fields, found = self._keys.get(key, {}), []
        for name in sorted(names):
            if (value := fields.get(name.encode())) is not None:
                load(self._cell, name, value)
                found.append(name)
        return found


def _identity(stored: RequestDocument) -> object:
    """The fields whose change has a request's allocations and reservations loaded again."""
    return stored.arrival, stored.revision, stored.body, stored.meta, stored.changed_at
