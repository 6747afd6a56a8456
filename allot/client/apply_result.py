"""Finding out what the scheduler made of events that get no answer of their own."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from allot.common.errors import NoAnswer
from allot.common.transport import CellStore, Receipt, Subscription
from scheduler.events.outbound import Rejected
from scheduler.events.topics import tenant_of

_POLL_EVERY = 0.01


class Applied(NamedTuple):
    is_served: bool  # False when no scheduler is running, and the events wait in Kafka.
    rejected: list[Rejected]  # Mistakes that only the scheduler can see, such as a changed tenant.


async def await_read(store: CellStore, receipts: Sequence[Receipt], timeout: float) -> bool:
    """Waits until the scheduler has read these events. Returns False if it goes away.

    `timeout` is the longest wait without progress.
    """
    from consumers.inbox import topic_of  # It loads the scheduler's model, and NumPy.

    loop = asyncio.get_running_loop()
    seen, deadline = None, 0.0
    # A scheduler that reads its other topics may still leave out a tenant's.
    watched = sorted({each.key for each in receipts if tenant_of(topic_of(each.key))})
    while True:
        offsets = await store.offsets()
        if all(offsets.get(each.key, 0) >= each.offsets.stop for each in receipts):
            return True
        if (progress := [offsets.get(key) for key in watched] or offsets) != seen:
            seen, deadline = progress, loop.time() + timeout
        elif not await store.has_leader():
            return False
        elif loop.time() > deadline:
            what = f"nothing of {watched[0]}" if watched else "nothing"
            raise NoAnswer(
                f"the scheduler has read {what} for {timeout:g} s, so not all events may have "
                "been sent; see its log, and check that it uses the same Kafka"
            )
        await asyncio.sleep(_POLL_EVERY)


async def last_committed(store: CellStore) -> tuple[int, int]:
    """Returns the epoch and seq of the last event committed to Redis."""
    epoch, seq = [int(await store.field("meta", name) or 0) for name in ("epoch", "seq")]
    return epoch, seq


async def rejections(
    store: CellStore,
    published: Subscription,
    before: tuple[int, int],
    receipts: Sequence[Receipt],
    timeout: float,
) -> list[Rejected]:
    """Returns the rejections of these events, which the scheduler must already have read.

    It follows the placements topic up to the `seq` that Redis has.
    """
    latest = await last_committed(store)
    found: list[Rejected] = []
    while latest[1] and max(published.last, before) < latest:
        reached = published.last
        events = await published.poll(timeout)
        if published.last == reached:
            break
        found += [event for event in events if isinstance(event, Rejected)]
    return [each for each in found if any(covers(receipt, each) for receipt in receipts)]


def covers(receipt: Receipt, rejected: Rejected) -> bool:
    """Whether the rejected record is one of those that the receipt is for."""
    return (
        receipt.key == f"{rejected.topic}:{rejected.partition}"
        and rejected.offset in receipt.offsets
    )
