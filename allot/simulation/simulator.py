"""An engine that is given events directly, on a clock that only moves when told to."""

from collections.abc import Iterable, Mapping
from itertools import groupby, islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from producers.encoding import encode
from scheduler.engine.engine import Engine
from scheduler.events import outbound
from scheduler.events.outbound import OutboundEvent, Released
from scheduler.events.reading import stream_of
from scheduler.model.cell import Cell
from scheduler.model.options import EngineOptions
from scheduler.specs.commands import Input, decode_from, parse

_BATCH = 500
_TICK = 0.001


class _Origin(NamedTuple):
    topic: str
    partition: int
    offset: int


class Simulator:
    """Runs an engine in memory. Timers fire in `step_at` and `run_until`, and nowhere else.

    Nothing runs here, so the holder of each released allocation confirms at once that it stopped.
    """

    def __init__(
        self, cell: Cell, now: float, options: EngineOptions | None = None, keep_history: float = 0
    ) -> None:
        """Makes an engine, which keeps no history unless told to, whatever the options say."""
        self.now = now
        options = replace(options or EngineOptions(), keep_history=keep_history)
        self.engine = Engine(cell, now, options)
        self._sent = 0

    @property
    def next_due(self) -> float:
        """When the engine next needs a step: always after `now`, and infinite if never."""
        due = self.engine.next_due
        return due if due > self.now else self.now + _TICK

    def send(
        self, events: Iterable[Mapping[str, Any]], tenant: str | None = None
    ) -> list[OutboundEvent]:
        """Applies the events in order, runs until idle, and returns what was published.

        Requests count as sent on the topic of `tenant`, if there is one.
        """
        published: list[OutboundEvent] = []
        for stream, encoded_events in groupby(
            (encode(each, tenant) for each in events), key=lambda encoded: encoded.stream
        ):
            inputs = (self._input(stream, each.value, tenant) for each in encoded_events)
            while batch := list(islice(inputs, _BATCH)):
                published += self._run(batch)
        return published + self._run([])

    def wait(self, seconds: float) -> list[OutboundEvent]:
        """Advances the clock, and returns the rate-limited events that this lets out."""
        self.now += seconds
        return self._run([])

    def step_at(self, now: float, events: Iterable[Mapping[str, Any]] = ()) -> list[OutboundEvent]:
        """Sets the clock, applies the events in one step, fires timers, and runs until idle.

        Give config and node events before request events, as the engine requires.
        """
        self.now = now
        inputs = [self._input(stream_of(each), outbound.encode(each)) for each in events]
        return self._run(inputs, heard_until=now)

    def run_until(self, end: float) -> list[OutboundEvent]:
        """Runs the clock forward to `end`, and fires each timer at its own moment."""
        published: list[OutboundEvent] = []
        while (due := self.next_due) < end:
            published += self.step_at(due)
        return published + self.step_at(end)

    def _input(self, stream: str, value: bytes, tenant: str | None = None) -> Input:
        self._sent += 1
        command = (
            decode_from(value, tenant) if tenant and stream == "requests" else parse(value, stream)
        )
        return command, _Origin(stream, 0, self._sent - 1)

    def _run(self, inputs: list[Input], heard_until: float = 0) -> list[OutboundEvent]:
        published = latest = self._until_idle(inputs, heard_until)
        while self.engine.cell.stopping and (exits := self._confirmations(latest)):
            latest = self._until_idle(exits, heard_until)
            published += latest
        return published

    def _confirmations(self, published: list[OutboundEvent]) -> list[Input]:
        return [
            self._input("nodes", outbound.encode({"type": "exited", "allocation": each.allocation}))
            for each in published
            if type(each) is Released and each.handover
        ]

    def _until_idle(self, inputs: list[Input], heard_until: float) -> list[OutboundEvent]:
        published = self.engine.step(inputs, self.now, heard_until).events
        while self.engine.has_work:
            published += self.engine.step((), self.now, heard_until).events
        return published
