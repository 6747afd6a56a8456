"""`with reachable():` raises Unavailable if the cell's store is away."""

from functools import partial

from allot.common.errors import as_unavailable
from scheduler.store.errors import StoreAway

reachable = partial(as_unavailable, StoreAway)
