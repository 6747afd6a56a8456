import asyncio
import inspect
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest
from confluent_kafka import TopicPartition

import allot
from allot.common.errors import Unavailable
from allot.local.servers import KafkaServer
from tests.support.borrowing import is_alive
from tests.support.cell import allocate, node
from tests.support.transports import over_both

PHONE = {"resources": {"phone": 1}}


@over_both
async def test_leases(served, monkeypatch):
    async with served.client() as client:
        items = [allot.Item("p1", {"os": "ios"}), allot.Item("p2", {"os": "android"})]
        phones = allot.Resource("dynamic", items=items)
        await client.apply([node(phone=phones) | {"ttl": timedelta(hours=1)}])
        android = {"phone": allot.Items(1, where=[allot.Constraint("os", "==", "android")])}

        async with client.lease("a", resources=android, ttl=timedelta(seconds=20)) as lease:
            assert lease.env["ALLOT_RESOURCE_PHONE"] == "p2"
            with pytest.raises(allot.InvalidEvent, match="open with another token"):
                async with client.lease("a", **PHONE):
                    pass
            with pytest.raises(allot.NotGranted, match="timed_out"):
                async with client.lease(resources=android, wait=0.01):
                    pass
            with pytest.raises(allot.NoAnswer):
                async with client.lease(resources=android, timeout=0.05):
                    pass
            assert await client.renew_checked("a")
        assert lease.lost is None
        assert (await client.wait("a")).reason == "finished"
        assert not await client.renew_checked("a")
        assert await client.renew("a") is None

        with pytest.raises(KeyError):
            async with client.lease("a", **PHONE):
                raise KeyError
        assert (await client.wait("a")).reason == "failed"

        async def until_lost(disturb, **fields):
            async with client.lease(resources=android, **fields) as lease:
                await disturb(lease)
                await asyncio.Event().wait()

        with pytest.raises(allot.LeaseLost, match="released"):
            await until_lost(lambda lease: client.release(lease.id))
        with pytest.raises(allot.LeaseLost, match="preempted by urgent"):
            await until_lost(lambda _: client.submit("urgent", resources=android, priority=9))
        assert (await client.release_checked("urgent"))[1]
        assert not (await client.release_checked("urgent"))[1]
        assert await client.requests() == []

        async def cut_off(_):
            async def refuse(*_):
                raise Unavailable("away")

            monkeypatch.setattr(client._channel, "publish", refuse)

        with pytest.raises(allot.LeaseLost, match="no renewal"):
            await until_lost(cut_off, ttl=3)


@over_both
def test_the_sync_client(served):
    with served.sync_client() as client:
        client.apply([node(phone=["p1"])])

        with pytest.raises(KeyboardInterrupt), client.lease("a", **PHONE):
            raise KeyboardInterrupt
        assert client.wait("a").reason == "released"

        def lose():
            with client.lease("b", interrupt=False, **PHONE) as lease:
                lease.check()
                with client.follow(snapshot=True) as events:
                    client.release("b")
                    seen = [type(next(events)) for _ in range(3)]
                assert seen == [allot.Placed, allot.Released, allot.Closed]
                assert lease.wait_for_loss(30).reason == "released"

        with pytest.raises(allot.LeaseLost):
            lose()
        with client.lease("c", **PHONE) as lease:
            lease.set_result(3, "two tests failed")
        assert client.history("c").allocations[0].code == 3
    with pytest.raises(RuntimeError, match="closed"):
        client.renew("a")


@over_both
async def test_a_lost_lease_keeps_its_grant_until_its_block_has_stopped(served):
    async def stop_slowly(disturb):
        async with client.lease("a", ttl=5, **PHONE) as lease:
            fences.append(lease.fence)
            try:
                await disturb()
                await asyncio.Event().wait()
            finally:
                # For longer than its ttl, so only renewals can be keeping the grant.
                with pytest.raises(allot.NoAnswer, match="its client has not confirmed"):
                    await client.submit("next", priority=9, until_placed=True, timeout=6, **PHONE)

    async with served.client() as client:
        await client.apply([node(phone=["p1"])])
        fences = []
        for reason, disturb in {
            "released": lambda: client.release("a"),
            "preempted": lambda: client.submit("next", priority=9, **PHONE),
        }.items():
            with pytest.raises(allot.LeaseLost, match=reason):
                await stop_slowly(disturb)
            answer = await client.submit("next", priority=9, until_placed=True, **PHONE)
            fences.append(answer.placed[0].fence)
            await client.release("next")
    assert fences == sorted(set(fences))


async def test_a_block_may_use_its_grace_and_history_names_what_ended_it(served):
    async def outstay(name, **fields):
        async with client.lease(name, **fields, **PHONE) as lease:
            if lease.placed.grace:
                await lease.wait_for_notice()
                await asyncio.sleep(lease.seconds_left / 4)
                saved.append(name)
            await asyncio.Event().wait()

    async with served.client() as client:
        await client.apply([node(phone=["p1"])])
        saved = []
        for name, grace in (("warned", 6), ("unwarned", 0)):
            with pytest.raises(allot.LeaseLost, match="time_limit"):
                await outstay(name, run_for=3 + grace, grace=grace)
            assert (await client.history(name)).allocations[0].reason == "time_limit"
        assert saved == ["warned"]


async def test_a_late_confirmation_leaves_the_next_request_of_that_id_alone(served):
    async def be_replaced():
        async with client.lease("a", interrupt=False, **PHONE):
            await client.release("a")
            assert (await client.submit("a", **PHONE)).pending.cause == "handover"

    async with served.client() as client:
        await client.apply([node(phone=["p1"])])
        with pytest.raises(allot.LeaseLost):
            await be_replaced()
    served.expect("placed", "a", holder="client")
    assert "holder" not in served.expect("placed", "a")


def spin():
    while True:
        with suppress(Exception):
            time.sleep(0.01)


async def sleep_in_a_task(hold):
    with hold():
        await asyncio.sleep(600)


def within(hold, block):
    with hold():
        block()


def wait_for_a_process(hold):
    script = "setsid sleep 600 & echo $!; wait"
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as child:
        grandchild = child.stdout.readline()
        try:
            within(hold, child.wait)
        finally:
            child.kill()
            assert not is_alive(grandchild)


def in_a_thread(*call):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(*call).result()


BLOCKS = {
    "sleep": lambda hold: within(hold, lambda: time.sleep(600)),
    "subprocess": wait_for_a_process,
    "subprocess in a thread": lambda hold: in_a_thread(wait_for_a_process, hold),
    "except Exception": lambda hold: within(hold, spin),
    "task": lambda hold: asyncio.run(sleep_in_a_task(hold)),
    "thread": lambda hold: in_a_thread(within, hold, spin),
    "task in a thread": lambda hold: in_a_thread(asyncio.run, sleep_in_a_task(hold)),
}


def test_ordinary_code_is_interrupted_before_the_next_holder_starts(served):
    @contextmanager
    def hold():
        with client.lease(**PHONE):
            try:
                client.send(allocate(name, phone=1) | {"priority": 9})
                yield
            finally:
                causes.append(client.submit(name, priority=9, **PHONE).pending.cause)

    where, causes = served.settings, []
    with allot.SyncClient(where.kafka, where.redis, where.cell) as client:
        client.apply([node(phone=["p1"])])
        for number, (kind, block) in enumerate(BLOCKS.items()):
            name = f"urgent-{number}"
            with pytest.raises(allot.LeaseLost, match=f"preempted by {name}"):
                block(hold)
            assert causes.pop() == "handover", kind
            served.expect("placed", name)
            client.release(name)


def test_closing_the_client_stops_the_blocks_of_other_threads_first(served):
    def hold():
        with client.lease("a", **PHONE):
            try:
                has_begun.set()
                spin()
            finally:
                still_held.append(served.field("requests", "a"))

    where, has_begun, still_held = served.settings, threading.Event(), []
    with (
        ThreadPoolExecutor(1) as pool,
        allot.SyncClient(where.kafka, where.redis, where.cell) as client,
    ):
        client.apply([node(phone=["p1"])])
        holder = pool.submit(hold)
        assert has_begun.wait(60)

    assert "its client was closed" in str(holder.exception())
    assert still_held[0]
    served.expect("closed", "a", reason="failed")


def test_both_clients_have_the_same_calls():
    for name in (name for name in dir(allot.Client) if not name.startswith("_")):
        expected, found = (
            set(inspect.signature(getattr(each, name)).parameters)
            for each in (allot.Client, allot.SyncClient)
        )
        assert found == expected, name


def apply_to(state, event):
    if isinstance(event, allot.Placed):
        state[event.allocation] = (event.request, event.node, event.grants)
        state.pop(event.request, None)
    elif isinstance(event, allot.Released):
        del state[event.allocation]
    elif isinstance(event, allot.Pending):
        state[event.request] = event.since
    elif isinstance(event, allot.Closed):
        state.pop(event.request, None)


async def read(stream):
    state, later = {}, []
    async for event in stream:
        apply_to(state, event)
        later.append(event)
        if event.request == "end":
            return state, later[len(stream.snapshot.events) if stream.snapshot else 0 :]
    raise AssertionError


async def test_a_snapshot_under_load_joined_to_the_topic_equals_a_replay(served, servers):
    async def join():
        async with client.follow(snapshot=True) as stream:
            joined.release()
            return stream.snapshot, *await read(stream)

    async def churn(worker):
        number = 0
        while not is_over or number < 4:
            await client.submit(f"r{worker}-{number}", resources={"port": 1})
            await client.release(f"r{worker}-{number - 3}")
            number += 1

    async with served.client() as client:
        await client.apply([node(port={"kind": "dynamic", "ranges": [[1, 8]]})])
        is_over, joined, joiners = False, asyncio.Semaphore(0), []
        load = asyncio.gather(*map(churn, range(4)))
        for _ in range(4):
            await client.release("pace")
            joiners.append(asyncio.create_task(join()))
            await asyncio.wait_for(joined.acquire(), 30)
        is_over = True
        await load
        await client.release("end")
        async with client.follow(from_start=True) as stream:
            replayed, everything = await read(stream)
        assert not stream.has_missed

        for snapshot, state, later in await asyncio.gather(*joiners):
            assert state == replayed
            assert later == everything[snapshot.seq :]
        assert snapshot.placed

        if isinstance(servers.kafka, KafkaServer):
            first = TopicPartition(served.topics.placements, 0, 5)
            for deleted in served.admin.delete_records([first]).values():
                deleted.result()
            with pytest.warns(allot.EventsMissed, match="past retention"):
                async with client.follow(from_start=True) as stream:
                    assert stream.has_missed
