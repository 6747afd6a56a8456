"""One spell as the cell's leader, from loading it until it is lost or given up.

The order is fixed: decide, commit, publish, trim. The next batch is decided while the last one
commits, and nothing is published before its commit.
"""

import asyncio
from functools import partial

import structlog

from allot.service.delays import Delays
from allot.service.intake import Intake
from allot.service.ports import Options, World
from allot.service.steps import Step, Stepper
from allot.service.suspects import Suspects
from allot.service.takeover import take_over
from allot.service.vitals import Vitals
from allot.tasks import race
from consumers.broker import BrokerAway
from consumers.inbox import Inbox
from producers.relay import Parcel, Relay
from scheduler.engine.engine import Engine
from scheduler.store.errors import Fenced
from scheduler.store.store import LEASE_SECONDS

log = structlog.get_logger()

_SHARE_EVERY = 5.0
_TURNS_FOR_IO = 4  # Of the event loop between two steps, so that a commit is sent before the next.


class Term:
    def __init__(
        self, world: World, options: Options, vitals: Vitals, suspects: Suspects, token: str
    ) -> None:
        self.sent = (0, 0)  # The epoch and seq of the last event that may have reached Kafka.
        self._world, self._options, self._vitals = world, options, vitals
        self._suspects, self._token = suspects, token
        self._outlast = vitals.troubles.outlast
        self._relay = vitals.relay = Relay(self._publish, self._trim)
        self._steps: asyncio.Queue[Step] = asyncio.Queue()
        self._delays = Delays(world.now)
        self._committed = 0
        self._offsets: dict[str, int] = {}
        self._last_events: dict[int, tuple[int, int]] = {}  # By batch, until it is published.

    async def run(self, stopping: asyncio.Event, sent: tuple[int, int]) -> None:
        await race(self._keep_lease(), self._lead(stopping, sent))

    async def _keep_lease(self) -> None:
        store = self._world.store
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            committed = self._committed
            if await self._outlast("renew the lease", lambda: store.renew(self._token)) < committed:
                raise Fenced(f"Redis no longer has batch {committed}")

    async def _lead(self, stopping: asyncio.Event, sent: tuple[int, int]) -> None:
        world, vitals, began = self._world, self._vitals, self._world.now()
        vitals.role = "loading"
        found = await take_over(world, self._options, vitals.troubles, self._token, sent)
        with world.busy(self._token):
            engine = vitals.engine = Engine(found.cell, world.now(), self._options.policy)
        inbox = vitals.inbox = Inbox(found.positions)
        self._committed = found.batch
        self._offsets = {key: at.offset for key, at in found.positions.items()}
        for parcel in found.unsent:
            self._relay.add(parcel)
        vitals.role = "leader"
        log.info(
            "leading",
            nodes=len(found.cell.nodes),
            allocations=len(found.cell.allocations),
            epoch=found.cell.epoch,
            load_seconds=round(world.now() - began, 2),
        )
        intake = Intake(world, vitals.troubles, inbox, lambda: engine.next_due)
        stepper = Stepper(engine, inbox, self._options, self._suspects, found.batch)
        await race(
            self._serve(engine, inbox, intake, stepper, stopping),
            self._commit_forever(engine),
            self._relay.send_forever(),
            self._relay.trim_forever(),
            self._share_offsets(),
        )

    async def _serve(
        self, engine: Engine, inbox: Inbox, intake: Intake, stepper: Stepper, stop: asyncio.Event
    ) -> None:
        await race(self._decide_forever(engine, inbox, intake, stepper), intake.run(), stop.wait())
        await self._steps.join()
        await self._relay.flush()

    async def _decide_forever(
        self, engine: Engine, inbox: Inbox, intake: Intake, stepper: Stepper
    ) -> None:
        while True:
            if not (inbox.has_records or engine.has_work):
                await intake.news.wait()
            intake.news.clear()
            inbox.stalled(self._delays.longest())
            with self._world.busy(self._token):
                step = stepper.step(self._world.now())
            intake.room.set()
            if step is not None:
                await self._steps.join()
                self._steps.put_nowait(step)
                await self._relay.await_room()
            for _ in range(_TURNS_FOR_IO):
                await asyncio.sleep(0)

    async def _commit_forever(self, engine: Engine) -> None:
        while True:
            await self._commit(await self._steps.get())
            self._suspects.committed(engine.cell)
            self._steps.task_done()

    async def _commit(self, step: Step) -> None:
        store = self._world.store
        commit = partial(store.commit, self._token, step.commit)
        await self._delays.timed(self._outlast("commit", commit))
        self._committed = step.commit.batch
        self._offsets |= step.commit.offsets
        if step.events:
            self._last_events[self._committed] = (step.events[-1].epoch, step.events[-1].seq)
            self._vitals.decisions.update(map(type, step.events))
            self._relay.add(step.parcel)

    async def _publish(self, parcels: list[Parcel]) -> int:
        return await self._delays.timed(self._replicate_and_send(parcels))

    async def _replicate_and_send(self, parcels: list[Parcel]) -> int:
        world, batch = self._world, parcels[-1].batch
        if replicas := self._options.wait_replicas:
            await self._outlast(
                "replicate", lambda: world.store.await_replicas(self._token, batch, replicas)
            )
        for parcel in parcels:
            self.sent = self._last_events.pop(parcel.batch, self.sent)
        records = [record for parcel in parcels for record in parcel.records]
        offset = await self._outlast("publish", lambda: world.log.publish(records))
        for parcel in parcels:
            if parcel.read_at is not None:
                self._vitals.published(len(parcel.records), world.now() - parcel.read_at)
        return offset

    async def _trim(self, batch: int, offset: int) -> None:
        store = self._world.store
        await self._outlast("trim the outbox", lambda: store.trim(self._token, batch, offset))

    async def _share_offsets(self) -> None:
        shared: dict[str, int] = {}
        has_warned = False
        while True:
            await asyncio.sleep(_SHARE_EVERY)
            if (offsets := dict(self._offsets)) != shared:
                try:
                    await self._world.log.share_offsets(offsets)
                    shared = offsets
                except BrokerAway as error:
                    if not has_warned:
                        log.warning("cannot share offsets with lag tools", problem=str(error))
                    has_warned = True
