"""Stopping allocations as Redis has them, for commands that need no copy of the whole cell."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from allot.common.transport import CellStore
from scheduler.store.documents import AllocationDocument

_decode = msgspec.json.Decoder(AllocationDocument).decode


class Stopping(NamedTuple):
    allocation: str
    request: str
    instance: int
    node: str
    holder: str

    def describe(self) -> str:
        """As in "train/0 (3fa9-17, which its node confirms)"."""
        awaited = f"{self.allocation}, which its {self.holder} confirms"
        return f"{self.request}/{self.instance} ({awaited})"


def field_of(allocation: str) -> str:
    """The field that a stopping allocation has in `allocations` and among an item's holders."""
    return f"/{allocation}"


def allocation_of(field: str) -> str | None:
    """The id of the stopping allocation with this field, or None if the instance runs."""
    request, _, rest = field.rpartition("/")
    return None if request else rest


async def read(store: CellStore, allocations: Sequence[str]) -> list[Stopping]:
    """Returns the allocations among these that are stopping."""
    values = await store.fields("allocations", [*map(field_of, allocations)]) if allocations else []
    return [
        Stopping(each.allocation, left.request, left.index, each.node, left.terms.holder)
        for each in map(_decode, filter(None, values))
        if (left := each.stopping)
    ]


async def on_node(store: CellStore, node: str) -> list[str]:
    """Returns the ids of the allocations that are stopping on a node."""
    stored = (await store.snapshot(outbox=False)).hashes["allocations"]
    stopping = [_decode(value) for field, value in stored.items() if allocation_of(field.decode())]
    return [each.allocation for each in stopping if each.node == node]
