"""A resolver against the real engine, with a queue in place of Kafka."""

import asyncio
from contextlib import asynccontextmanager

import pytest

import allot
from allot.client.resolver import Resolver
from allot.simulation.simulator import Simulator
from producers.encoding import encode
from scheduler.model.cell import Cell
from tests.support.cell import node
from tests.support.rig import START

SERVICE = {"type": "service", "name": "s", "allocation": {"resources": {"cpu": 1}}}
ASKING = {"type": "resolve", "id": "q", "service": "s"}


class Loopback:
    """A `Channel` and its router."""

    encode = staticmethod(encode)

    def __init__(self):
        self.router, self.breaks, self.is_away = self, 0, False
        self.cell, self.events = Cell(), asyncio.Queue()
        self.simulator = Simulator(self.cell, START)
        self.simulator.send([node(cpu=4), SERVICE])

    @asynccontextmanager
    async def listening(self, *_):
        yield self.events

    async def send(self, event):
        if self.is_away:
            self.is_away = False
            raise allot.Unavailable
        for each in self.simulator.send([event]):
            self.events.put_nowait(each)


@asynccontextmanager
async def opened(**fields):
    channel = Loopback()
    resolver = Resolver(channel, ASKING | fields, None)
    try:
        await resolver.open(5)
        yield channel, resolver
    finally:
        await resolver.close()


async def test_it_keeps_the_latest_64_and_a_late_report_spares_the_successor():
    async with opened(avoid=[f"old-{i}" for i in range(64)]) as (channel, resolver):
        first = resolver.resolved
        second, same = await asyncio.gather(resolver.avoid(first), resolver.avoid(first))

        assert await resolver.avoid(first) == second == same
        assert [*channel.cell.allocations] == [second.allocation]
        assert resolver.avoided == (*[f"old-{i}" for i in range(1, 64)], first.allocation)
    assert channel.cell.resolves == {}
    assert resolver.resolved is None


async def test_a_report_that_kafka_did_not_take_is_sent_again():
    async with opened(ttl=1) as (channel, resolver):
        first, channel.is_away = resolver.resolved, True

        assert (await resolver.avoid(timeout=60)).allocation != first.allocation


async def test_it_asks_again_when_events_may_have_been_missed():
    async with opened(ttl=1) as (channel, resolver):
        first = resolver.resolved
        channel.simulator.send([{"type": "remove_service", "name": "s"}, SERVICE])
        channel.breaks += 1

        async with asyncio.timeout(60):
            while resolver.resolved is first:
                await asyncio.sleep(0.01)
        assert [*channel.cell.allocations] == [resolver.resolved.allocation] != [first.allocation]


async def test_an_id_that_another_caller_takes_is_left_to_it():
    async with opened() as (channel, resolver):
        await channel.send(ASKING | {"token": "another"})
        await asyncio.sleep(0)

        with pytest.raises(allot.NotGranted, match="taken over"):
            await resolver.wait(5)
    assert channel.cell.resolves["q"].token == "another"
