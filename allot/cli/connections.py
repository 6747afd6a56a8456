"""Helpers with which a synchronous command calls a cell, importing only what it uses."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from allot.cli.common import note

if TYPE_CHECKING:
    from allot.client.client import Client
    from allot.client.queries import Reader
    from allot.common.gateway.reads import Status
    from allot.common.settings import Settings
    from allot.common.transport import CellStore
    from scheduler.model.cell import Cell
    from scheduler.store.snapshot import Snapshot

T = TypeVar("T")
_LARGE_CELL = 20_000  # Allocations.
# The values of --url, --kafka and --redis that were given before the command's name.
leading_flags: dict[str, str | None] = {}


def run(main: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine to its end, with the libraries' logs turned off."""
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
    url: str | None = None,
) -> "Settings":
    """Returns the settings from a command's flags, the flags before its name, and variables."""
    from allot.common.settings import Settings

    kafka, redis = kafka or leading_flags.get("kafka"), redis or leading_flags.get("redis")
    return Settings.of(kafka, redis, cell, tenant_topic, user, url or leading_flags.get("url"))


def with_client(settings: "Settings", use: Callable[["Client"], Awaitable[T]]) -> T:
    """Calls `use` with a new Client, closes the client, and returns the result."""
    from allot.client.client import Client

    if gateway := settings.gateway:
        client = Client(cell=gateway.cell, user=settings.user, url=gateway.url, token=gateway.token)
    else:
        where = settings.kafka, settings.redis, settings.cell
        client = Client(*where, tenant_topic=settings.tenant_topic, user=settings.user)

    async def main() -> T:
        async with client:
            return await use(client)

    return run(main())


def as_received(
    settings: "Settings", events: Sequence[Mapping[str, Any]]
) -> list[Mapping[str, Any]]:
    """The events as the scheduler would get them, with the user and tenant of their sender."""
    from allot.common.users import sender, with_user

    user = sender(settings.user)
    sent = [with_user(each, user) for each in events]
    token = token_status(settings)
    if token and token.user:
        sent = [{**each, "user": token.user} for each in sent]
    if token and token.tenant:
        sent = [{"tenant": token.tenant, **e} if e["type"] == "allocate" else e for e in sent]
    return sent


def token_status(settings: "Settings") -> "Status | None":
    """Asks the gateway for the token's tenant and user. Returns None if there is no gateway."""
    if not settings.gateway:
        return None
    from allot.common.gateway.store import GatewayStore

    async def ask(store: GatewayStore) -> "Status":
        try:
            return await store.status()
        finally:
            await store.close()

    return run(ask(GatewayStore(settings.gateway)))


def with_queries(settings: "Settings", use: Callable[["Reader"], Awaitable[T]]) -> T:
    """Calls `use` with a Reader, after a warning if no scheduler is running."""
    from allot.client.queries import Reader

    async def main() -> T:
        async with Reader(settings) as reader:
            await _warn_if_stale(settings, reader.store)
            return await use(reader)

    return run(main())


async def _warn_if_stale(settings: "Settings", store: "CellStore") -> None:
    if await store.has_leader():
        return
    if await store.field("meta", "format"):
        note("no scheduler is running, so this is the state that the last one left")
    else:
        note(f"no scheduler has run the cell {settings.cell}; start one, or check --cell")


def with_store(settings: "Settings", use: Callable[["CellStore"], Awaitable[T]]) -> T:
    """Calls `use` with the cell's store, closes the store, and returns the result."""

    async def main() -> T:
        store = settings.cell_store()
        try:
            return await use(store)
        finally:
            await store.close()

    return run(main())


def is_stored(settings: "Settings", *fields: tuple[str, str]) -> bool:
    """Whether the store has any of these fields, each given as (key, field)."""

    async def look(store: "CellStore") -> bool:
        return any([await store.field(key, name) for key, name in fields])

    return with_store(settings, look)


def read_cell(settings: "Settings", also: Sequence[str] = ()) -> "Cell":
    from allot.views.reading import restore_now

    cell, damage = restore_now(read_snapshot(settings, also))
    if damage:
        note(f"{len(damage):,} damaged entries are left out; allot check lists them")
    return cell


def read_cell_of_request(settings: "Settings", name: str) -> "Cell | None":
    """Reads only the keys that explain one request. Returns None if the whole cell is needed."""
    from allot.views.reading import read_excerpt

    async def read(store: "CellStore") -> "Cell | None":
        if cell := await read_excerpt(store, name):
            await _warn_if_stale(settings, store)
        return cell

    return with_store(settings, read)


def read_snapshot(settings: "Settings", also: Sequence[str] = ()) -> "Snapshot":
    """Reads the cell, and warns if no scheduler keeps it up to date."""

    async def read(store: "CellStore") -> "Snapshot":
        snapshot = await store.snapshot(outbox=False, also=also)
        await warn_about_snapshot(settings, store, snapshot)
        return snapshot

    return with_store(settings, read)


async def warn_about_snapshot(
    settings: "Settings", store: "CellStore", snapshot: "Snapshot"
) -> None:
    """Warns if a snapshot may be out of date, or if reading it has held up Redis."""
    await _warn_if_stale(settings, store)
    if not snapshot.may_scan and len(snapshot.hashes["allocations"]) > _LARGE_CELL:
        note("reading a cell this large holds up Redis; allow its user +hscan +sscan")
