"""Bounding the disk space of a log while work appends to it.

The middle of the file becomes a hole. Unlike truncating or renaming, that needs nothing of the
writers, cannot lose a line that is being written, and leaves each reader at its position.

This module uses the standard library only, so that a shim can import it.
"""

import ctypes
import os

_STEP = 2**20  # The hole is made of whole blocks, since a part of a block is only set to zeros.
SMALLEST = 2 * _STEP
_PUNCH_HOLE_AND_KEEP_SIZE = 3
_fallocate = getattr(ctypes.CDLL(None), "fallocate64", None)  # Only Linux has it.


def drop_middle(file: int, most: int) -> None:
    """Frees all but the first and the last half of `most` bytes, if the file system can."""
    start = most // 2 // _STEP * _STEP
    end = (os.fstat(file).st_size - (most - start)) // _STEP * _STEP
    if end > start and _fallocate:
        _fallocate(file, _PUNCH_HOLE_AND_KEEP_SIZE, *map(ctypes.c_int64, (start, end - start)))
