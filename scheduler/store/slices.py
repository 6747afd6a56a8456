"""Taking a snapshot of a cell from Redis, in slices."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from redis.asyncio import Redis

from scheduler.store.errors import StoreAway
from scheduler.store.journal import Follower, Head, LostTrack
from scheduler.store.keys import FORMAT, HASHES, HISTORY, LEDGER_INDEXES, ledger_key
from scheduler.store.line import open_line
from scheduler.store.scan import Scanner
from scheduler.store.snapshot import Hash, Snapshot, newer_format, of_keys
from scheduler.store.usage import day_keys

_ATTEMPTS = 20
_STATE = tuple(key for key in HASHES if key not in ("outbox", "outcomes"))
# How many fields to ask for at first. A document can be as large as an event, and most of a
# ledger's fields are numbers.
_DOCUMENTS, _LEDGER_FIELDS = 8, 100


async def take(
    redis: Redis, prefix: str, outbox: bool, also: Sequence[str] = (), history: bool = False
) -> Snapshot:
    """Reads the cell as of one commit. The outcomes come with the outbox, or if `also` has them.

    The outbox is exact only for the cell's owner, since the journal leaves it out.
    """
    async with open_line(redis) as line:
        for _ in range(_ATTEMPTS):
            head = Head(*(await line.ask([Head.command(prefix)]))[0])
            stored_format = (head.format or b"0").decode()
            if not stored_format.isdigit() or int(stored_format) > FORMAT:
                raise newer_format(stored_format)
            if head.restoring:
                raise StoreAway(
                    "the cell is being restored from its commit log; try again, and run "
                    "allot recover if that was interrupted"
                )
            with suppress(LostTrack):
                follower = Follower(line, prefix, head)
                return await _take_in_slices(follower, prefix, outbox, also, history)
    raise StoreAway("the cell changes faster than it can be read from here; try again")


async def _take_in_slices(
    follower: Follower, prefix: str, outbox: bool, also: Sequence[str], history: bool
) -> Snapshot:
    scanner = Scanner(follower.ask)
    keys: dict[str, Hash] = {}

    async def scan(names: Iterable[str], fields: int, together: bool = False) -> None:
        wanted = [prefix + name for name in names]
        keys.update(zip(wanted, await scanner.hashes(wanted, fields, together), strict=True))

    def history_keys() -> list[str]:
        return [*HISTORY, *day_keys(keys[prefix + "meta"].get(b"history"))] if history else []

    await scan(_STATE, _DOCUMENTS)
    for kind, index in LEDGER_INDEXES.items():
        members = await scanner.members(prefix + index)
        keys[prefix + index] = dict.fromkeys(members, b"")
        await scan((ledger_key((kind, m.decode())) for m in members), _LEDGER_FIELDS, together=True)
    if outbox:
        also = [*also, "outcomes"]
    await scan([*also, *history_keys()], _LEDGER_FIELDS, together=True)
    await scan(["outbox"] if outbox else [], 1)
    follower.replay(keys)
    if "outcomes" not in also:
        keys.pop(prefix + "outcomes", None)  # The replay may have added a few of its fields.
    # The commits that were replayed may have begun another day.
    found = of_keys(keys, [*also, *history_keys()], prefix)
    found.may_scan = not scanner.refused
    return found
