"""How `node` events have changed the nodes that a cell had before."""

from collections.abc import Mapping

from allot.views.types.plan import NodeChange
from scheduler.model.cell import Cell
from scheduler.specs.nodes import Fingerprint

_FIELDS = ("labels", "taints", "site", "address", "ttl", "reports", "machine", "commands", "logs")


def node_changes(before: Mapping[str, Fingerprint], cell: Cell) -> list[NodeChange]:
    """An entry for each node that is still there, and has another fingerprint."""
    return [
        _change(before[name], each.fingerprint)
        for name, each in sorted(cell.nodes.items())
        if before.get(name, each.fingerprint) != each.fingerprint
    ]


def _change(old: Fingerprint, new: Fingerprint) -> NodeChange:
    kept = sorted(old.offers.keys() & new.offers.keys())
    resized = [name for name in kept if old.offers[name] != new.offers[name]]
    return NodeChange(
        id=new.id,
        removed=sorted(old.offers.keys() - new.offers.keys()),
        added=sorted(new.offers.keys() - old.offers.keys()),
        changed=resized + [each for each in _FIELDS if getattr(old, each) != getattr(new, each)],
        offers_nothing=not new.offers,
    )
