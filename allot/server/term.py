"""One term as the cell's leader, from loading it until it is lost or given up.

The order is fixed: decide, commit to Redis, write the commit log, publish, trim. The next batch is
decided while the last one commits, and nothing is published before the log has its commit.
"""

import asyncio
from contextlib import suppress
from functools import partial

import structlog

from allot.common.tasks import race
from allot.server.commit_log.writer import LogWriter
from allot.server.crash_log import HUNG, SUSPECT, CrashLog
from allot.server.intake import Intake
from allot.server.outages import Outages
from allot.server.outlet import Outlet
from allot.server.pacer import Pacer
from allot.server.ports import Dependencies, Options, StepHung
from allot.server.quarantine import EngineFault, Quarantine
from allot.server.snapshots import Snapshots
from allot.server.status import SchedulerStatus
from allot.server.steps import Step, Stepper
from allot.server.takeover import Takeover, TakeoverState
from allot.server.tracer import Tracer
from consumers.broker import BrokerAway
from consumers.inbox import Inbox
from scheduler.engine.engine import Engine
from scheduler.store.errors import Fenced, Refused, StoreError
from scheduler.store.store import LEASE_SECONDS

log = structlog.get_logger()

_SHARE_EVERY = 5.0
_CAUGHT_UP_AFTER = 60.0  # After this long, a term has caught up even if the engine is busy.


class Term:
    def __init__(
        self,
        deps: Dependencies,
        options: Options,
        status: SchedulerStatus,
        quarantine: Quarantine,
        takeover: TakeoverState,
        token: str,
    ) -> None:
        self._deps, self._options, self._status = deps, options, status
        self._quarantine, self._takeover, self._token = quarantine, takeover, token
        self._retry = status.retrier.retry
        self._writer: LogWriter | None = None
        self._renewed = asyncio.Event()
        self._steps: asyncio.Queue[Step] = asyncio.Queue()
        self._is_committing = False
        self._commit_started = asyncio.Event()
        self._outages: Outages  # These four are set once the cell is loaded.
        self._outlet: Outlet
        self._tracer: Tracer
        self._crash_log: CrashLog
        self._committed = 0
        self._offsets: dict[str, int] = {}

    async def run(self, stopping: asyncio.Event) -> None:
        try:
            await race(self._renew_lease(), self._lead(stopping))
        except (Refused, EngineFault):
            # The cause is known, so the next term need not search for it.
            fields = self._crash_log.fields(counting_this_term=False)
            with suppress(StoreError):
                await self._deps.store.note(self._token, fields)
            raise

    async def resign(self) -> None:
        """Tells the commit log that the term is over. It may raise BrokerAway."""
        if self._writer is not None:
            await self._writer.resign()

    async def _renew_lease(self) -> None:
        store = self._deps.store
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            committed = self._committed
            if await self._retry("renew the lease", lambda: store.renew(self._token)) < committed:
                raise Fenced(f"Redis no longer has batch {committed}")
            self._renewed.set()

    async def _lead(self, stopping: asyncio.Event) -> None:
        deps, status, began = self._deps, self._status, self._deps.now()
        status.role = "loading"
        options, token = self._options, self._token
        loaded = await Takeover(deps, options, status, self._takeover, token).run()
        self._writer = writer = loaded.writer
        with deps.watchdog.loading(self._token):
            engine = Engine(loaded.cell, deps.now(), self._options.engine)
        await self._open_crash_log(loaded.crash_log, writer)
        self._outages = outages = Outages(deps.now, deps.watchdog.take_freeze)
        inbox = status.inbox = Inbox(loaded.positions)
        self._committed = loaded.batch
        self._offsets = {key: at.offset for key, at in loaded.positions.items()}
        self._outlet = Outlet(deps, options, status, token, loaded, outages)
        relay = status.relay = self._outlet.relay
        status.role = "leader"
        log.info(
            "leading",
            nodes=len(loaded.cell.nodes),
            allocations=len(loaded.cell.allocations),
            epoch=loaded.cell.epoch,
            warm=loaded.is_warm,
            load_seconds=round(deps.now() - began, 2),
        )
        intake = Intake(
            deps,
            status.retrier,
            inbox,
            outages,
            lambda: engine.next_due,
            lambda: self._is_committing,
        )
        stepper = Stepper(
            engine,
            inbox,
            outages,
            self._quarantine,
            self._tracer,
            self._options,
            loaded.batch,
            loaded.term,
        )
        snapshots = Snapshots(deps, options, self._takeover, token, writer, self._is_published)
        await race(
            self._serve(engine, inbox, intake, stepper, writer, stopping),
            self._commit_forever(engine),
            relay.send_forever(),
            relay.trim_forever(),
            self._say_alive(writer),
            snapshots.keep_forever(),
            self._share_offsets(),
            outages.tick_forever(),
            deps.event_log.announce_forever(),
        )

    async def _serve(
        self,
        engine: Engine,
        inbox: Inbox,
        intake: Intake,
        stepper: Stepper,
        writer: LogWriter,
        stop: asyncio.Event,
    ) -> None:
        await race(
            self._decide_forever(engine, inbox, intake, stepper),
            intake.run(),
            self._record_catching_up(engine, inbox, intake, writer),
            stop.wait(),
        )
        await self._steps.join()
        await self._outlet.relay.flush()
        # A slow step is not to blame for a stop that was asked for.
        self._deps.watchdog.note(self._token, "")
        # The stop may have come after the crash log reached Redis, and before it reached Kafka.
        await self._store_crash_log(writer, {})

    async def _decide_forever(
        self, engine: Engine, inbox: Inbox, intake: Intake, stepper: Stepper
    ) -> None:
        pacer = Pacer(inbox, self._outlet.relay, self._steps.join, self._deps.cpu_time)
        while True:
            if not (inbox.has_records or engine.has_work):
                await intake.has_input.wait()
            intake.has_input.clear()
            began = self._deps.now()
            step = self._step(stepper, began)
            seconds = max(self._deps.now() - began, 0)
            intake.has_room.set()
            if step is not None:
                await self._start_commit(step)
            else:
                if self._quarantine.to_park and not self._is_committing:
                    self._quarantine.forget_parked(engine.cell, self._quarantine.to_park)
                await asyncio.sleep(0)  # Steps with nothing to commit must not starve other tasks.
            intake.stepped.set()
            if self._tracer.is_on:
                await self._steps.join()  # Commit first, since the next step may kill the process.
            if inbox.has_records or engine.has_work:
                await pacer.yield_to_io(seconds, stepper.has_read_requests)
            if step is not None:
                await self._outlet.relay.await_room()

    def _step(self, stepper: Stepper, now: float) -> Step | None:
        try:
            with self._deps.watchdog.stepping(self._token, stepper.suspect):
                return stepper.step(now)
        except StepHung:
            log.exception("a step was interrupted")
            raise EngineFault("a step hung") from None

    async def _open_crash_log(self, crash_log: CrashLog, writer: LogWriter) -> None:
        """Acts on how earlier terms ended, and clears their evidence before the first step."""
        self._crash_log = crash_log
        await self._store_crash_log(writer, {SUSPECT: "", HUNG: ""})
        self._quarantine.set_aside(crash_log.quarantined)
        if notes := crash_log.suspects_to_trace:
            log.warning("the last leaders did not catch up; deciding one event at a time")
        self._tracer = Tracer(partial(self._deps.watchdog.note, self._token), notes)

    async def _record_catching_up(
        self, engine: Engine, inbox: Inbox, intake: Intake, writer: LogWriter
    ) -> None:
        """Waits until the backlog has been handled, and records that in the crash log."""
        began = self._deps.now()
        while not inbox.heard_until or (
            engine.has_work and inbox.heard_until < began + _CAUGHT_UP_AFTER
        ):
            intake.stepped.clear()
            await intake.stepped.wait()
        await self._steps.join()
        self._tracer.stop()
        self._crash_log.catch_up()
        await self._store_crash_log(writer, {})
        await asyncio.Event().wait()  # To return would end the term.

    async def _store_crash_log(self, writer: LogWriter, more: dict[str, str]) -> None:
        fields = self._crash_log.fields(counting_this_term=True)
        await self._retry("reach Redis", partial(self._deps.store.note, self._token, fields | more))
        await writer.add_note(fields)

    async def _start_commit(self, step: Step) -> None:
        """Waits for the last commit, and returns once the store has been called with this one.

        A step blocks the event loop, so a commit that had not started would wait for the next step.
        """
        await self._steps.join()
        self._commit_started.clear()
        self._steps.put_nowait(step)
        await self._commit_started.wait()

    async def _commit_forever(self, engine: Engine) -> None:
        while True:
            step = await self._steps.get()
            self._is_committing = True
            self._commit_started.set()
            await self._commit(step)
            self._is_committing = False
            self._quarantine.committed(engine.cell, step.events)
            self._steps.task_done()

    async def _commit(self, step: Step) -> None:
        store = self._deps.store
        commit = partial(store.commit, self._token, step.commit)
        record = await self._outages.timed(self._retry("commit", commit))
        self._committed = step.commit.batch
        self._offsets |= step.commit.offsets
        for key in step.commit.forgotten:
            self._offsets.pop(key, None)
        self._status.decisions.update(map(type, step.events))
        self._outlet.add(step.outbox._replace(commit=record), step.version)

    def _is_published(self, batch: int) -> bool:
        return batch <= self._committed and self._outlet.relay.has_sent(batch)

    async def _say_alive(self, writer: LogWriter) -> None:
        """Writes "alive" to the commit log after each renewal of the lease.

        A leader that has lost its Redis therefore falls silent, and another can take over.
        """
        while await self._renewed.wait():
            self._renewed.clear()
            await writer.say_alive()
            await self._outlet.check_after_a_stall()

    async def _share_offsets(self) -> None:
        shared: dict[str, int] = {}
        has_warned = False
        while True:
            await asyncio.sleep(_SHARE_EVERY)
            if (offsets := dict(self._offsets)) != shared:
                try:
                    await self._deps.event_log.share_offsets(offsets)
                    shared = offsets
                except BrokerAway as error:
                    if not has_warned:
                        log.warning("cannot share offsets with lag tools", problem=str(error))
                    has_warned = True
