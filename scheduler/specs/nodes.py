"""Validated `node` events, which are called fingerprints, and cordons and drains."""

from math import inf
from typing import NamedTuple

from msgspec import Struct, structs

from scheduler.events import inbound, limits
from scheduler.events.durations import parse_duration, parse_time, parse_ttl, show_time
from scheduler.events.errors import InvalidEvent
from scheduler.events.limits import as_text, check_length, check_name
from scheduler.events.log_files import log_name
from scheduler.specs.network import Location
from scheduler.specs.offers import Offer, parse_labels, parse_offer


class Fingerprint(Struct, frozen=True):
    id: str
    address: str | None
    site: str | None
    ttl: float | None
    labels: dict[str, str]  # With node.id and node.site.
    taints: frozenset[str]
    offers: dict[str, Offer]
    location: Location
    reports: bool = False
    machine: str | None = None
    commands: str = "refused"  # Or "allowed", or "required" if the node runs only commands.
    logs: str | None = None  # The folder of its allocations' output.

    def log_of(self, allocation: str) -> str | None:
        return None if self.logs is None else f"{self.logs.rstrip('/')}/{log_name(allocation)}"


class NodeSpec(Struct):
    """A `node` event, both checked and as it was sent."""

    fingerprint: Fingerprint
    written: inbound.Node


class CordonState(Struct, frozen=True, omit_defaults=True):
    """A cordon or a drain, now or planned, or an uncordon. It may come before the node does."""

    id: str
    mode: str  # "ready", "cordoned" or "draining"
    deadline: float | None  # In seconds from its beginning.
    start_at: float | None = None
    until: float | None = None
    reason: str | None = None
    let_finish: bool = False
    # If it was planned ahead, the serial of the cell's newest allocation at that time.
    serial: int | None = None
    user: str | None = None  # Who sent it. Only the audit log keeps that.

    @property
    def moves_work(self) -> bool:
        return self.mode == "draining" and not self.let_finish

    @property
    def is_planned_drain(self) -> bool:
        return self.mode == "draining" and self.serial is not None

    @property
    def remark(self) -> str:
        """Its reason and its end for a message, or "" if it has neither."""
        until = None if self.until is None else f"until {show_time(self.until)}"
        return ", ".join(filter(None, (self.reason, until)))

    @property
    def begins(self) -> float:
        return -inf if self.start_at is None else self.start_at

    @property
    def ends(self) -> float:
        return inf if self.until is None else self.until


class ItemKey(NamedTuple):
    node: str  # It is empty for a pool's item.
    resource: str
    item: str


Subject = str | ItemKey  # What a cordon applies to: a node's id, or an item.


class ItemCordon(Struct, frozen=True):
    """A cordon, drain or uncordon of one item. It may come before the item does."""

    key: ItemKey
    state: CordonState
    user: str | None = None


_AnyCordon = inbound.Cordon | inbound.Drain | inbound.Uncordon
_NO_TAINTS: frozenset[str] = frozenset()
_LONGEST_PATH = 1024


def parse_node(event: inbound.Node) -> NodeSpec:
    check_length(event.taints, "taints")
    check_length(event.resources, "resources", limits.RESOURCE_NAMES)
    labels = parse_labels(event.labels, "labels", ("node.id", "node.site"))
    labels["node.id"] = check_name(event.id, "id")
    if event.site is not None:
        labels["node.site"] = check_name(event.site, "site")
    taints = frozenset(check_name(taint, f"taints[{i}]") for i, taint in enumerate(event.taints))
    offers = {
        check_name(name, "resources"): parse_offer(name, offered, f"resources.{name}")
        for name, offered in event.resources.items()
    }
    address = None if event.address is None else check_name(event.address, "address")
    ttl = parse_ttl(event.ttl)
    fingerprint = Fingerprint(
        event.id,
        address,
        event.site,
        ttl,
        labels,
        taints or _NO_TAINTS,
        offers,
        Location.of(event.id, event.site),
        event.reports,
        None if event.machine is None else check_name(event.machine, "machine"),
        event.commands,
        None if event.logs is None else _check_logs(event.logs),
    )
    return NodeSpec(fingerprint, event)


def _check_logs(folder: str) -> str:
    if not folder.startswith("/"):
        raise InvalidEvent("logs", "is not an absolute path; begin it with /")
    if len(folder) > _LONGEST_PATH or "\0" in folder:
        raise InvalidEvent("logs", "is no usable path; give up to 1,024 characters, with no NUL")
    return folder


def parse_cordon(event: _AnyCordon) -> CordonState | ItemCordon:
    if event.pool is not None:
        for name in ("id", "resource"):
            if getattr(event, name) is not None:
                raise InvalidEvent(name, "is for a node's item; give only pool and item")
        node, resource = "", check_name(event.pool, "pool")
    elif event.id is None:
        raise InvalidEvent("id", "is required; add it")
    elif event.resource is not None:
        node, resource = check_name(event.id, "id"), check_name(event.resource, "resource")
    elif event.item is not None:
        raise InvalidEvent("resource", "is required with item; name the item's resource")
    else:
        return structs.replace(_parse_cordon(event, check_name(event.id, "id")), user=event.user)
    if event.item is None:
        raise InvalidEvent("item", "is required with resource or pool; name one item")
    item = ItemKey(node, resource, check_name(as_text(event.item), "item"))
    return ItemCordon(item, _parse_cordon(event, node), event.user)


def _parse_cordon(event: _AnyCordon, node: str) -> CordonState:
    if isinstance(event, inbound.Uncordon):
        return CordonState(node, "ready", None)
    start_at = None if event.start_at is None else parse_time(event.start_at, "start_at")
    until = None if event.until is None else parse_time(event.until, "until")
    if start_at is not None and until is not None and until <= start_at:
        raise InvalidEvent("until", "is not after start_at; give a later time")
    reason = check_name(event.reason, "reason") if event.reason else None
    if isinstance(event, inbound.Cordon):
        return CordonState(node, "cordoned", None, start_at, until, reason)
    deadline = None if event.deadline is None else parse_duration(event.deadline, "deadline")
    return CordonState(node, "draining", deadline, start_at, until, reason, event.let_finish)
