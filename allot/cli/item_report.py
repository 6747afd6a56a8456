"""The items of a node or of pools, as a table."""

from collections.abc import Mapping, Sequence

from allot.cli import formatting
from allot.cli.output import amount, and_more, table
from allot.views.types.nodes import NodeView
from allot.views.types.resources import PoolView, ResourceDetail, ResourceItem
from scheduler.events.errors import clip

_ROWS_EACH = 32  # The most rows for one resource, not counting items that are out of use.
_COLUMNS = ("ITEM", "CAPACITY", "LABELS", "STATUS")


def items(
    first: str, resources: Mapping[str, ResourceDetail], owners: Sequence[NodeView | PoolView]
) -> list[str]:
    """Formats a table of the items of each resource whose items have labels, sizes or a status.

    `first` is the first column's heading, and `owners` are the node or the pools with the items.
    """
    statuses = {
        (each.pool or each.resource or "", each.item or ""): formatting.item_status(each)
        for owner in owners
        for each in owner.item_statuses
    }
    more = sum(owner.item_statuses_total for owner in owners) - len(statuses)
    troubled, rows = {name for name, _ in statuses}, []
    for name, resource in resources.items():
        listed = resource.items
        if name in troubled or any(each.labels or each.capacity is not None for each in listed):
            for number, each in enumerate(listed):
                if (status := statuses.pop((name, each.id), "")) or number < _ROWS_EACH:
                    rows.append(_row(name, each, status))
                elif each.status is None:
                    more += 1
    rows += [(name, item, "", "", status) for (name, item), status in statuses.items()]
    if not rows:
        return []
    filled = [column for column in zip((first, *_COLUMNS), *rows, strict=True) if any(column[1:])]
    header, *body = zip(*filled, strict=True)
    return ["", *table(header, body), *and_more(more)]


def _row(name: str, item: ResourceItem, status: str) -> tuple[str, ...]:
    capacity = "" if item.capacity is None else amount(name, item.capacity, item.unit)
    labels = " ".join(f"{label}={value}" for label, value in (item.labels or {}).items())
    if not status:
        status = "not offered" if item.vanished else item.status or ""
    return name, item.id, capacity, clip(labels, 120), _with_use(item, status)


def _with_use(item: ResourceItem, status: str) -> str:
    held = round(sum(each.share for each in item.holders), 3)
    if held >= 1:
        use = "held"
    elif held:
        use = f"{held:g} held"
    else:
        use = "" if status else "free"
    is_stopping = any(each.handover for each in item.holders)
    return ", ".join(filter(None, (use, "stopping" if is_stopping else "", status)))
