"""Measured paths, the bounds within sites, and the bandwidth that is reserved on them."""

from collections.abc import Iterable

from allot.views.types.links import LinkView, PathEnd, PathReservation
from allot.views.values import moment
from scheduler.events.quantities import ONE, to_number
from scheduler.model.cell import Cell
from scheduler.model.links import LinkKey
from scheduler.specs.network import BANDWIDTH, Endpoint, PathGrant


class LinkList:
    """The links, and the reserved paths that have no link, by names that sort by their ends.

    `node` keeps the links that could serve that node. `site` keeps those with an end in that site.
    """

    def __init__(
        self,
        cell: Cell,
        now: float,
        node: str | None = None,
        site: str | None = None,
        *,
        only_reserved: bool = False,
    ) -> None:
        self._cell, self._now, links = cell, now, cell.links
        self._unmeasured = {
            (BANDWIDTH, *path): n for path, n in cell.bandwidth.unmeasured().items()
        }
        keys = [*(cell.bandwidth.resources if only_reserved else links.slots), *self._unmeasured]
        if node is not None:
            ends = links.location(Endpoint("node", node))
            keys = [key for key in keys if key[1] in ends or key[2] in ends]
        if site is not None:
            at = Endpoint("site", site)
            keys = [key for key in keys if at in (links.location(end).site for end in key[1:])]
        self.names = {_name(key): key for key in keys}

    def view(self, name: str) -> LinkView:
        key, links = self.names[name], self._cell.links
        metric, source, target = key
        measured, slot = links.measurements.get(key), links.slots.get(key)
        at = links.measured_at.get(key)
        value = links.values.item(slot) if slot else None
        reserved = self._reserved(key) if metric == BANDWIDTH else None
        left = None if value is None or reserved is None else round(value - reserved / ONE, 3)
        return LinkView(
            from_=place(source),
            to=place(target),
            metric=metric,
            basis="measured" if measured else "derived" if slot else "unmeasured",
            value=value,
            measured_at=moment(at),
            age=None if at is None else round(max(self._now - at, 0), 1),
            ttl=measured.ttl if measured else None,
            reserved_mbps=None if reserved is None else to_number(reserved),
            left_mbps=left,
        )

    def _reserved(self, key: LinkKey) -> int:
        held = self._cell.bandwidth.resources.get(key)
        return held.offer.capacity - held.free if held else self._unmeasured.get(key, 0)


def place(end: Endpoint) -> PathEnd:
    return PathEnd(node=end.name) if end.kind == "node" else PathEnd(site=end.name)


def reserved(grants: Iterable[PathGrant]) -> list[PathReservation]:
    """What an allocation or a resolve has reserved."""
    return [
        PathReservation(from_=place(source), to=place(target), mbps=to_number(amount))
        for (source, target), amount in grants
    ]


def _name(key: LinkKey) -> str:
    metric, source, target = key
    return "\t".join((*source, *target, metric))  # No name has a tab.
