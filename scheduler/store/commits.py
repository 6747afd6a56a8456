"""From a step's changes to the arguments of one Lua call."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from scheduler.events.outbound import Pending
from scheduler.events.quantities import split_fine
from scheduler.model.cell import Cell
from scheduler.model.changes import Changes
from scheduler.model.entities import Allocation
from scheduler.model.history import Expired
from scheduler.model.timeline import Reservation
from scheduler.store import documents, history, usage
from scheduler.store.documents import instance_field, texts
from scheduler.store.keys import (
    AUDIT_LOG,
    FORMAT,
    JOURNAL,
    LEDGER_INDEXES,
    PAST_ALLOCATIONS,
    PAST_REQUESTS,
    holder_field,
    ledger_key,
)
from scheduler.store.reservations import Entry, Reservations

V = TypeVar("V")
Write = tuple[str, str, list[str]]  # A command, its key and its arguments.
_COUNTERS = (
    "epoch",
    "incarnation",
    "seq",
    "arrivals",
    "serial",
    "strategy",
    "queue_order",
    "max_grace",
    "half_life",
    "min_run",
)
_LIMB = 10**12  # Lua's numbers are doubles, so an amount goes in two parts.


class Position(NamedTuple):
    """How far a partition has been read."""

    offset: int  # The next one to read.
    mark: str | None = None  # See consumers/marks.py.


class Commit:
    """Everything that one step changes. Keys are named without the cell's prefix."""

    def __init__(self, batch: int, outbox: bytes = b"") -> None:
        self.batch = batch
        self.outbox = outbox
        self.offsets: dict[str, int] = {}
        self.forgotten: list[str] = []  # Partitions whose offsets are dropped.
        self.reservations = Reservations()
        self.freed: list[str] = []  # Fields of `allocations` that must exist.
        self.granted: list[str] = []  # Fields that must not exist, each followed by its value.
        self.writes: list[Write] = []
        self.called: set[str] = set()  # Services whose callers reserve bandwidth in this commit.
        self._allocations: list[Allocation] = []

    def write(self, command: str, key: str, arguments: list[str]) -> None:
        if arguments:
            self.writes.append((command, key, arguments))

    def reserve(self, freed: list[Allocation], granted: list[Allocation]) -> None:
        self._allocations = granted
        self.freed = [instance_field(each) for each in freed]
        fields = [instance_field(each) for each in granted]
        self.granted = _pairs(fields, [documents.of_allocation(each) for each in granted])
        self.reservations.count(freed, self.freed, -1)
        self.reservations.count(granted, fields, 1)

    def pack(self) -> tuple[list[str], bytes]:
        """The keys and the plan that commit.lua takes, and that journal.py replays."""
        keys = {"meta": 1, "allocations": 2, "outbox": 3, JOURNAL: 4}

        def number(key: str) -> int:
            return keys.setdefault(key, len(keys) + 1)

        entries = [
            (number(ledger_key(ledger)), ledger[0], *_pack_entry(entry))
            for ledger, entry in self.reservations.items()
        ]
        writes = [(command, number(key), arguments) for command, key, arguments in self.writes]
        return list(keys), msgspec.msgpack.encode((entries, self.freed, self.granted, writes))

    def claimants(self, key: str, subject: str) -> set[str]:
        """The requests behind a refused total: a resource, or a field of `allocations`."""
        if key.startswith("link:"):
            return self.called | {each.request.id for each in self._allocations if each.paths}
        return {each.request.id for each in self._allocations if _claims(each, key, subject)}


def _claims(allocation: Allocation, key: str, subject: str) -> bool:
    if key == "allocations":
        return instance_field(allocation) == subject
    grants = {
        f"node:{allocation.node.id}": allocation.grants,
        f"pool:{subject}": allocation.pools,
        f"tenant:{allocation.request.requirements.tenant}": allocation.grants + allocation.pools,
    }.get(key)
    return grants is not None and (not subject or any(g.resource == subject for g in grants))


def _pack_entry(entry: Entry) -> tuple[object, ...]:
    """An entry as commit.lua takes it: flat, since Lua would make a table for each tuple."""
    amounts: list[object] = []
    shares: list[object] = []
    for totals in (entry.amounts, entry.scoped):
        for subject, delta in totals.items():
            if delta:
                whole, fine = split_fine(delta)
                amounts += (subject, whole // _LIMB, whole % _LIMB, fine or False)
    for (resource, item, holder), delta in entry.shares.items():
        if delta:
            whole, fine = split_fine(delta)
            shares += (holder_field(resource, item), resource, item, holder, whole, fine or False)
    definition = False if entry.definition is None else entry.definition
    return entry.is_gone, definition, amounts, shares, entry.fields


def commit_of(
    cell: Cell,
    changes: Changes,
    batch: int,
    outbox: bytes,
    positions: Mapping[str, Position | None],
) -> Commit:
    commit = Commit(batch, outbox)
    commit.reserve(changes.freed, list(changes.granted))
    if cell.scoped:
        commit.reservations.count_scoped(cell, changes)
    if changes.bandwidth:
        commit.reservations.count_bandwidth(cell, changes)
        callers = filter(None, map(cell.resolves.get, changes.resolves))
        commit.called = {each.owner for each in callers if each.paths}
    commit.reservations.describe(cell, changes)
    _index_ledgers(commit)
    if (
        changes.ended_allocations
        or changes.ended_requests
        or changes.audit_entries
        or changes.expired
    ):
        _write_history(commit, cell, changes)
    if changes.amended:
        amended = changes.amended
        fields, values = [*map(instance_field, amended)], [*map(documents.of_allocation, amended)]
        commit.write("HSET", "allocations", _pairs(fields, values))
    _sync(commit, "requests", changes.requests, cell.requests.get, documents.of_request)
    _sync(commit, "resolves", changes.resolves, cell.resolves.get, documents.of_resolve)
    _sync(commit, "ended", changes.closed, cell.closed.get, documents.of_closed)
    _sync(commit, "services", changes.services, cell.services.get, lambda s: s.spec.written)
    _sync(commit, "admissions", changes.cordons, cell.cordons.get, lambda each: each)
    _sync(commit, "waiting", changes.pending, partial(_last_pending, cell), lambda event: event)
    used = {documents.usage_field(k): cell.usage.by_owner.get(k) for k in changes.usage}
    _sync(commit, "usage", used, used.get, documents.of_usage)
    if changes.items:
        items = {documents.text(key): cell.items.of(key) for key in changes.items}
        cordoned = {field: each for field, each in items.items() if each.closures}
        _sync(commit, "item_cordons", items, cordoned.get, lambda each: replace(each, dirty=[]))
        _sync(commit, "cleanups", changes.cleanups, cell.items.cleanups.get, lambda each: each)
    if changes.links:
        links = {documents.link_field(k): documents.of_link(cell.links, k) for k in changes.links}
        _sync(commit, "links", links, links.get, lambda link: link)
    _sync(commit, "planned", changes.cordons, cell.planned.get, list)
    kept = partial(_kept_for, cell)
    _sync(commit, "reservations", changes.reservations, kept, documents.of_reservations)
    if changes.timers:
        timers = {documents.text(key): cell.timers.get(key) for key in changes.timers}
        _sync(commit, "timers", timers, timers.get, float)
    if changes.listings:
        _sync(commit, "meta", ["listings"], lambda _: cell.listings or None, list)
    if changes.workload:
        _sync(commit, "meta", ["workload"], lambda _: cell.workload, documents.of_workload)
    commit.offsets = {key: at.offset for key, at in positions.items() if at}
    commit.write("HSET", "offsets", _flat(commit.offsets))
    marks = {key: at.mark for key, at in positions.items() if at and at.mark is not None}
    commit.write("HSET", "marks", _flat(marks))
    commit.forgotten = [key for key, at in positions.items() if at is None]
    commit.write("HDEL", "offsets", commit.forgotten)
    commit.write("HDEL", "marks", commit.forgotten)
    # Every commit writes `format`, so an older standby stops before it reads any newer data.
    counters = {name: getattr(cell, name) for name in _COUNTERS}
    counters["keep_history"] = cell.history.keep
    counters["usage_label"] = cell.history.usage_label
    commit.write("HSET", "meta", _flat(counters | {"format": FORMAT}))
    return commit


def _write_history(commit: Commit, cell: Cell, changes: Changes) -> None:
    kept = cell.history
    last, expired = kept.span.last, changes.expired or Expired()
    requests = list(map(history.of_request, changes.ended_requests))
    allocations = list(map(history.of_allocation, changes.ended_allocations))
    for key, records, number, gone in (
        (PAST_REQUESTS, requests, last.requests, expired.requests),
        (PAST_ALLOCATIONS, allocations, last.allocations, expired.allocations),
        (AUDIT_LOG, changes.audit_entries, last.audit_entries, expired.audit_entries),
    ):
        numbers = range(number - len(records) + 1, number + 1)
        commit.write("HSET", key, _pairs([*map(str, numbers)], records))
        commit.write("HDEL", key, [*map(str, gone)])
    names = {*[each.request for each in requests], *expired.outcomes}
    _sync(commit, "outcomes", names, kept.outcomes.get, lambda each: each)
    for ledger, field, used in usage.to_add(cell, changes.ended_allocations):
        commit.reservations[ledger].amounts[field] = used
    for ledger in chain.from_iterable(map(usage.day_ledgers, expired.days)):
        commit.reservations[ledger].is_gone = True
    fields = {"history": kept.span} | ({"history_marks": kept.marks} if changes.marks else {})
    commit.write("HSET", "meta", _pairs(list(fields), list(fields.values())))


def _index_ledgers(commit: Commit) -> None:
    changes: dict[tuple[str, str], list[str]] = {}
    for (kind, name), entry in commit.reservations.items():
        if entry.is_gone or entry.definition is not None or kind == "tenant":
            command = "SREM" if entry.is_gone else "SADD"
            changes.setdefault((command, LEDGER_INDEXES[kind]), []).append(name)
    for (command, key), names in changes.items():
        commit.write(command, key, names)


def _last_pending(cell: Cell, name: str) -> Pending | None:
    waiter = cell.waiter(name)
    return waiter.last_pending if waiter else None


def _kept_for(cell: Cell, name: str) -> Sequence[Reservation] | None:
    return (cell.timelines.kept_for(waiter) or None) if (waiter := cell.waiter(name)) else None


def _sync(
    commit: Commit,
    key: str,
    names: Collection[str],
    find: Callable[[str], V | None],
    document: Callable[[V], Any],
) -> None:
    """Makes these fields of a hash match the cell."""
    if not names:
        return
    present, values, absent = [], [], []
    for name in names:
        if (found := find(name)) is None:
            absent.append(name)
        else:
            present.append(name)
            values.append(document(found))
    commit.write("HSET", key, _pairs(present, values))
    commit.write("HDEL", key, absent)


def _pairs(fields: list[str], values: list[Any]) -> list[str]:
    return list(chain.from_iterable(zip(fields, texts(values), strict=True))) if fields else []


def _flat(fields: Mapping[str, object]) -> list[str]:
    return [part for name, value in fields.items() for part in (name, str(value))]
