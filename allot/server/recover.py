"""`allot recover`, which rebuilds a cell in Redis from its commit log."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import NoReturn

from allot.common.settings import Settings
from allot.common.tasks import race
from allot.server.commit_log.kafka import KafkaTopic
from allot.server.commit_log.reader import BrokenLog, Contents, LogEnd, read_contents, read_end
from allot.server.commit_log.restore import rebuild
from allot.server.commit_log.stored_cell import load
from allot.server.commit_log.watch import LeaderWatch
from consumers.broker import DataLoss
from consumers.subscriber import Number, read_tail
from consumers.topics import partition_count
from scheduler.store.audit import mend
from scheduler.store.errors import Fenced, StoreAway, StoreError
from scheduler.store.store import LEASE_SECONDS, Store
from scheduler.store.version import Version, version_of

_POLL = 0.1
_START_A_SCHEDULER = "Redis is whole, so start a scheduler, which writes the log again"
_BRING_BACK_A_COPY = (
    "Bring back another replica of it or a backup of Redis, or see docs/deployment.md"
)
_IN_USE = "a scheduler is running on this cell; stop all of them, and run allot recover again"


async def recover(settings: Settings, say: Callable[[str], None], *, is_dry: bool) -> None:
    """Raises DataLoss, having changed nothing, if a leader is alive or the log is not whole."""
    name = f"recover-{secrets.token_hex(4)}"
    async with AsyncExitStack() as stack:
        store, topic = settings.store(), KafkaTopic(settings.broker, settings.topics.commits)
        stack.push_async_callback(store.close)
        stack.push_async_callback(topic.close)
        if not await partition_count(settings.broker, settings.topics.commits):
            raise DataLoss(
                f"Kafka shows no topic {settings.topics.commits}; check --cell and --kafka, and "
                "that this user has the scheduler's rights"
            )
        end = await LeaderWatch(topic, name).until_free(_refuse)
        await _await_free_lease(store)
        published = (await read_tail(settings.broker, settings.topics)).last
        is_whole = end.head is not None and await _is_whole(store, end.head.version, published)
        try:
            contents = await read_contents(topic, end)
        except BrokenLog as error:
            raise DataLoss(
                f"{error}. {_START_A_SCHEDULER if is_whole else _BRING_BACK_A_COPY}"
            ) from None
        if is_whole:
            say("Redis has all that the commit log has, so there is nothing to recover")
            return
        if (await read_end(topic)).last != end.last:
            _refuse(end)
        epoch, seq = contents.head.version.last_event
        if (epoch, seq) < published:
            raise DataLoss(
                f"the commit log ends at epoch {epoch} seq {seq:,}, but the placements topic has "
                f"epoch {published[0]} seq {published[1]:,}. Restore a newer backup, or start a "
                "scheduler with --accept-data-loss to go on from the log"
            )
        say(f"The commit log reaches seq {seq:,}. Kafka has all that Redis lacks.")
        if not is_dry:
            await _restore(store, name, contents)
            counts = await store.sizes()
            found = (f"{counts.get(key, 0):,} {key}" for key in ("allocations", "requests"))
            say(f"Recovered {' of '.join(found)}, still in epoch {epoch}. Start the schedulers.")


def _refuse(_: LogEnd) -> NoReturn:
    raise DataLoss(_IN_USE)


async def _await_free_lease(store: Store) -> None:
    """A backup, or a process that was killed, may have left a lease that has yet to lapse."""
    try:
        async with asyncio.timeout(LEASE_SECONDS + 1):
            while await store.has_leader():
                await asyncio.sleep(_POLL)
    except TimeoutError:
        raise DataLoss(_IN_USE) from None


async def _is_whole(store: Store, logged: Version, published: Number) -> bool:
    if await store.field("meta", "restoring"):
        return False
    snapshot = await store.snapshot(history=True)
    version = version_of(snapshot)
    is_current = version.includes(logged) and version.last_event >= published
    return is_current and not load(snapshot).damage


async def _restore(store: Store, name: str, contents: Contents) -> None:
    token = f"{name}/1"
    await store.check_settings()
    if not await store.acquire(token, f"{name}/", secrets.token_hex(4)):
        raise DataLoss(_IN_USE)
    has_right_totals = True

    async def keep_lease() -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            await store.renew(token)

    async def write() -> None:
        nonlocal has_right_totals
        has_right_totals = await rebuild(store, token, contents)

    try:
        await race(write(), keep_lease())
    except Fenced:
        raise DataLoss(_IN_USE) from None
    except StoreAway as error:
        raise StoreAway(f"{error}. Then run allot recover again") from None
    finally:
        with suppress(StoreError):
            await store.resign(token)
    if not has_right_totals:
        await mend(store)
