"""What each stall case costs the engine, and whether other tenants notice it on real servers."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby
from statistics import median, quantiles
from typing import NamedTuple

from allot import Closed, Pending, Placed
from allot.common.tasks import race
from allot.local.stack import Stack
from benchmarks.garbage import settle_garbage
from benchmarks.growth import Figures
from benchmarks.harness import Driver, driving
from benchmarks.stall_cases import REPEATS, Event, Stall
from producers.encoding import encode
from scheduler.engine.engine import Engine
from scheduler.events.outbound import OutboundEvent, encode_lines
from scheduler.model.cell import Cell
from scheduler.model.options import EngineOptions
from scheduler.specs.commands import Input, decode
from scheduler.store.commits import commit_of

_BATCH = 1000
_SECONDS = 8
_PROBE_EVERY = 0.02
_TTL = 2
_QUIET, _SETTLED = 0.02, 3  # Seconds with nothing published, after a repeat and after a set-up.


class _Origin(NamedTuple):
    topic: str = ""
    partition: int = 0
    offset: int = 0


class Stepped:
    """An engine that is fed as the service feeds it, and that measures each step with `meter`."""

    def __init__(
        self,
        meter: Callable[[], float],
        options: EngineOptions | None = None,
        now: float | None = None,
    ) -> None:
        self.now, self.meter = now or time.time(), meter
        self.engine = Engine(Cell(), self.now, options)
        self.allocations: dict[tuple[str, int], str] = {}
        self.events: list[OutboundEvent] = []  # The events that the last `send` published.

    def send(self, events: Sequence[Event]) -> list[float]:
        """Sends events, and runs the engine until it has no work left.

        Returns the cost of each step, which includes encoding the step's commit.
        """
        costs, self.events = [], []
        for stream, encoded in groupby(map(encode, events), key=lambda each: each.stream):
            left = [each.value for each in encoded][::-1]
            while left:
                costs.append(self._step(self._inputs(stream, left)))
        while self.engine.has_work or not costs:
            costs.append(self._step(iter(())))
        return costs

    def _inputs(self, stream: str, left: list[bytes]) -> Iterator[Input]:
        for _ in range(min(len(left), _BATCH)):
            if self.engine.wants_input:
                yield decode(left.pop(), stream), _Origin()

    def _step(self, inputs: Iterator[Input]) -> float:
        began = self.meter()
        changes = self.engine.step(inputs, self.now)
        commit_of(self.engine.cell, changes, 1, encode_lines(changes.events), {})
        cost = self.meter() - began
        self.events += changes.events
        _note(changes.events, self.allocations)
        return cost


def engine_costs(stall: Stall, meter: Callable[[], float] = time.process_time) -> Figures:
    """The repeats come 2 s apart, so a hold begins half way through them."""
    stepped = Stepped(meter)
    stepped.send(stall.setup)
    settle_garbage()
    onset, repeats = stepped.send(stall.onset), []
    for number in range(REPEATS):
        stepped.now += 2
        repeats.append(sum(stepped.send(stall.repeat(number, stepped.allocations))))
    return {"onset": sum(onset), "longest_step": max(onset), "repeat": median(repeats)}


async def beside(servers: Stack, stall: Stall) -> Figures:
    """Measures how long another tenant waits for answers during a stall.

    Once the onset has been read, that tenant asks for 0.1 cpu 50 times a second. Just before the
    onset it also sends a request with a `ttl`, to show how late a timer fires.
    """
    async with driving(servers) as driver:
        probes = _Probes(driver)
        await race(probes.listen(), probes.run(stall))
    waits = [probes.answered[name] - at for name, at in probes.sent.items()]
    figures = {"p99": quantiles(waits, n=100)[-1], "longest": max(waits)}
    late = probes.answered["expired"] - probes.answered["ttl"] - _TTL
    return figures | {"ttl_late": late, "gang": probes.answered.get("gang", 0) - probes.began}


async def one_at_a_time(servers: Stack, stall: Stall, repeats: int = REPEATS) -> Figures:
    """The scheduler's CPU for each repeat. The next is sent once nothing more is published."""
    async with driving(servers) as driver:
        probes = _Probes(driver)
        await race(probes.listen(), probes.repeat_in_turn(stall, repeats))
    return {"cpu": probes.cpu_seconds / repeats}


class _Probes:
    def __init__(self, driver: Driver) -> None:
        self.sent: dict[str, float] = {}
        self.answered: dict[str, float] = {}
        self.began = self.cpu_seconds = 0.0
        self._driver = driver
        self._allocations: dict[tuple[str, int], str] = {}
        self._heard_at = 0.0

    async def listen(self) -> None:
        while True:
            events = await self._driver.events.poll(1)
            now = time.perf_counter()
            _note(events, self._allocations)
            for event in events:
                self._heard_at = now
                if isinstance(event, Placed | Pending):
                    self.answered.setdefault(event.request, now)
                elif isinstance(event, Closed) and event.reason == "expired":
                    self.answered["expired"] = now

    async def repeat_in_turn(self, stall: Stall, repeats: int) -> None:
        await self._set_up([*stall.setup, *stall.onset])
        before = self._driver.cpu_seconds
        for number in range(repeats):
            sent_at = time.perf_counter()
            await self._driver.client.send(*stall.repeat(number, self._allocations))
            await self._until_quiet(_QUIET, since=sent_at)
        self.cpu_seconds = self._driver.cpu_seconds - before

    async def run(self, stall: Stall) -> None:
        client = self._driver.client
        await self._set_up(stall.setup)
        settle_garbage()
        await client.send(_probe("ttl") | {"ttl": _TTL})
        await self._until(lambda: "ttl" in self.answered)
        self.began = time.perf_counter()
        await client.apply(stall.onset)
        await race(self._probe(), self._repeat(stall))
        await self._until(lambda: self.answered.keys() >= {*self.sent, "expired"})

    async def _probe(self) -> None:
        began, still_open = time.perf_counter(), list[str]()
        for number in range(round(_SECONDS / _PROBE_EVERY)):
            self.sent[name := f"probe{number}"] = time.perf_counter()
            releases = [{"type": "release", "id": n} for n in still_open if n in self.answered]
            still_open = [*[n for n in still_open if n not in self.answered], name]
            await self._driver.client.send(*releases, _probe(name))
            await asyncio.sleep(began + (number + 1) * _PROBE_EVERY - time.perf_counter())

    async def _repeat(self, stall: Stall) -> None:
        for number in count():
            await asyncio.sleep(_SECONDS / REPEATS)
            if number < REPEATS:
                await self._driver.client.send(*stall.repeat(number, self._allocations))

    async def _set_up(self, events: list[Event]) -> None:
        began = time.perf_counter()
        for _, alike in groupby(events, key=lambda each: each["type"] == "allocate"):
            await self._driver.client.apply(alike)
        await self._until_quiet(_SETTLED, since=began)

    async def _until_quiet(self, seconds: float, since: float) -> None:
        """Waits until an event is published after `since`, and then none for `seconds`."""
        await self._until(lambda: since < self._heard_at < time.perf_counter() - seconds)

    async def _until(self, condition: Callable[[], bool]) -> None:
        async with asyncio.timeout(120):
            while not condition():
                await asyncio.sleep(0.01)


def _probe(name: str) -> Event:
    return {"type": "allocate", "id": name, "tenant": "other", "resources": {"cpu": 0.1}}


def _note(events: Sequence[OutboundEvent], allocations: dict[tuple[str, int], str]) -> None:
    for each in events:
        if type(each) is Placed and each.index < REPEATS:
            allocations[each.request, each.index] = each.allocation
