"""Times and units, as every view gives them."""

from math import inf

from scheduler.events.durations import timestamp
from scheduler.events.quantities import BYTE_RESOURCES, Unit
from scheduler.model.cell import Cell
from scheduler.resources.state import ResourceState


def moment(seconds: float | None) -> str | None:
    """RFC 3339, or None for a time that is unknown or never comes."""
    return None if seconds is None or seconds == inf else timestamp(seconds)


def declared_unit(cell: Cell, resource: ResourceState) -> Unit:
    """The kind of unit of a resource's amounts, or if it has items, of their capacities."""
    offer = resource.offer
    return offer.unit if offer.items else offer.unit or cell.unit_of(resource.name)


def shown_unit(name: str, unit: Unit) -> Unit:
    """A view's `unit`. It is empty for plain numbers, and where the name implies it."""
    return "" if name in BYTE_RESOURCES else unit
