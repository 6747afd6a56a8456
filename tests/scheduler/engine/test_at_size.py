"""Behaviour that shows only with many nodes or requests."""

import gc
import os
from collections import Counter
from itertools import count
from pathlib import Path
from random import Random

from allot.files.events import read_events
from benchmarks.traces import generate_matrix
from scheduler.events.limits import EVENT_BYTES
from scheduler.events.outbound import encode
from scheduler.model.options import EngineOptions
from tests.support.cell import allocate, node
from tests.support.chance import Chance
from tests.support.rig import TOKEN, Rig


def in_zone(zone):
    return {"constraints": [{"label": "zone", "op": "==", "value": zone}]}


def test_a_long_queue_delays_nobody_and_causes_no_flood(rig):
    rig.send(*(node(zone, cpu=4) | {"labels": {"zone": zone}} for zone in ("busy", "idle")))
    rig.send(allocate("filler", cpu=4) | in_zone("busy"))
    queued = rig.send(*(allocate(f"w{i}", cpu=1) | in_zone("busy") for i in range(10_000)))
    rig.wait(2)

    at_once = rig.send(allocate("new", cpu=3.5) | in_zone("idle"))
    later = rig.wait(10)

    assert Counter(each["type"] for each in queued) == {"pending": 10_000}
    assert [each["request"] for each in at_once if each["type"] == "placed"] == ["new"]
    assert 0 < len(at_once + later) <= 120


def test_a_request_is_told_at_most_once_a_second(rig):
    published = rig.send(allocate("a", cpu=1) | {"count": 100})
    for i in range(50):
        rig.now += 0.1
        published += rig.send(node(f"n{i}", cpu=1))
    published += rig.wait(2)

    told = [each for each in published if each["type"] == "pending"]
    assert len(told) <= 7
    assert told[-1]["unplaced"] == 50
    assert len({each["since"] for each in told}) == 1


def test_blocked_keeps_32_rows_and_one_for_the_rest(rig):
    rig.send(
        *(
            node(f"n{i}") | {"labels": {f"l{b}": "x" for b in range(7) if i >> b & 1}}
            for i in range(127)
        )
    )

    (pending,) = rig.send(
        allocate("a") | {"constraints": [{"label": f"l{b}", "op": "exists"} for b in range(7)]}
    )

    assert (len(pending["blocked"]), pending["blocked"][-1]) == (33, {"filters": [], "nodes": 95})
    assert [len(fix["relax"]) for fix in pending["fixes"]] == [1] * 7


def test_assigned_comes_in_pages(rig):
    rig.send(node(), allocate("a") | {"count": 2500, "meta": {"pad": "x" * 500}})

    pages = rig.send({"type": "sync", "id": "n1"})

    assert [page["last"] for page in pages] == [False] * (len(pages) - 1) + [True]
    assert sum(len(page["allocations"]) for page in pages) == 2500
    assert max(len(encode(page)) for page in pages) <= EVENT_BYTES


def test_a_large_gang_is_one_commit(rig):
    rig.send(*(node(f"n{i}", cpu=100) for i in range(50)))
    before = rig.batch

    published = rig.send(allocate("g", cpu=1) | {"gang": True, "count": 5000})

    assert (len(published), rig.batch) == (5000, before + 1)
    rig.check()


def test_costly_searches_that_fail_are_spread_over_steps_and_end(rig):
    rig.send(node(cpu=4000), {"type": "pool", "name": "seat", "resource": 3000})
    rig.send(allocate("low", cpu=1) | {"count": 3000, "pools": {"seat": 1}})
    before = rig.batch
    hopeless = [allocate(f"h{i}", cpu=5000 + i) | {"pools": {"seat": 1}} for i in range(200)]

    published = rig.send(*(each | {"priority": 1} for each in hopeless))

    assert Counter(each["type"] for each in published) == {"pending": 200}
    assert rig.batch > before + 1


def test_a_long_churn_leaves_memory_and_redis_flat(rig):
    chance, numbers = Chance(Random(0)), count()
    rig.options = EngineOptions(keep_history=0)
    rig.reload()

    def churn(rounds):
        for _ in range(rounds):
            name = f"x{next(numbers)}"
            own = [chance.node(name), *(chance.allocate(f"{name}-{i}") for i in range(5))]
            own += [{"type": "resolve", "id": name, "service": name, "ttl": 5}]
            rig.send(
                *(
                    each | {"tenant": name, "group": name, "ttl": 5} if "tenant" in each else each
                    for each in own
                )
            )
            rig.send(
                *({"type": "exited", "allocation": each} for each in list(rig.cell.allocations)[:2])
            )
            rig.now += 10
            rig.send({"type": "remove_node", "id": name})
        rig.wait(700, tick=350)
        for _ in range(10):  # As an idle leader does, once a second.
            rig.run(rig.store.renew(TOKEN))
        gc.collect()
        kinds = Counter(type(each).__name__ for each in gc.get_objects())
        return rig.redis.keys(rig.key("*")), {
            kind: kinds[kind]
            for kind in (
                "Node",
                "Request",
                "Resolve",
                "Allocation",
                "EquivalenceClass",
                "ItemState",
            )
        }

    (_, early), (keys, late) = churn(40), churn(300)

    assert set(keys) <= {rig.key("meta"), rig.key("lease")}
    assert all(late[kind] <= early[kind] + 50 for kind in late), (early, late)


def regions(tmp_path):
    """Made up, unless RTT_MATRIX names a real one."""
    if "RTT_MATRIX" in os.environ:
        return Path(os.environ["RTT_MATRIX"])
    return generate_matrix(tmp_path)


def test_callers_in_19_regions_get_the_nearest_instance_and_start_none_in_vain(rig, tmp_path):
    links = read_events([regions(tmp_path)])
    rtt = {(row["from"]["site"], to["site"]): to["rtt_ms"] for row in links for to in row["to"]}
    sites = sorted({source for source, _ in rtt})
    rig.send(
        *links,
        *(node(site) | {"site": site} for site in sites),
        {"type": "service", "name": "s", "perf": {"max_rtt_ms": 40}},
    )
    running = []
    for number, site in enumerate(Random(1).sample(sites * 3, 57)):
        was_served = any(rtt[site, each] <= 40 for each in running)

        *started, answer = rig.send(
            {"type": "resolve", "id": f"q{number}", "service": "s", "from": {"site": site}}
        )

        running += [each["node"] for each in started]
        assert len(started) == (not was_served)
        assert (
            answer["rtt_ms"]
            == rtt[site, answer["node"]]
            == min(rtt[site, each] for each in running)
            <= 40
        )
    assert 1 < len(running) < 19


def test_an_image_changes_under_3000_callers_with_none_left_unanswered():
    rig = Rig()
    service = {"type": "service", "name": "s", "replace_on_change": True}
    service |= {"callers_per_instance": 1500, "perf": {"reserve_mbps": 1}}
    link = {"type": "links", "from": {"site": "x"}, "to": [{"node": "n1", "bandwidth_mbps": 3000}]}
    ask = {"type": "resolve", "service": "s", "from": {"site": "x"}}
    rig.send(node(), link, service, *(ask | {"id": f"q{i}"} for i in range(3000)))

    published = rig.send(service | {"image": "v2"})

    assert Counter(each["type"] for each in published) == {
        "resolved": 3000,
        "placed": 2,
        "released": 2,
    }
    assert rig.field("link:site/x/node/n1", "free:mbps") == "0"
    rig.check()
