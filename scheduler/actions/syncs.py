"""`assigned`: all that a node should run, in pages. A long list is spread over steps."""

from collections.abc import Sequence
from dataclasses import dataclass

from scheduler.events import limits, outbound
from scheduler.model import edits
from scheduler.model.announcements import as_placed
from scheduler.model.entities import Allocation, Listing
from scheduler.model.transaction import Transaction

_PAGE_BYTES = limits.EVENT_BYTES // 2


@dataclass
class Syncs:
    tx: Transaction
    at_once: int  # Allocations, in one step.
    listed: int = 0  # In this step.

    def begin(self, node_id: str) -> None:
        """Answers at once, unless the node has many allocations."""
        cell, listing = self.tx.cell, Listing(node_id)
        running = self._left(listing)
        if len(running) <= self.at_once and all(each.node != node_id for each in cell.listings):
            self._publish(listing, running, is_last=True)
        elif listing not in cell.listings:
            edits.set_listings(self.tx, [*cell.listings, listing])

    def run(self) -> None:
        """Publishes one step's share."""
        if self.tx.cell.listings:
            self._go_on(self.at_once)
        self.listed = 0

    def before_change(self, allocation: Allocation) -> None:
        """Finishes a list that has this allocation, since its pages must be true together."""
        first = self.tx.cell.listings[0]
        if first.node == allocation.node.id and allocation.serial <= first.serial:
            self._go_on(len(allocation.node.allocations))

    def _go_on(self, most: int) -> None:
        first, *others = self.tx.cell.listings
        left = self._left(first)
        page = self._publish(first, left[:most], is_last=len(left) <= most)
        rest = [Listing(first.node, page, left[most - 1].serial)] if len(left) > most else []
        edits.set_listings(self.tx, rest + others)

    def _left(self, listing: Listing) -> list[Allocation]:
        node = self.tx.cell.nodes.get(listing.node)
        return [each for each in node.allocations if each.serial > listing.serial] if node else []

    def _publish(
        self, listing: Listing, allocations: Sequence[Allocation], *, is_last: bool
    ) -> int:
        """Returns the number of the next page."""
        cell, node = self.tx.cell, listing.node
        pages: list[outbound.Assigned] = []
        running, size = [as_placed(cell, each) for each in allocations], _PAGE_BYTES
        uncleaned = cell.items.uncleaned(node) if is_last else []
        for number, placed in enumerate([*running, *uncleaned]):
            if (size := size + (length := len(outbound.encode(placed)))) > _PAGE_BYTES:
                pages.append(self._page(listing, len(pages)))
                size = length
            (pages[-1].allocations if number < len(running) else pages[-1].uncleaned).append(placed)
        pages = pages or [self._page(listing, 0)]
        pages[-1].last = is_last
        for page in pages:
            self.tx.publish(page)
        self.listed += len(allocations)
        return listing.page + len(pages)

    def _page(self, listing: Listing, number: int) -> outbound.Assigned:
        is_known = listing.node in self.tx.cell.nodes
        return outbound.Assigned(listing.node, is_known, [], listing.page + number, False)
