"""One step of the engine, which turns records from the inbox into a commit and its events."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import structlog

from allot.server.crash_log import REQUEST, record_suspect
from allot.server.outages import Outages
from allot.server.partitions import partition_error
from allot.server.ports import Options
from allot.server.quarantine import EngineFault, Quarantine
from allot.server.tracer import Tracer
from consumers.inbox import Inbox
from consumers.marks import InputRecord
from producers.relay import OutboxBatch
from scheduler.cycle.errors import ServingFailed
from scheduler.engine.engine import Engine
from scheduler.events.outbound import OutboundEvent
from scheduler.specs import commands
from scheduler.specs.commands import Input
from scheduler.store.commits import Commit, commit_of
from scheduler.store.version import TERM, Version, version_after

log = structlog.get_logger()

_MOST_BYTES = 256 * 2**20  # Redis takes no value over 512 MiB, however often it is sent.
_INTERNAL = "the scheduler failed on this event, which is a fault in Allot; see its log"


class _TooLarge(Exception):
    pass


class Step(NamedTuple):
    commit: Commit
    outbox: OutboxBatch
    events: list[OutboundEvent]
    version: Version


class Stepper:
    def __init__(
        self,
        engine: Engine,
        inbox: Inbox,
        outages: Outages,
        quarantine: Quarantine,
        tracer: Tracer,
        options: Options,
        batch: int,
        term: str,
    ) -> None:
        self.has_read_requests = False  # Whether the last step ended on a request's record.
        self._engine, self._inbox, self._outages = engine, inbox, outages
        self._quarantine, self._tracer = quarantine, tracer
        self._batch_size = options.batch_size
        self._batch, self._term = batch, term
        self._records: list[InputRecord] = []
        self._is_applying = False
        self._heard_until = -1.0

    def suspect(self) -> str:
        """What the step in progress is working on, or "". Another thread may ask."""
        if (serving := self._engine.focus.request) is not None:
            return REQUEST + serving
        records = self._records
        # A traced step that has a record fires no timer, so the record is the only suspect.
        is_to_blame = records and (self._is_applying or self._tracer.is_on)
        return record_suspect(records[-1]) if is_to_blame else ""

    def step(self, now: float) -> Step | None:
        """Runs the engine on the inbox's next records, and returns what to commit, if anything.

        Raises EngineFault when the step failed and the cell must be reloaded.
        """
        self._records, self.has_read_requests = [], False
        try:
            if not self._tracer.is_on:
                return self._step(now)
            return self._traced_step(now)
        except Exception as error:
            log.exception("a step failed")
            reason = str(error) if isinstance(error, _TooLarge) else _INTERNAL
            serving = error.owner if isinstance(error, ServingFailed) else None
            if not self._quarantine.faulted(self._records, serving, reason):
                raise
            raise EngineFault(type(error.__cause__ or error).__name__) from error

    def _traced_step(self, now: float) -> Step | None:
        self._engine.focus.on_change = self._trace
        try:
            return self._step(now)
        finally:
            self._engine.focus.on_change = None
            self._tracer.end_step()

    def _trace(self) -> None:
        self._tracer.follow(self.suspect())

    def _step(self, now: float) -> Step | None:
        engine, inbox = self._engine, self._inbox
        inbox.catch_up()
        if outage := self._outages.take():
            engine.postpone_timers(*outage)
        before, self._heard_until = self._heard_until, self._outages.timer_limit(inbox.heard_until)
        is_for_timers = self._tracer.is_on and self._heard_until != before
        read_at = inbox.oldest
        inputs = () if is_for_timers else self._inputs()
        changes = engine.step(inputs, now, self._heard_until, self._quarantine.to_park)
        positions = inbox.moved()
        if not (positions or changes):
            return None
        self._batch += 1
        outbox = OutboxBatch.of_events(self._batch, changes.events, read_at)
        if len(outbox.lines) > _MOST_BYTES:
            raise _TooLarge("its answers would be over 256MiB; lower count, or shorten meta")
        commit = commit_of(engine.cell, changes, self._batch, outbox.lines, positions)
        commit.write("HSET", "meta", [TERM, self._term])
        version = version_after(engine.cell, self._batch, self._term)
        return Step(commit, outbox, changes.events, version)

    def _inputs(self) -> Iterator[Input]:
        quarantine = self._quarantine
        with closing(self._inbox.take(self._batch_size)) as taken:
            for stream, tenant, partitions, record in taken:
                self._records.append(record)
                self._is_applying = True
                if self._tracer.is_on:
                    self._trace()
                self.has_read_requests = stream == "requests"
                error = quarantine.error_for(record) if quarantine.to_reject else None
                if partitions > 1 and not error:
                    error = partition_error(self._engine.cell, record, stream, partitions)
                sent = commands.decode_record(record.value, record.headers, stream, tenant, error)
                yield sent, record
                self._is_applying = False
                if self._tracer.is_on:
                    return
                if quarantine.to_isolate:
                    quarantine.to_isolate -= 1
                    return
                if not self._engine.wants_input:
                    return
