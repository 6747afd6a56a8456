"""Reaching Kafka and Redis from a command, which is not async and loads only what it uses."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from allot.cli.common import note

if TYPE_CHECKING:
    from allot.client.client import Client
    from allot.client.queries import Reader
    from allot.common.settings import Settings
    from scheduler.model.cell import Cell
    from scheduler.store.snapshot import Snapshot
    from scheduler.store.store import Store

T = TypeVar("T")
_LARGE_CELL = 20_000  # Allocations.


def run(main: Coroutine[Any, Any, T]) -> T:
    import uvloop

    from allot.common.quiet import quieten_libraries

    quieten_libraries()
    return uvloop.run(main)


def settings_of(
    kafka: str | None,
    redis: str | None,
    cell: str | None,
    tenant_topic: str | None = None,
    user: str | None = None,
) -> "Settings":
    from allot.common.settings import Settings

    return Settings.of(kafka, redis, cell, tenant_topic, user)


def with_client(settings: "Settings", use: Callable[["Client"], Awaitable[T]]) -> T:
    from allot.client.client import Client

    async def main() -> T:
        where = settings.kafka, settings.redis, settings.cell
        async with Client(*where, tenant_topic=settings.tenant_topic, user=settings.user) as client:
            return await use(client)

    return run(main())


def with_queries(settings: "Settings", use: Callable[["Reader"], Awaitable[T]]) -> T:
    """Reads the cell, and warns if no scheduler keeps it up to date."""
    from allot.client.queries import Reader

    async def main() -> T:
        async with Reader(settings) as reader:
            await _warn_if_stale(settings, reader.store)
            return await use(reader)

    return run(main())


async def _warn_if_stale(settings: "Settings", store: "Store") -> None:
    if await store.has_leader():
        return
    if await store.field("meta", "format"):
        note("no scheduler is running, so this is the state that the last one left")
    else:
        note(f"no scheduler has run the cell {settings.cell}; start one, or check --cell")


def with_store(settings: "Settings", use: Callable[["Store"], Awaitable[T]]) -> T:
    async def main() -> T:
        store = settings.store()
        try:
            return await use(store)
        finally:
            await store.close()

    return run(main())


def is_stored(settings: "Settings", *fields: tuple[str, str]) -> bool:
    """Whether Redis has any of these keys' fields."""

    async def look(store: "Store") -> bool:
        return any([await store.field(key, name) for key, name in fields])

    return with_store(settings, look)


def read_cell(settings: "Settings", also: Sequence[str] = ()) -> "Cell":
    from allot.views.reading import restore_now

    cell, damage = restore_now(read_snapshot(settings, also))
    if damage:
        note(f"{len(damage):,} damaged entries are left out; allot check lists them")
    return cell


def read_cell_of_request(settings: "Settings", name: str) -> "Cell | None":
    """Enough of the cell to explain a request that runs or has closed, or else None."""
    from allot.views.reading import read_excerpt

    async def read(store: "Store") -> "Cell | None":
        if cell := await read_excerpt(store, name):
            await _warn_if_stale(settings, store)
        return cell

    return with_store(settings, read)


def read_snapshot(
    settings: "Settings", also: Sequence[str] = (), history: bool = False
) -> "Snapshot":
    """Reads the cell from Redis, and warns if no scheduler keeps it up to date."""

    async def read(store: "Store") -> "Snapshot":
        snapshot = await store.snapshot(outbox=False, also=also, history=history)
        await _warn_if_stale(settings, store)
        if not snapshot.may_scan and len(snapshot.hashes["allocations"]) > _LARGE_CELL:
            note("reading a cell this large holds up Redis; allow its user +hscan +sscan")
        return snapshot

    return with_store(settings, read)
