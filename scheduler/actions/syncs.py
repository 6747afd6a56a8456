"""`assigned`: all that a node should run, in pages. A long list is spread over steps."""

from collections.abc import Sequence

from scheduler.actions.context import Context
from scheduler.events import limits, outbound
from scheduler.model import edits
from scheduler.model.announcements import all_as_placed
from scheduler.model.entities import Allocation, Listing

_PAGE_BYTES = limits.EVENT_BYTES // 2
_MOST_STOPPING = 5000  # The next `sync` lists the rest, once these are confirmed.


def begin(ctx: Context, node_id: str) -> None:
    """Answers a node's `sync` at once, unless the node has many allocations."""
    cell, listing = ctx.cell, Listing(node_id)
    running = _unlisted(ctx, listing)
    if len(running) <= ctx.options.instances_per_step and all(
        each.node != node_id for each in cell.listings
    ):
        _publish(ctx, listing, running, is_last=True)
    elif listing not in cell.listings:
        edits.set_listings(ctx.tx, [*cell.listings, listing])


def run(ctx: Context) -> None:
    """Publishes one step's share of the first unfinished list."""
    if ctx.cell.listings:
        _continue_first_list(ctx, ctx.options.instances_per_step)
    ctx.listed = 0


def before_change(ctx: Context, allocation: Allocation) -> None:
    """Finishes a list that has published this allocation, since its pages must be true together."""
    first = ctx.cell.listings[0]
    if first.node == allocation.node.id and allocation.serial <= first.serial:
        _continue_first_list(ctx, len(allocation.node.allocations))


def _continue_first_list(ctx: Context, most: int) -> None:
    first, *others = ctx.cell.listings
    left = _unlisted(ctx, first)
    page = _publish(ctx, first, left[:most], is_last=len(left) <= most)
    rest = [Listing(first.node, page, left[most - 1].serial)] if len(left) > most else []
    edits.set_listings(ctx.tx, rest + others)


def _unlisted(ctx: Context, listing: Listing) -> list[Allocation]:
    node = ctx.cell.nodes.get(listing.node)
    running = [each for each in node.allocations if not each.handover] if node else []
    return [each for each in running if each.serial > listing.serial]


def _publish(
    ctx: Context, listing: Listing, allocations: Sequence[Allocation], *, is_last: bool
) -> int:
    """Publishes these allocations in pages. Returns the number of the next page."""
    cell, node = ctx.cell, listing.node
    pages: list[outbound.Assigned] = []
    running, size = all_as_placed(cell, allocations), _PAGE_BYTES
    uncleaned = cell.items.uncleaned(node) if is_last else []
    uncleaned = [each for each in uncleaned if not cell.is_in_use_by_a_client(each.allocation)]
    for number, placed in enumerate([*running, *uncleaned]):
        if (size := size + (length := len(outbound.encode(placed)))) > _PAGE_BYTES:
            pages.append(_page(ctx, listing, len(pages)))
            size = length
        (pages[-1].allocations if number < len(running) else pages[-1].uncleaned).append(placed)
    pages = pages or [_page(ctx, listing, 0)]
    pages[-1].last = is_last
    if is_last and node in cell.nodes:
        stopping = cell.nodes[node].stopping[:_MOST_STOPPING]
        pages[-1].stopping = [each.id for each in stopping]
    for page in pages:
        ctx.tx.publish(page)
    ctx.listed += len(allocations)
    return listing.page + len(pages)


def _page(ctx: Context, listing: Listing, number: int) -> outbound.Assigned:
    node = ctx.cell.nodes.get(listing.node)
    page = outbound.Assigned(listing.node, node is not None, [], listing.page + number, False)
    page.machine = node.fingerprint.machine if node else None
    return page
