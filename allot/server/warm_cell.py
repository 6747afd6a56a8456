"""Takes a cell over from a standby's copy, so that it need not be loaded from Redis."""

from allot.server.commit_log.stored_cell import StoredCell, with_cell
from allot.server.ports import Store
from scheduler.store import sizes
from scheduler.store.keys import HASHES, LEDGER_INDEXES
from scheduler.store.mirror import Mirror
from scheduler.store.snapshot import Snapshot
from scheduler.store.version import version_of


async def warm_cell(store: Store, mirror: Mirror) -> StoredCell | None:
    """Brings the mirror up to date with Redis. Returns None unless the two surely agree.

    The caller must hold the lease, so that Redis does not change meanwhile.
    """
    meta, outbox = await store.hashes(["meta", "outbox"])
    in_redis = Snapshot({"meta": meta}, {})
    stored, copied = version_of(in_redis), version_of(Snapshot(mirror.keys, {}))
    is_same_term = (stored.incarnation, stored.term) == (copied.incarnation, copied.term)
    if not (is_same_term and sizes.is_counted(in_redis)) or stored.batch < copied.batch:
        return None
    if batches := range(copied.batch + 1, stored.batch + 1):
        if (records := await store.records(batches[0], batches[-1])) is None:
            return None
        for batch, record in zip(batches, records, strict=True):
            mirror.add_commit(batch, record)
    names = sorted({*mirror.keys, *HASHES, *LEDGER_INDEXES.values()} - {"meta", "outbox"})
    if await store.lengths(names) != [len(mirror.keys.get(name, ())) for name in names]:
        return None
    cell, snapshot = mirror.cell_to_lead(), mirror.snapshot()
    snapshot.hashes |= {"meta": meta, "outbox": outbox}
    found = with_cell(snapshot, cell, mirror.damage)
    return None if found.damage else found
