"""Reading a copy of a cell from Redis."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from allot.common.transport import CellStore
from allot.views.archive import last_close
from scheduler.model.cell import Cell
from scheduler.store.restore import Damage, restore_to_read
from scheduler.store.snapshot import Snapshot


class Copy(NamedTuple):
    """A cell, and what it was restored from."""

    cell: Cell
    stored: Snapshot


async def read_cell(store: CellStore, also: Sequence[str] = ()) -> Copy:
    """The cell as of one commit. A thread restores it, so that the caller's loop goes on."""
    stored = await store.snapshot(outbox=False, also=also)
    cell, _ = await asyncio.to_thread(restore_now, stored)
    return Copy(cell, stored)


async def read_excerpt(store: CellStore, name: str) -> Cell | None:
    """Reads just enough to explain a request. Returns None if that takes the whole cell."""
    if (stored := await store.excerpt(name)) is None:
        return None
    cell, damage = restore_now(stored)
    if (request := cell.requests.get(name)) is None:
        return cell if not damage and await last_close(store, name) else None
    # Whether its work is borrowed would depend on all the other work of its tenant.
    is_guaranteed = request.requirements.tenant in cell.guaranteed_tenants
    # The units of what an alternative asks for may be known only from other nodes.
    needs_more = request.unplaced or request.lists_alternatives or is_guaranteed
    return None if damage or needs_more else cell


def restore_now(stored: Snapshot) -> tuple[Cell, list[Damage]]:
    """Restores a cell with its clock at the present, on which shares and the queue depend."""
    cell, damage = restore_to_read(stored)
    cell.now = time.time()
    return cell, damage
