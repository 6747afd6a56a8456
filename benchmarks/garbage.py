"""Keeping a driver's own garbage collector out of what it measures."""

import gc


def settle_garbage() -> None:
    """A full collection over the workload and the imports would stall the driver for 0.1 s."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
