"""Takes a snapshot for the commit log in a separate process, so that the leader is not held up.

The process reads the cell from Redis as any reader does, checks it, and compresses it.
"""

import asyncio
import gc
import sys

import msgspec
from msgspec import Struct

from allot.server.commit_log.image import pack_image
from allot.server.commit_log.records import Entry
from allot.server.commit_log.stored_cell import load
from scheduler.store.errors import StoreAway, StoreError
from scheduler.store.snapshot import Snapshot
from scheduler.store.store import Store


class TakenSnapshot(Struct):
    owner: str
    batch: int
    entry: Entry
    damage: str  # What is wrong with the cell in Redis, if anything. There is then no entry.


def take(snapshot: Snapshot) -> TakenSnapshot:
    damage = load(snapshot).damage
    owner = snapshot.hashes["meta"].get(b"owner", b"").decode(errors="replace")
    entry = Entry(b"", 0) if damage else pack_image(snapshot)
    return TakenSnapshot(owner, snapshot.counter("batch"), entry, damage)


async def take_in_a_process(url: str, cell: str) -> TakenSnapshot:
    """Takes a snapshot in a child process. Raises StoreAway if that process fails."""
    pipe = asyncio.subprocess.PIPE
    try:
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        raise StoreAway(f"a process cannot be started: {error}") from None
    try:
        # The URL may have a password, so it must not be on the command line.
        output, errors = await child.communicate(msgspec.msgpack.encode((url, cell)))
    finally:
        if child.returncode is None:
            child.kill()
    if child.returncode:
        lines = errors.decode(errors="replace").splitlines()
        raise StoreAway(lines[-1] if lines else f"its process ended with code {child.returncode}")
    return msgspec.msgpack.decode(output, type=TakenSnapshot)


async def _read(url: str, cell: str) -> Snapshot:
    store = Store(url, cell)
    try:
        return await store.snapshot(history=True)
    finally:
        await store.close()


def main() -> None:
    gc.disable()
    url, cell = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=tuple[str, str])
    try:
        snapshot = asyncio.run(_read(url, cell))
    except StoreError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(msgspec.msgpack.encode(take(snapshot)))


if __name__ == "__main__":
    main()
