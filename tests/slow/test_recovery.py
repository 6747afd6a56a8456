"""The procedures of docs/deployment.md, with a real agent whose work must not restart."""

import json
import secrets
import signal
import subprocess
import time
from collections import Counter
from itertools import count

import pytest

from scheduler.events.durations import timestamp
from tests.support.cell import ROOT, allocate, eventually, node
from tests.support.dumps import write_keys
from tests.support.loads.mixed import MixedLoad
from tests.support.losses import empty_redis, keys_of
from tests.support.machine import Machine
from tests.support.storm import Storm

pytestmark = pytest.mark.usefixtures("apache_kafka")
RELEASES = {1: "0aa3d84", 2: "70ca85f"}  # By storage format.


@pytest.fixture
def own(with_redis, own_redis):
    return with_redis(own_redis.server.url), own_redis


def finish(cell, name):
    (cell.folder / f"{name}.exit").touch()
    return cell.expect("closed", name)


@pytest.mark.parametrize("has_backup", [True, False], ids=["from a backup", "from nothing"])
def test_a_restore_reruns_and_restarts_nothing(own, has_backup):
    cell, redis = own
    scheduler, machine = cell.serve(), Machine(cell)
    machine.start(resources={"slot": 3})
    cell.send(allocate("old", slot=1), allocate("done", slot=1))
    machine.started("old"), machine.started("done")
    if has_backup:
        redis.back_up(cell.redis)
    finish(cell, "done")
    cell.send(allocate("new", slot=2), allocate("waits", slot=1))
    machine.started("new")
    cell.expect("pending", "waits")
    eventually(
        lambda: all(
            '"started":true' in each for each in cell.redis.hvals(cell.prefix + "allocations")
        )
    )
    before = {e["request"]: e["allocation"] for e in cell.events if e["type"] == "placed"}
    scheduler.stop()
    keys = keys_of(cell)
    redis.replace()
    del cell.redis

    if not has_backup:
        assert "Run allot recover" in cell.run("serve", code=1)
    assert "Kafka has all that Redis lacks" in cell.run("recover", "--dry-run")
    assert "Recovered 2 allocations of 3 requests, still in epoch 1" in cell.run("recover")
    assert "nothing to recover" in cell.run("recover")
    assert keys_of(cell) == keys
    cell.run("check")
    cell.serve()

    finish(cell, "old")
    machine.started("waits")
    assert Counter(machine.story) == {f"{n} started": 1 for n in ("old", "done", "new", "waits")}
    assert before["new"] in cell.redis.hget(cell.prefix + "allocations", "new/0")
    assert {each["epoch"] for each in cell.events} == {1}
    assert "finished" in cell.run("why", "done")


def frames(cell):
    return [json.loads(dict(each.headers())["frame"]) for each in cell.read(cell.topics.commits)]


def recovered(cell):
    """Empties Redis, and returns the keys that it had and those that come back."""
    before = keys_of(cell)
    empty_redis(cell)
    cell.run("recover")
    return before, keys_of(cell)


def test_a_leader_catches_up_a_redis_that_starts_from_an_older_file(own):
    cell, redis = own
    scheduler = cell.serve()
    with Storm(cell, MixedLoad, 0.015) as storm:
        for _ in range(2):
            storm.await_events(100)
            redis.back_up(cell.redis)
            storm.await_events(100)
            redis.replace()
            storm.await_service()
        storm.finish()

    assert scheduler.output.count("restoring Redis from the commit log") == 2
    assert '"level": "error"' not in scheduler.output


def test_it_changes_nothing_if_the_log_is_not_whole(cell):
    scheduler = cell.serve()
    cell.apply(node(), allocate("a"))
    scheduler.stop()
    empty_redis(cell)
    cell.delete_records(cell.topics.commits, 2)

    assert "retention has deleted the last snapshot" in cell.run("recover", code=1)
    assert keys_of(cell) == {}


def test_a_leader_replaces_a_snapshot_that_retention_has_deleted(served):
    served.apply(node(), allocate("a"))
    served.await_log()
    scheduler = served.processes[0]

    served.delete_records(served.topics.commits, 2)

    scheduler.wait_for(lambda: "logged a snapshot" in scheduler.output)
    scheduler.stop()
    before, after = recovered(served)
    assert after == before


def test_it_names_a_cell_that_kafka_lacks(cell):
    assert "check --cell and --kafka" in cell.run("recover", code=1)
    assert cell.topics.commits not in cell.admin.list_topics(timeout=30).topics


def test_it_refuses_while_a_scheduler_runs(served):
    served.apply(node(), allocate("a"))

    for flags in ([], ["--dry-run"]):
        assert "a scheduler is running on this cell" in served.run("recover", *flags, code=1)


def test_a_run_with_every_feature_and_a_killed_leader_comes_back_key_for_key(cell):
    cell.add_tenant_topics("guest")
    scheduler = cell.serve()
    with Storm(cell, MixedLoad, 0.015) as storm:
        storm.await_events(500)
        scheduler.kill()
        scheduler = cell.serve()
        storm.await_events(500)
    tomorrow = {"start_at": timestamp(time.time() + 86_400), "run_for": 60}
    cell.send_as("guest", allocate("booked") | tomorrow)
    storm.await_service()
    eventually(lambda: cell.field("reservations", "booked"))
    scheduler.stop()

    before, after = recovered(cell)

    assert before.keys() >= {"reservations", "usage", "past_requests", "past_allocations"}
    assert after == before


def large(name, count):
    """A request that logs some 10 kB for each instance."""
    return allocate(name) | {"count": count, "gang": True, "meta": {"pad": secrets.token_hex(1500)}}


def test_snapshots_bound_the_log_and_entries_may_exceed_a_record(cell):
    scheduler = cell.serve()
    noise = [allocate(f"r{n}") | {"meta": {"pad": secrets.token_hex(1900)}} for n in range(900)]
    cell.apply(node(), *noise)
    cell.await_log()
    assert any(each.get("parts", 1) > 1 for each in frames(cell) if each["kind"] == "commits")

    for _ in range(3):
        snapshots = scheduler.output.count("logged a snapshot")
        while scheduler.output.count("logged a snapshot") == snapshots:
            cell.apply(large("churn", 500), {"type": "release", "id": "churn"})

    def begins_with_the_last_snapshot():
        found = frames(cell)  # Empty if its start is deleted during the read.
        return found and found[0]["offset"] == found[-1]["head"]["start"]

    eventually(begins_with_the_last_snapshot)
    scheduler.stop()

    parts = [each for each in frames(cell) if each["kind"] == "snapshot"]
    assert len(parts) == parts[0]["parts"] > 1
    before, after = recovered(cell)
    assert after == before


def test_a_half_written_snapshot_and_stray_records_are_not_used(cell):
    scheduler = cell.serve()
    cell.apply(node(), allocate("a"))
    scheduler.stop()
    last = frames(cell)[-1]
    half = last | {"kind": "snapshot", "parts": 2, "previous": last["offset"]}
    for value, frame in (
        (b"the first half", half | {"offset": last["offset"] + 1}),
        (b"a deposed leader's", last | {"kind": "commits"}),
        (b"no scheduler's", "junk"),
    ):
        cell.producer.produce(cell.topics.commits, value, headers={"frame": json.dumps(frame)})
    assert cell.producer.flush(60) == 0

    before, after = recovered(cell)
    assert after == before
    scheduler = cell.serve()
    cell.apply(allocate("b"))
    scheduler.stop()
    before, after = recovered(cell)
    assert after == before


def test_a_stray_record_does_not_depose_a_leader(served):
    served.apply(node())
    served.producer.produce(served.topics.commits, b"junk")

    served.apply(allocate("a"))

    served.expect("placed", "a")
    assert "dropping the cell" not in served.processes[0].output


def test_an_interrupted_restore_is_neither_read_nor_led(cell):
    scheduler = cell.serve()
    cell.apply(node(), allocate("a"))
    scheduler.stop()
    before = keys_of(cell)
    cell.redis.hset(cell.prefix + "meta", "restoring", 1)
    cell.redis.delete(cell.prefix + "allocations")

    assert "is being restored" in cell.run("nodes", code=1)
    cell.serve().stop()

    assert keys_of(cell)["allocations"] == before["allocations"]


def test_a_repair_reaches_the_log(served):
    served.apply(node(cpu=8), allocate("a", cpu=1))
    served.redis.hset(served.prefix + "node:n1", "used:cpu", 5)
    served.apply(allocate("b", cpu=1))  # So the log has the wrong total too.
    scheduler = served.processes[0]

    served.run("check", "--repair")

    scheduler.wait_for(lambda: scheduler.output.count('"leading"') == 2)
    scheduler.stop()
    before, after = recovered(served)
    assert (after, after["node:n1"]["used:cpu"]) == (before, "2")


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_format_gets_its_first_snapshot(cell, version):
    write_keys(cell.redis, cell.prefix, version)

    cell.serve().stop()

    before, after = recovered(cell)
    assert (after, after["meta"]["format"]) == (before, "3")
    assert after["pools"]
    (mark,) = {v for k, v in after["marks"].items() if k == "allot.dump.requests:0"}
    assert mark.startswith("11:1767607200000:")


def release(tmp_path, commit):
    """The variables with which `allot` is an earlier release."""
    (folder := tmp_path / "release").mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks commit {commit}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}


@pytest.mark.parametrize("version", RELEASES)
def test_a_rolling_upgrade_under_load_restarts_nothing(cell, tmp_path, version):
    cell.variables, machine, numbers = release(tmp_path, RELEASES[version]), Machine(cell), count()
    leader = cell.serve()
    standby = cell.serve(until="standing by")
    driver = machine.config["driver"] | {"keep_running": True}
    agent = machine.start(resources={"slot": 2}, driver=driver)
    cell.send(node("simulated", seat=10**6), allocate("a", slot=1), allocate("b", slot=1))
    machine.started("a"), machine.started("b")
    assert cell.redis.hget(cell.prefix + "meta", "format") == str(version)

    def under_load(step):
        """Requests come and go for as long as a step takes."""
        sent = []

        def load():
            sent.append(name := f"load-{next(numbers)}")
            cell.send(allocate(name, seat=1), *[{"type": "release", "id": n} for n in sent[-3:-2]])
            return step()

        eventually(load)
        cell.expect("placed", sent[-1])

    cell.variables = {}
    standby.stop()
    upgraded = cell.start("serve")
    under_load(lambda: "standing by" in upgraded.output)
    leader.send(signal.SIGTERM)
    under_load(lambda: '"leading"' in upgraded.output)
    under_load(lambda: cell.redis.hget(cell.prefix + "meta", "format") == "3")
    agent.stop()
    machine.start(driver={k: v for k, v in driver.items() if k != "keep_running"})
    cell.send(allocate("c", slot=1))
    finish(cell, "a")
    machine.started("c")

    assert Counter(machine.story) == {f"{name} started": 1 for name in "abc"}
    placed = {(e["request"], e["allocation"]) for e in cell.events if e["type"] == "placed"}
    assert len(placed) == len(dict(placed)) == next(numbers) + 3
    assert {e["reason"] for e in cell.events if e["type"] == "released"} <= {"released", "finished"}
    cell.run("check")
    upgraded.stop()
    before, after = recovered(cell)
    assert after == before
