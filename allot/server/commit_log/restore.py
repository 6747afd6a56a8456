"""Applies the commit log to Redis. It decides nothing, so the result equals what was lost."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Protocol

import msgspec

from allot.server.commit_log.image import Image, meta_and_outbox, unpack_image
from allot.server.commit_log.reader import Contents
from allot.server.commit_log.records import decompress
from scheduler.store.commits import Write
from scheduler.store.journal import writes_of
from scheduler.store.sizes import is_counted, wrong_sizes
from scheduler.store.snapshot import Snapshot
from scheduler.store.version import version_of

_STEP_BYTES = 2**20
_ARGUMENT_BYTES = 32  # What an argument costs Redis, besides its length.


class RestoreTarget(Protocol):
    """The calls to Redis that a restore needs."""

    async def key_names(self) -> list[str]: ...
    async def restore(
        self, token: str, step: int, writes: Sequence[Write], is_last: bool
    ) -> None: ...
    async def snapshot(self, *, history: bool = False) -> Snapshot: ...


def can_catch_up(stored: Snapshot, contents: Contents) -> bool:
    """Whether Redis lacks only the last commits of the last term, and the log has those."""
    version, logged = version_of(stored), contents.head.version
    if not is_counted(stored) or version.term != logged.term:
        return False
    following = next(contents.commits_after(version.batch), None)
    return following is not None and following.batch == version.batch + 1


async def catch_up(store: RestoreTarget, token: str, stored: Snapshot, contents: Contents) -> None:
    """Applies the commits that came after what Redis has."""
    image = meta_and_outbox(stored)
    await _write(store, token, _commits_onto(image, contents), image)


async def rebuild(store: RestoreTarget, token: str, contents: Contents) -> bool:
    """Replaces all of the cell's keys, and returns whether its totals can be trusted.

    The totals are wrong if Redis had already lost an entry when it computed them for a commit.
    """
    image = unpack_image(contents.snapshot)
    writes = chain(image.writes, _commits_onto(image, contents))
    await _write(store, token, _onto_empty_keys(await store.key_names(), writes), image)
    return not wrong_sizes(await store.snapshot(history=True))


def all_writes(contents: Contents) -> Iterator[Write]:
    """The writes that create all of the cell's keys, except the outbox."""
    image = unpack_image(contents.snapshot)
    yield from chain(image.writes, _commits_onto(image, contents))
    yield "HSET", "meta", [*chain.from_iterable(image.meta.items())]


def _commits_onto(image: Image, contents: Contents) -> Iterator[Write]:
    """Yields the writes of the commits after the image.

    Changes to `meta` and the outbox are not yielded. They are applied to the image instead.
    """
    published = contents.head.published
    last_published = published.batch if published else -1
    image.outbox = {n: events for n, events in image.outbox.items() if int(n) > last_published}
    for commit in contents.commits_after(int(image.meta["batch"])):
        for command, key, arguments in writes_of(commit.record):
            if key not in ("meta", "outbox"):
                if arguments or command == "DEL":
                    yield command, key, arguments
                continue
            fields = image.meta if key == "meta" else image.outbox
            if command == "HSET":
                fields.update(zip(arguments[::2], arguments[1::2], strict=True))
            else:
                for name in arguments:
                    fields.pop(name, None)
        image.meta["batch"] = str(commit.batch)
        if commit.events and commit.batch > last_published:
            image.outbox[str(commit.batch)] = commit.events.decode()
    if contents.note:
        image.meta |= msgspec.msgpack.decode(decompress(contents.note), type=dict[str, str])
    if published:
        image.meta["published_offset"] = str(published.offset)


def _onto_empty_keys(known: list[str], writes: Iterable[Write]) -> Iterator[Write]:
    """Deletes the known keys first, and any other before its first write.

    `meta` stays until the end, so that an interrupted restore still shows whose Redis it is.
    """
    deleted = {"meta", *known}
    yield from (("DEL", key, []) for key in known if key != "meta")
    for write in writes:
        if write[1] not in deleted:
            deleted.add(write[1])
            yield "DEL", write[1], []
        yield write


async def _write(store: RestoreTarget, token: str, writes: Iterable[Write], image: Image) -> None:
    step, size = 1, 0
    waiting: list[Write] = []
    for write in writes:
        waiting.append(write)
        size += sum(map(len, write[2])) + _ARGUMENT_BYTES * (len(write[2]) + 2)
        if size >= _STEP_BYTES:
            await store.restore(token, step, waiting, False)
            step, size, waiting = step + 1, 0, []
    for key, fields in (("outbox", image.outbox), ("meta", image.meta)):
        waiting += [("DEL", key, []), ("HSET", key, [*chain.from_iterable(fields.items())])]
    await store.restore(token, step, waiting, True)
