"""Finds the committed events that the placements topic lacks when a term begins."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import structlog

from allot.server.commit_log.reader import BrokenLog, LogEnd, read_contents
from allot.server.commit_log.records import Topic
from allot.server.commit_log.stored_cell import StoredCell
from consumers.subscriber import Tail, read_event
from producers.relay import OutboxBatch

log = structlog.get_logger()

Retry = Callable[[str, Callable[[], Awaitable[Any]]], Awaitable[Any]]


def describe_loss(stored: StoredCell, tail: Tail) -> str:
    """Describes the events that Redis has lost from its outbox, if there are any."""
    gap = _gap(stored, tail)
    if gap and not _is_cut_short(stored, tail):
        return f"the outbox lacks events {gap[0]:,} to {gap[-1]:,}, which were never published"
    return ""


async def batches(
    topic: Topic, retry: Retry, end: LogEnd, stored: StoredCell, tail: Tail
) -> list[OutboxBatch]:
    """The outbox, after any events that the placements topic has lost and the log still has."""
    gap, again = _gap(stored, tail), list[OutboxBatch]()
    if gap:
        again = await retry("read the commit log", partial(_logged, topic, end, tail.last[0], gap))
    if again:
        log.warning("the placements topic has lost events; publishing them again", count=len(gap))
    elif gap or (_is_cut_short(stored, tail) and tail.first == tail.end):
        log.error(
            "the placements topic was recreated or cut short; Redis is whole and publishing goes "
            "on, but consumers that were behind must sync"
        )
    return [*again, *stored.unsent]


def _is_cut_short(stored: StoredCell, tail: Tail) -> bool:
    return tail.end < stored.snapshot.counter("published_offset")


def _gap(stored: StoredCell, tail: Tail) -> range:
    """The values of `seq` that come after the topic's last, and before the outbox's first."""
    epoch, seq = tail.last
    if epoch != stored.cell.epoch:
        return range(0)
    return range(seq + 1, stored.cell.seq - sum(len(each.records) for each in stored.unsent) + 1)


async def _logged(topic: Topic, end: LogEnd, epoch: int, seqs: range) -> list[OutboxBatch]:
    """Returns nothing unless the log has all of these events."""
    try:
        contents = await read_contents(topic, end)
    except BrokenLog:
        return []
    found = []
    for commit in contents.commits_after(-1):
        lines = [
            line
            for line in commit.events.split(b"\n")
            if (epoch, seqs.start) <= read_event(line)[1] < (epoch, seqs.stop)
        ]
        if lines:
            found.append(OutboxBatch.of_lines(commit.batch, b"\n".join(lines)))
    return found if sum(len(each.records) for each in found) == len(seqs) else []
