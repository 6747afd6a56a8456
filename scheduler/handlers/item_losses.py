"""Items that leave a fingerprint or a pool while they are held."""

from collections.abc import Iterable, Mapping

from scheduler.actions import lifecycle
from scheduler.actions.context import Context
from scheduler.events.outbound import ItemLost
from scheduler.model.entities import Allocation
from scheduler.resources.state import ResourceState
from scheduler.specs.nodes import ItemKey
from scheduler.specs.offers import Offer

Losses = dict[ItemKey, float | None]  # Each lost item, with its resource's cleanup timeout.


def losses(node: str, resources: Iterable[ResourceState], offers: Mapping[str, Offer]) -> Losses:
    """The held items that were offered so far, and that the new `offers` do not have."""
    found: Losses = {}
    for each in resources:
        before, after = each.offer.items, offers[each.name].items if each.name in offers else None
        for item in each.held if before and before is not after else ():
            if before and before.set_of([item]) and not (after and after.set_of([item])):
                found[ItemKey(node, each.name, item)] = each.offer.cleanup_timeout
    return found


def tell(ctx: Context, holders: Iterable[Allocation], lost: Losses) -> None:
    """Publishes `item_lost`, and requeues the holders whose requests ask for a replacement."""
    replaced: dict[Allocation, None] = {}
    for each in [a for a in holders if not a.handover] if lost else ():
        for key in filter(lost.__contains__, each.items):
            about = each.request.id, each.index, each.id, each.node.id, key.resource, key.item
            ctx.tx.publish(ItemLost(*about, None if key.node else key.resource))
            if timeout := lost[key]:
                ctx.tx.set_lost(each, key.resource, timeout)
            if each.request.requirements.replace_on_item_loss and not each.is_pinned:
                replaced[each] = None
    lifecycle.requeue(ctx, replaced, "item_lost")
