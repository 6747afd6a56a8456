"""Bringing a cell of an earlier storage format, or a repaired one, up to the present format."""

from scheduler.store import sizes
from scheduler.store.commits import Commit
from scheduler.store.documents import text
from scheduler.store.snapshot import Snapshot


def migrate(commit: Commit, snapshot: Snapshot) -> None:
    """Adds the migration to a leader's first commit. The snapshot must have the history."""
    # Format 1 kept its one hold here. The request's wait, which is kept, earns it a new one.
    commit.write("HDEL", "meta", ["hold"])
    commit.write("HSET", "meta", [sizes.SIZES, text(sizes.count(snapshot))])
