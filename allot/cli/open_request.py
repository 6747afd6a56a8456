"""Whether a request is open, found without loading the store, the scheduler's model and NumPy."""

import asyncio
from contextlib import suppress

from allot.cli.connections import run
from allot.common.settings import Settings
from scheduler.store.connection import Connection
from scheduler.store.errors import StoreError
from scheduler.store.keys import prefix


def is_open(settings: Settings, id: str, patience: float) -> bool:
    """False also if Redis does not say, or its address is bad."""

    async def look() -> bool:
        key = prefix(settings.cell) + "requests"
        connection = Connection(settings.redis, key)
        try:
            async with asyncio.timeout(patience), connection.use() as redis:
                return await redis.hget(key, id) is not None
        finally:
            await connection.close()

    with suppress(StoreError, OSError, ValueError):
        return run(look())
    return False
