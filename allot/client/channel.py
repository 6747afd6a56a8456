"""A client's traffic: sending events, and awaiting their answers."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import asdict

from allot.client.answers import Answer, AnswerCollector
from allot.client.apply_result import covers
from allot.client.event_router import EventQueue, EventRouter, Subject, receive
from allot.client.fields import in_seconds
from allot.client.tokens import new_token
from allot.common.errors import NoAnswer
from allot.common.settings import Settings
from allot.common.users import sender, with_user
from producers.encoding import EncodedEvent, encode
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.outbound import Assigned, Closed, Pending, Rejected
from scheduler.events.reading import read_event


class Channel:
    """Sends a client's events, and matches the scheduler's answers to them.

    Its calls raise Unavailable for an outage, and NoAnswer after a `timeout` in seconds.
    """

    def __init__(self, settings: Settings) -> None:
        self.sender = settings.sender()
        self.router = EventRouter(settings)
        self._settings, self._tenant = settings, settings.tenant_topic
        self._user = sender(settings.user)

    async def close(self) -> None:
        await asyncio.gather(self.router.close(), self.sender.close())

    def encode(self, event: Mapping[str, Any]) -> EncodedEvent:
        """Checks and encodes an event, which may have a `timedelta` for any duration.

        An event that names no user gets the client's.
        """
        event = with_user(event, self._user)
        try:
            return encode(event, self._tenant)
        except InvalidEvent:  # Most events have no timedelta, so look only after a failure.
            return encode(in_seconds(event), self._tenant)

    async def send(self, *events: Mapping[str, Any]) -> None:
        await self.publish(*map(self.encode, events))

    async def publish(self, *events: EncodedEvent) -> None:
        await self.sender.send(events)

    async def ask(
        self,
        event: dict[str, Any],
        through_pending: bool,
        timeout: float | None,
        on_accepted: Callable[[], None] | None = None,
    ) -> Answer:
        """Sends an `allocate` or a `resolve`, and returns its answer.

        `on_accepted` is called if the scheduler took it, even if the answer is not complete.
        """
        encoded = self.encode({"token": new_token()} | event)
        # Answers carry text and whole numbers, though the caller may have given 7 or "2".
        sent = asdict(read_event(encoded.value, encoded.stream))
        collector = AnswerCollector(sent["token"], sent.get("count", 1), through_pending)
        async with self._sent([encoded], ("request", sent["id"]), timeout, collector) as queue:
            while True:
                answer = collector.add(await receive(queue))
                if on_accepted and collector.is_acknowledged:
                    on_accepted()
                    on_accepted = None
                if answer:
                    return answer

    async def sync(self, node: str, timeout: float | None) -> list[Assigned]:
        """Sends a `sync`, and returns all pages of its answer."""
        pages: list[Assigned] = []
        encoded = self.encode({"type": "sync", "id": node})
        async with self._sent([encoded], ("node", str(node)), timeout) as queue:
            while not (pages and pages[-1].last):
                page = await receive(queue)
                if isinstance(page, Assigned) and page.page == len(pages):
                    pages.append(page)
        return pages

    async def release(
        self, event: dict[str, Any], timeout: float | None, *, checks: bool
    ) -> tuple[Answer, bool]:
        """Sends a `release`, and returns its answer and whether the id was open.

        The second result is always True unless `checks` is set. To check, a `renew` goes first,
        since the scheduler answers a `renew` only if its id is not open.
        """
        # An operator's release gets a new token, so that its answer can be recognised. With
        # `force` it still ends a lock, and since no holder has the token, it confirms nothing.
        encoded = self.encode(
            event if "token" in event else event | {"token": new_token(), "force": True}
        )
        sent: Any = read_event(encoded.value, encoded.stream)
        first = [self.encode({"type": "renew", "id": sent.id})] if checks else []
        was_open = True
        async with self._sent([*first, encoded], ("request", sent.id), timeout) as queue:
            while True:
                heard = await receive(queue)
                if isinstance(heard, Rejected) and heard.token == sent.token:
                    raise InvalidEvent("", heard.error)
                if isinstance(heard, Closed) and heard.token == sent.token:
                    return Answer("closed", closed=heard), was_open
                was_open &= not isinstance(heard, Closed)

    async def send_checked(self, event: dict[str, Any], timeout: float | None) -> bool:
        """Sends a `renew` or an `update`, and returns whether its id is still open afterwards.

        Raises InvalidEvent if it is rejected. Neither event has an answer of its own. So a `renew`
        of an unused id follows on the same partition, and the answer to that shows that both were
        read.
        """
        encoded, unused = self.encode(event), f"renew-check-{secrets.token_hex(6)}"
        marker = self.encode({"type": "renew", "id": unused})
        is_open = True
        async with self._listening(
            timeout, ("request", str(event["id"])), ("request", unused)
        ) as queue:
            receipts = await self.sender.send([encoded, marker], encoded.key)
            async with asyncio.timeout(timeout):
                while getattr(heard := await receive(queue), "request", None) != unused:
                    if isinstance(heard, Rejected) and any(covers(r, heard) for r in receipts):
                        raise InvalidEvent("", heard.error)
                    is_open &= not isinstance(heard, Closed)
        return is_open

    @asynccontextmanager
    async def _sent(
        self,
        encoded: Sequence[EncodedEvent],
        subject: Subject,
        timeout: float | None,
        collector: AnswerCollector | None = None,
    ) -> AsyncIterator[EventQueue]:
        """Sends events and yields their subject's queue. It listens first, to miss no answer."""
        async with self._listening(timeout, subject, collector=collector) as queue:
            await self.publish(*encoded)
            async with asyncio.timeout(timeout):
                yield queue

    @asynccontextmanager
    async def _listening(
        self, timeout: float | None, *subjects: Subject, collector: AnswerCollector | None = None
    ) -> AsyncIterator[EventQueue]:
        """Yields the subjects' queue, and turns the block's errors into the client's own."""
        try:
            async with self.router.listening(*subjects) as queue:
                yield queue
        except TimeoutError:
            raise NoAnswer(
                f"no answer in {timeout:g} s; {self._why_no_answer(collector)}"
            ) from None

    def _why_no_answer(self, collector: AnswerCollector | None) -> str:
        last = collector.latest_wait if collector else None
        if isinstance(last, Pending):
            return f"{quote(last.request)} still waits: {last.message}"
        if last:
            return f"{quote(last.request)} is booked, and starts at {last.start_at}"
        why = "the event is in Kafka, and is served once allot serve runs on this cell"
        if self._tenant and collector:
            why += f" and reads {self._settings.requests_topic}; see the scheduler's log"
        return why
