"""The client for applications and operators."""

import secrets
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any, Self, Unpack

import msgspec

from allot.client.answers import Answer
from allot.client.apply_order import as_new_runs, by_dependency
from allot.client.apply_result import Applied, await_read, last_committed, rejections
from allot.client.channel import Channel
from allot.client.fields import (
    Duration,
    ItemFields,
    LeaseFields,
    QuotaFields,
    RequestFields,
    Time,
    Timeout,
    in_seconds,
)
from allot.client.following import EventStream
from allot.client.keepalive import OnEvent
from allot.client.lease import Lease, request_for
from allot.client.queries import Queries
from allot.client.reachable import reachable
from allot.client.resolver import Resolver
from allot.client.tokens import Tokens
from allot.common.settings import Settings
from allot.common.transport import Receipt
from scheduler.events import inbound
from scheduler.events.outbound import Placed

Event = Mapping[str, Any]


class Client(Queries):
    """Sends events to a cell and awaits their answers: `async with Client() as client`.

    One client serves any number of concurrent calls. Its settings default to the `ALLOT_*`
    variables. Only `apply`, `update_many`, `release_many`, `lookup` and the calls that read the
    cell need Redis. With a gateway's `url` and a `token`, every call goes over HTTP, and none needs
    Kafka or Redis.

    With a tenant's name as `tenant_topic`, requests go on that tenant's topic. A name that no topic
    can have raises ValueError, and a topic that is missing and cannot be created raises
    Unavailable.

    An event that names no user gets `user`, which defaults to `ALLOT_USER` and then to the login
    name. A program that acts for many people can give `user` to each call.

    Any duration or timeout may be a `timedelta`, and any time a `datetime` with a zone, also in the
    events for `send` and `apply`. A `timeout` of None has no limit. A bad event raises
    InvalidEvent, an outage raises Unavailable, and a timeout raises NoAnswer.
    """

    def __init__(
        self,
        kafka: str | None = None,
        redis: str | None = None,
        cell: str | None = None,
        *,
        tenant_topic: str | None = None,
        user: str | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        settings = self._settings = Settings.of(kafka, redis, cell, tenant_topic, user, url, token)
        self._channel = Channel(settings)
        self._router = self._channel.router
        self._tokens = Tokens()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. Leaving an `async with` block does this too."""
        await self._channel.close()
        if "_store" in vars(self):
            await self._store.close()

    async def send(self, *events: Event) -> None:
        """Sends events, and returns once Kafka has them. One bad event sends nothing."""
        await self._channel.send(*events)

    async def apply(self, events: Iterable[Event], *, timeout: float | timedelta = 30) -> Applied:
        """Sends config and node events, waits until they are applied, and then sends requests.

        With no scheduler running the order holds too: one that starts reads those first. A request
        goes after those that it depends on, and a job with no `token` is a new run.

        The result has `is_served`, which is false with no scheduler running, and the `rejected`
        events.
        """
        events = as_new_runs(events)
        encoded = [self._channel.encode(each) for each in events]
        timeout = float(in_seconds(timeout))
        setup = [each for each in encoded if each.stream != "requests"]
        waves = [
            [encoded[index] for index in wave if encoded[index].stream == "requests"]
            for wave in by_dependency(events)
        ]
        receipts: list[Receipt] = []
        with reachable():
            store = self._store
            is_served, before = await store.has_leader(), await last_committed(store)
            async with self._settings.subscribe() as published:
                # Kafka keeps the order only in a partition, so with several each wave waits.
                if len(waves) > 1 and await self._channel.sender.keeps_order():
                    waves = [[each for wave in waves for each in wave]]
                for group in (setup, *waves):
                    receipts += await self._channel.sender.send(group)
                    is_served = is_served and await await_read(store, receipts, timeout)
                if not is_served:
                    return Applied(False, [])
                return Applied(True, await rejections(store, published, before, receipts, timeout))

    async def submit(
        self,
        id: str,
        *,
        until_placed: bool = False,
        timeout: Timeout = 30,
        **fields: Unpack[RequestFields],
    ) -> Answer:
        """Creates a request or replaces its body, and returns the answer.

            start = datetime.now(UTC) + timedelta(days=1)
            await client.submit("demo", resources={"board": 1}, start_at=start, run_for="2h")

        `until_placed` waits through `pending` and `booked`. Each call is a new run with a new
        `token`, so submitting the same job again runs it again. A call that repeats one which got
        no answer has the same token, so the job does not run twice.

        The client owns a request that it submits with `create_only=True` or `holder="client"`, and
        remembers the tokens of the last 100,000. To keep ownership across processes, give this call
        and the later ones the same `token`. An id that another user has open raises InvalidEvent,
        and so does another's lock, unless `force` is set.
        """
        event: dict[str, Any] = {"type": "allocate", "id": id, **fields}
        name, body = str(id), self._channel.encode(event).value
        if event.get("token") is None:
            event["token"] = self._tokens.for_submit(name, body)
        self._tokens.sending(name, event)
        return await self._channel.ask(
            event, until_placed, in_seconds(timeout), lambda: self._tokens.accepted(name, event)
        )

    async def update(
        self,
        id: str,
        *,
        set: Mapping[str, Any] | None = None,
        clear: Sequence[str] | None = None,
        token: str | None = None,
        force: bool = False,
        user: str | None = None,
        timeout: Timeout = 30,
    ) -> None:
        """Changes some fields of an open request, and returns once the scheduler has done so.

        Raises InvalidEvent if the request is not open, or the change is rejected.
        """
        event = _given(type="update", id=id, set=in_seconds(set), clear=clear, user=user)
        event |= self._tokens.ownership_fields(id, token, force)
        await self._channel.send_checked(event, in_seconds(timeout))

    async def suspend(self, id: str, *, user: str | None = None, timeout: Timeout = 30) -> None:
        """Stops serving an open request, which keeps its place. Its instances get their notice."""
        await self.update(id, set={"suspended": True}, user=user, timeout=timeout)

    async def resume(self, id: str, *, user: str | None = None, timeout: Timeout = 30) -> None:
        """Serves a suspended request again."""
        await self.update(id, clear=["suspended"], user=user, timeout=timeout)

    async def update_many(
        self,
        ids: Iterable[str],
        *,
        set: Mapping[str, Any] | None = None,
        clear: Sequence[str] | None = None,
        user: str | None = None,
        timeout: float | timedelta = 30,
    ) -> Applied:
        """Sends one update for each id, all at once. One that is rejected stops no other.

            waiting = await client.requests(tenant="science", state="pending", pattern="sweep-*")
            await client.update_many([each.id for each in waiting], set={"suspended": True})

        It returns what `apply` returns.
        """
        event = _given(type="update", set=in_seconds(set), clear=clear, user=user)
        return await self.apply(self._for_each(ids, event), timeout=timeout)

    async def release_many(
        self, ids: Iterable[str], *, user: str | None = None, timeout: float | timedelta = 30
    ) -> Applied:
        """Sends one release for each id, all at once. One that is rejected stops no other."""
        events = self._for_each(ids, _given(type="release", user=user))
        for each in events:
            self._tokens.released(str(each["id"]))
        return await self.apply(events, timeout=timeout)

    def _for_each(self, ids: Iterable[str], event: dict[str, Any]) -> list[dict[str, Any]]:
        if isinstance(ids, str):
            raise TypeError("ids: each letter would be an id; give a list of ids")
        return [
            event | {"id": id} | self._tokens.ownership_fields(id, None, force=False) for id in ids
        ]

    @asynccontextmanager
    async def lease(
        self,
        id: str | None = None,
        *,
        timeout: Timeout = None,
        answer_timeout: Timeout = 30,
        on_event: OnEvent | None = None,
        interrupt: bool = True,
        **fields: Unpack[LeaseFields],
    ) -> AsyncIterator[Lease]:
        """Waits for one instance, renews it while the block runs, and gives it back.

            async with client.lease(resources={"phone": 1}, wait="10m") as lease:
                await flash_and_test(lease.grants["phone"].items[0])

        The `ttl` is 30 s by default, and no agent starts the work. An `id` that is open raises
        InvalidEvent at once. `timeout` limits the whole wait, and `answer_timeout` the wait for the
        scheduler's first answer. Both raise NoAnswer, and withdraw the request. A lease that is
        suspended while it waits goes on waiting. `on_event` is called with each event about the
        request, and must not block.

        A lease is lost when it is preempted or suspended, a booking comes due, its time limit
        passes, an operator releases it, or no renewal has been confirmed for 80% of its `ttl`. So
        it survives an outage of less than 60% of its `ttl`. After a loss, in this order:

        1. The block is cancelled at its next `await`. With `interrupt=False` it runs on instead.
        2. The block's `finally` clauses run. The lease keeps renewing, so the next holder waits.
        3. The lease confirms that the block has stopped, and the grant goes to the next holder.
        4. The `with` statement raises LeaseLost.

        With a `grace`, notice comes first. Notice interrupts nothing until 0.25 s before its
        deadline, so the block can save its work:

            async with client.lease(resources={"gpu": 1}, run_for="4h", grace="2m") as lease:
                while not (lease.notice or model.is_trained):
                    await model.train_one_step()
                await model.save()

        The request finishes if the block returns, fails if it raises, and is released if your
        program cancels it. A block that returns after notice raises nothing, but history shows the
        notice's reason. Allot stops only the block, so stop its processes, threads and tasks in a
        `finally` clause. Use `SyncClient` for code that blocks the event loop.
        """
        lease = Lease(self._channel, request_for(id, fields), on_event)
        async with lease.held(in_seconds(timeout), in_seconds(answer_timeout), interrupt=interrupt):
            yield lease

    async def resolve(
        self,
        service: str,
        *,
        node: str | None = None,
        site: str | None = None,
        id: str | None = None,
        perf: Mapping[str, float] | None = None,
        ttl: Duration | None = None,
        avoid: Sequence[str] | None = None,
        user: str | None = None,
        until_placed: bool = False,
        timeout: Timeout = 30,
    ) -> Answer:
        """Finds or starts an instance near the caller. It stays open until released or expired.

        It waits through the cause `starting`, and with `until_placed` through any `pending`.
        """
        event = _resolve(service, node, site, id, perf=perf, ttl=ttl, avoid=avoid, user=user)
        return await self._channel.ask(event, until_placed, in_seconds(timeout))

    @asynccontextmanager
    async def resolver(
        self,
        service: str,
        *,
        node: str | None = None,
        site: str | None = None,
        id: str | None = None,
        perf: Mapping[str, float] | None = None,
        ttl: Duration | None = None,
        avoid: Sequence[str] | None = None,
        answer_timeout: Timeout = 30,
        on_event: OnEvent | None = None,
    ) -> AsyncIterator[Resolver]:
        """Keeps a resolve open and its answer up to date while the block runs, and releases it.

            async with client.resolver("thumbs", site="london") as thumbs:
                for picture in pictures:
                    instance = await thumbs.wait(timeout=30)
                    try:
                        await shrink(instance.address, instance.grants["port"].items[0], picture)
                    except OSError:
                        await thumbs.avoid(instance, timeout=30)

        The block begins at the scheduler's first answer, which may be `pending`. With no answer
        within `answer_timeout`, it raises NoAnswer. The `ttl` is 30 s by default. `on_event` is
        called with each event about the resolve, and with its instance's `released`, and must not
        block.
        """
        event = _resolve(service, node, site, id, perf=perf, ttl=ttl, avoid=avoid)
        resolver = Resolver(self._channel, event, on_event)
        try:
            await resolver.open(in_seconds(answer_timeout))
            yield resolver
        finally:
            await resolver.close()

    async def release(
        self,
        id: str,
        *,
        token: str | None = None,
        force: bool = False,
        user: str | None = None,
        timeout: Timeout = 30,
    ) -> Answer:
        """Closes a request or a resolve.

        With the request's `token`, the release is its owner's, and confirms that the work has
        stopped. That is the default for what this client submitted with `create_only` or
        `holder="client"`. Any other release is an operator's: it ends even a lock, and confirms
        nothing. A lock that has another token raises InvalidEvent, unless `force` is set.
        """
        return (await self._release(id, token, force, user, timeout, checks=False))[0]

    async def release_checked(
        self,
        id: str,
        *,
        token: str | None = None,
        force: bool = False,
        user: str | None = None,
        timeout: Timeout = 30,
    ) -> tuple[Answer, bool]:
        """As `release`, and also returns whether the id was open."""
        return await self._release(id, token, force, user, timeout, checks=True)

    async def _release(
        self,
        id: str,
        token: str | None,
        force: bool,
        user: str | None,
        timeout: Timeout,
        *,
        checks: bool,
    ) -> tuple[Answer, bool]:
        event = {"type": "release", "id": id} | _given(user=user)
        event |= self._tokens.ownership_fields(id, token, force)
        self._tokens.released(str(id))
        return await self._channel.release(event, in_seconds(timeout), checks=checks)

    async def renew(self, id: str, *, token: str | None = None, force: bool = False) -> None:
        """Restarts a ttl. It does not say if the id has closed, as `renew_checked` does."""
        await self.send(
            {"type": "renew", "id": id} | self._tokens.ownership_fields(id, token, force)
        )

    async def renew_checked(
        self, id: str, *, token: str | None = None, force: bool = False, timeout: Timeout = 30
    ) -> bool:
        """Restarts a ttl, and returns whether the id was open. `token` is as for `release`."""
        event = {"type": "renew", "id": id} | self._tokens.ownership_fields(id, token, force)
        return await self._channel.send_checked(event, in_seconds(timeout))

    async def cordon(
        self,
        node: str | None = None,
        *,
        start_at: Time | None = None,
        until: Time | None = None,
        reason: str | None = None,
        user: str | None = None,
        **item: Unpack[ItemFields],
    ) -> None:
        """Cordons a node, or with `resource` and `item` one of its items, or a `pool`'s `item`."""
        event = _given(type="cordon", id=node, user=user, **item)
        await self.send(event | _given(start_at=start_at, until=until, reason=reason))

    async def drain(
        self,
        node: str | None = None,
        *,
        deadline: Duration | None = None,
        start_at: Time | None = None,
        until: Time | None = None,
        reason: str | None = None,
        let_finish: bool = False,
        user: str | None = None,
        **item: Unpack[ItemFields],
    ) -> None:
        """Cordons a node or an item, as `cordon` does, and moves its work elsewhere."""
        event = _given(type="drain", id=node, user=user, **item)
        event |= _given(deadline=deadline, let_finish=let_finish or None)
        await self.send(event | _given(start_at=start_at, until=until, reason=reason))

    async def uncordon(
        self, node: str | None = None, *, user: str | None = None, **item: Unpack[ItemFields]
    ) -> None:
        """Ends the cordon or the drain of a node or an item."""
        await self.send(_given(type="uncordon", id=node, user=user, **item))

    async def set_quota(
        self, tenant: str, limits: Mapping[str, Any] | None = None, **fields: Unpack[QuotaFields]
    ) -> None:
        """Replaces a tenant's quota, or with `update` changes only what is given or in `clear`.

        It gives none of the warnings of `allot quota`.
        """
        await self.send(_given(type="quota", tenant=tenant, limits=limits, **fields))

    async def set_pool(self, name: str, resource: Any, *, user: str | None = None) -> None:
        """Sets a resource that belongs to the whole cell."""
        await self.send({"type": "pool", "name": name, "resource": resource} | _given(user=user))

    async def started(self, allocation: str) -> None:
        """Reports that an allocation's work runs."""
        await self.send({"type": "started", "allocation": allocation})

    async def exited(
        self,
        allocation: str,
        *,
        ok: bool | None = None,
        code: int | None = None,
        message: str | None = None,
        output: str | None = None,
        user: str | None = None,
    ) -> None:
        """Reports that work has ended. Without `ok`, any `code` but 0 is a failure."""
        ok = not code if ok is None else ok
        result = _given(ok=ok, code=code, message=message, output=output, user=user)
        await self.send({"type": "exited", "allocation": allocation} | result)

    async def confirm(self, allocation: str) -> None:
        """Confirms that a released allocation's work has stopped, which frees its grants.

        An allocation that is still placed ends as a failure, since nobody saw it finish.
        """
        await self.exited(allocation, ok=False, message="confirmed as stopped by an operator")

    async def cleaned(
        self,
        allocation: str,
        *,
        ok: bool = True,
        reason: str | None = None,
        user: str | None = None,
    ) -> None:
        """Reports the cleanup after a released allocation. One that failed cordons its items."""
        await self.send(
            _given(type="cleaned", allocation=allocation, ok=ok, reason=reason, user=user)
        )

    async def sync(self, node: str, *, timeout: Timeout = 30) -> list[Placed]:
        """Returns every allocation that the node should be running."""
        pages = await self._channel.sync(node, in_seconds(timeout))
        return [each for page in pages for each in page.allocations]

    async def uncleaned(self, node: str, *, timeout: Timeout = 30) -> list[Placed]:
        """Returns the node's released allocations that await a `cleaned`."""
        pages = await self._channel.sync(node, in_seconds(timeout))
        return [each for page in pages for each in page.uncleaned]

    async def lookup(self, service: str) -> dict[str, Any] | None:
        """Returns the fields of a `service` event, or None. It allocates nothing."""
        with reachable():
            stored = await self._store.field("services", service)
        if stored is None:
            return None
        entry = msgspec.json.decode(stored, type=inbound.Service)
        shown = {name: getattr(entry, name) for name in entry.__struct_fields__}
        return dict(msgspec.json.decode(msgspec.json.encode(shown)))

    @asynccontextmanager
    async def follow(
        self, *, from_start: bool = False, snapshot: bool = False
    ) -> AsyncIterator[EventStream]:
        """Yields the stream of events published from now on, once each and in order.

            async with client.follow() as events:
                async for event in events:
                    if isinstance(event, allot.Released):
                        print(event.request, event.reason)

        With `snapshot` the present state comes first, as `Placed`, `Booked` and `Pending`, which
        needs Redis. With `from_start` the stream begins at the oldest record.
        """
        if from_start and snapshot:
            raise ValueError("snapshot: it stands for all earlier events; leave out from_start")
        async with self._settings.subscribe(from_start=from_start) as events:
            yield EventStream(events, from_start, await self.snapshot() if snapshot else None)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _resolve(
    service: str, node: str | None, site: str | None, id: str | None, **fields: Any
) -> dict[str, Any]:
    event = _given(type="resolve", id=id or f"resolve-{secrets.token_hex(6)}", service=service)
    return event | _given(**fields, **{"from": _given(node=node, site=site) or None})
