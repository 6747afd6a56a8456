"""POST /api/events: checking events, and producing them to Kafka."""

import asyncio
import codecs
from contextlib import ExitStack
from typing import Any

import msgspec
from aiohttp import web

from allot.common.settings import Settings
from allot.web import limits
from allot.web.access import Access, access_of
from allot.web.feed import Feed
from allot.web.limits import ConcurrencyLimit
from allot.web.published import Entry
from allot.web.query import BadQuery, check_names
from allot.web.replica import Replica
from allot.web.routes import WRITE_PARAMETERS
from allot.web.tokens import token_of
from allot.web.waits import Wait
from consumers.broker import BrokerAway
from producers.encoding import EncodedEvent, encode
from producers.publisher import Publisher, Stored
from scheduler.events import outbound
from scheduler.events.durations import parse_duration
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.inbound import Allocate, InboundEvent
from scheduler.events.limits import check_name
from scheduler.events.reading import read_event
from scheduler.specs.scopes import Scope

_CHECKED_AT_ONCE = 200  # Events, before other calls get a turn.
_BYTES_PER_CALL = 4096  # What a call counts for, besides its body.
_decode_lines = msgspec.json.Decoder().decode_lines


class Accepted(msgspec.Struct, omit_defaults=True):
    """Kafka has the events. Only a call with `wait` has `answers` and `unanswered`."""

    accepted: int
    receipts: list[Stored]
    answers: list[msgspec.Raw] | None = None
    unanswered: list[int] | None = None


class Writes:
    def __init__(
        self, settings: Settings, feed: Feed, replica: Replica, listeners: ConcurrencyLimit
    ) -> None:
        self._publisher = Publisher(settings.broker, settings.topics)
        self._feed, self._replica, self._listeners = feed, replica, listeners
        self._bytes = ConcurrencyLimit(limits.MOST_BYTES_UNDER_WAY, "bytes of events under way")

    async def post(self, request: web.Request) -> web.Response:
        seconds, key = _options(request)
        access, token = access_of(request), token_of(request)
        with ExitStack() as taken:
            documents = _documents(await self._body(request, token, taken))
            if access.scope:
                await self._replica.require_scopes()
            events, decoded = await self._checked(documents, access, seconds is not None)
            del documents  # They are many times the size of the body.
            if key is not None:
                events = [msgspec.structs.replace(each, key=key) for each in events]
            if seconds is None:
                status, body = 202, Accepted(len(events), await self._publish(events, access))
            else:
                taken.enter_context(self._listeners.taking(token))
                status, body = 200, await self._publish_and_wait(events, decoded, access, seconds)
        text = outbound.encode(body)
        return web.Response(body=text, status=status, content_type="application/json")

    async def _body(self, request: web.Request, token: bytes, taken: ExitStack) -> bytes:
        """Reads the body. Its bytes count against the limit from arrival until `taken` closes."""
        content, body = request.content, bytearray()
        deadline = asyncio.get_running_loop().time() + limits.SLOWEST_PEER
        try:
            body += content.read_nowait()  # Most bodies come with their headers, and need no timer.
            taken.enter_context(self._bytes.taking(token, _BYTES_PER_CALL + len(body)))
            while max(len(body), request.content_length or 0) <= limits.BODY_BYTES:
                if content.at_eof():
                    return bytes(body)
                async with asyncio.timeout_at(deadline):
                    part = await content.readany()
                taken.enter_context(self._bytes.taking(token, len(part)))
                body += part
        except TimeoutError:
            problem = f"it has not arrived in {limits.SLOWEST_PEER:g} s"
            raise BadQuery(408, f"body: {problem}; send fewer events at once") from None
        except (ConnectionError, web.RequestPayloadError):
            raise BadQuery(400, "body: it is cut short or badly encoded; send it again") from None
        problem = f"it is over {limits.BODY_BYTES >> 20}MiB"
        raise BadQuery(413, f"body: {problem}; send fewer events at once")

    async def _checked(
        self, documents: list[Any], access: Access, will_wait: bool
    ) -> tuple[list[EncodedEvent], list[InboundEvent]]:
        """Returns the events encoded, and also decoded if the role or a wait needs their fields.

        Raises BadQuery for the first event that is not valid, or not for this role.
        """
        events, decoded, scope = [], [], access.scope
        for number, document in enumerate(documents, 1):
            if access.user is not None and isinstance(document, dict):
                document["user"] = access.user
            status = 400
            try:
                events.append(encoded := encode(document))
                if scope or will_wait:
                    decoded.append(read_event(encoded.value, encoded.stream))
                if scope:
                    status = 403
                    await self._check_role(scope, decoded[-1], document.get("tenant") is not None)
            except InvalidEvent as error:
                where = f" (in event {number:,}; none was sent)" if len(documents) > 1 else ""
                raise BadQuery(status, f"{error}{where}") from None
            if number % _CHECKED_AT_ONCE == 0:
                await asyncio.sleep(0)
        return events, decoded

    async def _check_role(self, scope: Scope, event: InboundEvent, names_tenant: bool) -> None:
        """Refuses early what the scheduler would reject. Only the scheduler knows an id's owner."""
        scope.check(event)
        if not (scope.tenant and names_tenant and isinstance(event, Allocate)):
            return
        if not self._replica.is_within(event.tenant, scope.tenant):
            await self._replica.fresh()  # Its quota may be new.
        if not self._replica.is_within(event.tenant, scope.tenant):
            problem = f"{quote(event.tenant)} is not {quote(scope.tenant)}, nor below it"
            raise InvalidEvent("tenant", f"{problem}; leave it out, or use that tenant's token")

    async def _publish(self, events: list[EncodedEvent], access: Access) -> list[Stored]:
        headers = [scope.header] if (scope := access.scope) else []
        try:
            return await self._publisher.publish_each(events, headers)
        except BrokerAway as error:
            raise BadQuery(503, f"{error}. It may have some of the events") from None

    async def _publish_and_wait(
        self,
        events: list[EncodedEvent],
        decoded: list[InboundEvent],
        access: Access,
        seconds: float,
    ) -> Accepted:
        feed, replica = self._feed, self._replica

        def is_own(entry: Entry) -> bool:
            return access.tenant is None or replica.is_within(entry.tenant, access.tenant)

        wait = Wait(decoded, is_own)
        await feed.until_reading()
        with feed.listening(wait.selection, feed.last) as listener:
            stored = await self._publish(events, access)
            answers, unanswered = await wait.outcome(listener, stored, feed, replica, seconds)
        return Accepted(len(events), stored, [msgspec.Raw(a.data) for a in answers], unanswered)


def _options(request: web.Request) -> tuple[float | None, bytes | None]:
    """Returns the query's `wait` in seconds, and its `key`."""
    query = request.query
    check_names(query, [each.name for each in WRITE_PARAMETERS], "events")
    try:
        seconds = parse_duration(query["wait"], "wait") if "wait" in query else None
        if seconds is not None and seconds > limits.LONGEST_WAIT:
            cure = "wait less, and follow GET /api/events for the rest"
            raise InvalidEvent("wait", f"is over {limits.LONGEST_WAIT:g}s; {cure}")
        return seconds, check_name(query["key"], "key").encode() if "key" in query else None
    except InvalidEvent as error:
        raise BadQuery(400, str(error)) from None


def _documents(body: bytes) -> list[Any]:
    """The events in a body, which has one, a list, or one on each line."""
    cure = "send one event, a list of events, or one event a line"
    try:
        documents: list[Any] = _decode_lines(body.removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadQuery(400, f"body: it is not valid UTF-8 JSON ({error}); {cure}") from None
    if not documents:
        raise BadQuery(400, f"body: it is empty; {cure}")
    if len(documents) == 1 and isinstance(documents[0], list):
        documents = documents[0]
    if len(documents) > limits.EVENTS_PER_CALL:
        problem = f"it has {len(documents):,} events"
        raise BadQuery(413, f"body: {problem}; send up to {limits.EVENTS_PER_CALL:,} at once")
    return documents
