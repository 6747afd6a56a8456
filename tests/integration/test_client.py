import asyncio
from datetime import timedelta
from functools import partial

import pytest

import allot
from tests.support.cell import allocate, node
from tests.support.transports import over_both


async def test_answers(served):
    async with served.client() as client:
        await client.apply([node(cpu=2)])

        partly = await client.submit("a", count=3, resources={"cpu": 1})
        whole = await client.submit("a", count=2, resources={"cpu": 1})
        with pytest.raises(allot.InvalidEvent, match="tenant: the open request belongs to"):
            await client.submit("a", tenant="other")
        with pytest.raises(allot.InvalidEvent, match=r"resources\.cpu"):
            await client.submit("b", resources={"cpu": -1})
        with pytest.raises(allot.NoAnswer, match="still waits: it waits for cpu"):
            await client.submit("b", resources={"cpu": 1}, until_placed=True, timeout=8)
        gave_up = await client.submit("c", resources={"cpu": 1}, wait=0.1, until_placed=True)
        patient = asyncio.create_task(client.submit("b", resources={"cpu": 1}, until_placed=True))
        released = await client.release("a")

        assert (partly.status, len(partly.placed), partly.pending.unplaced) == ("pending", 2, 1)
        assert (whole.status, [each.index for each in whole.placed]) == ("placed", [0, 1])
        assert (gave_up.status, gave_up.closed.reason) == ("closed", "timed_out")
        assert released.closed.reason == "released"
        assert (await patient).placed[0].grants["cpu"].amount == 1
        assert [each.request for each in await client.sync("n1")] == ["b"]


async def test_a_holder_whose_lock_expired_cannot_end_the_next_holders(served):
    async with served.client() as late, served.client() as holder, served.client() as operator:
        await late.apply([node()])
        await late.submit("lock", create_only=True, ttl=0.2)
        assert (await late.wait("lock")).reason == "expired"
        await holder.submit("lock", create_only=True)

        for call in (late.release, late.renew_checked, partial(late.update, set={"priority": 1})):
            with pytest.raises(allot.InvalidEvent, match="another token"):
                await call("lock")
        with pytest.raises(allot.InvalidEvent, match="another token"):
            await operator.submit("lock", priority=1)

        assert await holder.renew_checked("lock")
        assert await late.renew_checked("lock", force=True)
        assert (await operator.submit("lock", priority=1, force=True)).status == "placed"
        assert (await operator.release_checked("lock"))[1]


async def test_only_the_owners_release_confirms(served):
    phone = {"resources": {"phone": 1}, "holder": "client"}
    async with served.client() as owner, served.client() as operator:
        await owner.apply([node(phone=["p1"])])
        await owner.submit("a", **phone)
        await operator.release("a")
        assert (await operator.submit("b", **phone)).pending.cause == "handover"

        await owner.release("a")
        second = await asyncio.to_thread(served.expect, "placed", "b")
        await owner.release("b")
        assert (await owner.submit("c", **phone)).pending.cause == "handover"
        await owner.confirm(second["allocation"])

        await asyncio.to_thread(served.expect, "placed", "c")


async def test_a_second_submit_is_a_new_run_but_a_late_copy_is_not(served, monkeypatch):
    async with served.client() as client:
        await client.apply([node()])
        first = (await client.submit("a")).placed[0]
        await client.exited(first.allocation)
        await client.wait("a")
        second = (await client.submit("a")).placed[0]
        await client.release("a")
        assert second.fence > first.fence
        assert (await client.submit("a", token=second.token)).closed.reason == "released"

        publish = client._channel.publish

        async def lose_the_receipt(*events):
            await publish(*events)
            raise allot.Unavailable("away")

        with monkeypatch.context() as patch:
            patch.setattr(client._channel, "publish", lose_the_receipt)
            with pytest.raises(allot.Unavailable):
                await client.submit("b")
        await client.exited((await asyncio.to_thread(served.expect, "placed", "b"))["allocation"])
        await client.wait("b")

        assert (await client.submit("b")).closed.reason == "finished"
        assert (await client.submit("b")).status == "placed"


async def test_updates_keep_each_others_changes(served):
    async with served.client() as client:
        await client.submit("a", resources={"cpu": 1}, run_for="1h", retries="unlimited")

        await asyncio.gather(
            client.update("a", set={"priority": 3, "ttl": timedelta(hours=1)}),
            client.update("a", set={"count": 2}, clear=["run_for"]),
        )

        with pytest.raises(allot.InvalidEvent, match="fails at count"):
            await client.update("a", set={"count": 0})
        with pytest.raises(allot.InvalidEvent, match="not an open request"):
            await client.update("gone", set={"count": 2})
        (shown,) = await client.requests()
    assert (shown.priority, shown.count, shown.run_for) == (3, 2, None)


async def test_an_answer_finds_a_caller_who_wrote_numbers_loosely(served):
    async with served.client() as client:
        await client.apply([node(1, cpu=2)])

        answer = await client.submit(7, count="2", token=5, resources={"cpu": 1}, timeout=60)

        assert [each.request for each in answer.placed] == ["7", "7"]
        assert len(await client.sync(1, timeout=60)) == 2


@over_both
async def test_many_calls_at_once_each_get_their_own_answer(served):
    async with served.client() as client:
        await client.apply([node(port={"kind": "dynamic", "ranges": [[1, 300]]})])

        answers = await asyncio.gather(
            *(client.submit(f"r{i}", resources={"port": 1}) for i in range(300))
        )

    assert [each.placed[0].request for each in answers] == [f"r{i}" for i in range(300)]
    assert len({each.placed[0].grants["port"].items for each in answers}) == 300


@over_both
async def test_operators_calls(served):
    async with served.client() as client, client.follow() as events:
        await client.set_pool("seat", 2)
        await client.set_quota("ml", {"seat": 1})
        await client.set_quota("ml", max_priority=5, update=True)
        await client.cordon("n2")
        await client.apply([node(), node("n2"), {"type": "remove_quota", "tenant": "nobody"}])
        answer = await client.submit("a", tenant="ml", count=2, pools={"seat": 1}, ttl="1h")
        await client.renew("a")
        await client.uncordon("n2")
        await client.drain("n1", deadline="1m")
        moved = await anext(e async for e in events if isinstance(e, allot.Placed) and e.replaces)
        await client.started(moved.allocation)
        await client.exited(moved.allocation, ok=False)
        failed = await anext(e async for e in events if isinstance(e, allot.Released))

    assert (answer.pending.cause, moved.node, failed.reason) == ("quota", "n2", "failed")


async def test_follow_drops_repeats_and_what_it_does_not_know(served):
    served.apply(node(), allocate("a"))
    served.expect("placed", "a")
    async with served.client() as client, client.follow(from_start=True) as events:
        for value in (served.records[0].value(), b"junk", b'{"type": "new", "epoch": 1, "seq": 1}'):
            served.producer.produce(served.topics.placements, value, partition=0)
        served.send()
        await client.send(allocate("b"))
        stream = aiter(events)

        found = [await anext(stream) for _ in range(len(served.events) + 1)]

    assert [each.seq for each in found] == list(range(1, len(found) + 1))
    assert found[-1].request == "b"


async def test_lookup_allocates_nothing_and_resolve_does(served):
    needs = {"allocation": {"resources": {"cpu": 1}}, "perf": {"max_rtt_ms": 5}}
    async with served.client() as client:
        await client.apply(
            [node(cpu=1), {"type": "service", "name": "s", "image": "s@sha256:1"} | needs]
        )

        entry = await client.lookup("s")
        assert served.field("node:n1", "free:cpu") == "1"
        answer = await client.resolve("s", node="n1")

        assert await client.lookup("other") is None
    assert (needs | {"image": "s@sha256:1"}).items() <= entry.items()
    assert (answer.status, answer.resolved.node, answer.resolved.rtt_ms) == ("resolved", "n1", 0)
