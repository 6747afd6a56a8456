"""A quick check that a request is open, which loads neither the model nor NumPy."""

import asyncio
from contextlib import suppress

from allot.cli.connections import run
from allot.common.settings import Settings
from scheduler.store.connection import Connection
from scheduler.store.errors import StoreError
from scheduler.store.keys import prefix


def is_open(settings: Settings, id: str, timeout: float) -> bool:
    """Whether the request is open. It is False too if Redis does not answer in time."""

    async def look() -> bool:
        key = prefix(settings.cell) + "requests"
        connection = Connection(settings.redis, key)
        try:
            async with asyncio.timeout(timeout), connection.use() as redis:
                return await redis.hget(key, id) is not None
        finally:
            await connection.close()

    with suppress(StoreError, OSError, ValueError):
        return run(look())
    return False
