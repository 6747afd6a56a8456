"""Keeping a driver's own garbage collector out of what it measures."""

import gc


def settle_garbage() -> None:
    """Collects garbage now, and freezes the surviving objects so that later collections skip them.

    A full collection over the workload and the imports would stall the driver for 0.1 s.
    """
    gc.unfreeze()
    gc.collect()
    gc.freeze()
