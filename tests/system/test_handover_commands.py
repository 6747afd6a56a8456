"""Second runs, false successes and handovers, through the commands on real servers."""

import json
import re

import pytest
from confluent_kafka.admin import NewTopic

from consumers.partitioning import partition_for
from tests.integration.test_http import get
from tests.support.cell import allocate, eventually, node, whole_lines

REPORTING = node(gpu=["g0"]) | {"reports": True}


def start_agent(cell):
    """Its driver notes each start in a file, and exits once a file has its request's name."""
    script = 'echo "$ALLOT_REQUEST" >> starts; until [ -e "$ALLOT_REQUEST" ]; do sleep 0.02; done'
    command = json.dumps(["sh", "-c", f"cd {cell.folder}; {script}"])
    config = cell.folder / "node.toml"
    config.write_text(f'id = "n1"\n[resources]\nslot = 2\n[driver]\ncommand = {command}\n')
    cell.variables["XDG_STATE_HOME"] = str(cell.folder)
    cell.start("agent", "--config", str(config))
    eventually(lambda: cell.field("node:n1", "status") == "ready")


def starts(cell):
    return whole_lines(cell.folder / "starts")


def may_finish(cell, *names):
    for name in names:
        (cell.folder / name).touch()


def test_two_updates_at_once_both_take_effect(cell):
    scheduler = cell.serve()
    cell.apply(node(cpu=4))
    cell.run("submit", "a", "-r", "cpu=1")
    topic = cell.topics.inputs["requests"]
    first = cell.start("update", "a", "--priority", "5", "--meta", "x=1")
    second = cell.start("update", "a", "--run-for", "1h", "--meta", "y=2")

    eventually(lambda: None not in (first.exit_code, second.exit_code))

    view = cell.json("why", "a")
    assert (first.exit_code, second.exit_code, scheduler.exit_code) == (0, 0, None)
    assert (view["priority"], view["run_for"], view["meta"]) == (5, 3600, {"x": "1", "y": "2"})
    # Each sent only its own fields, so no order of the two could have lost one.
    sent = [json.loads(each.value()) for each in cell.read(topic)]
    fields = sorted(sorted(each["set"]) for each in sent if each["type"] == "update")
    assert fields == [["meta", "priority"], ["meta", "run_for"]]


def test_a_second_submit_runs_again_unless_it_repeats_a_token(served):
    start_agent(served)
    may_finish(served, "job")

    for flags in ([], ["--token", "t"], ["--token", "t"]):
        answer = served.run("submit", "job", "-r", "slot=1", *flags)
        served.run("wait", "job")
    assert (answer, len(starts(served))) == ("closed   job: finished\n", 2)

    for _ in range(2):
        served.run("submit", "job", "-r", "slot=1")
        served.run("wait", "job")
    assert len(starts(served)) == 4


def test_a_late_copy_of_a_released_request_runs_nothing(served):
    start_agent(served)
    served.send(request := allocate("job", slot=1) | {"token": "t"})
    eventually(lambda: starts(served))
    served.run("release", "job")
    served.expect("closed", "job")

    served.send(request)

    assert served.expect("closed", "job")["reason"] == "released"
    assert (served.field("requests", "job"), len(starts(served))) == (None, 1)


def test_an_array_that_dropped_instances_is_no_success(served):
    start_agent(served)
    served.run("submit", "report", "--after", "array", code=3)
    served.run("submit", "array", "-n", "10", "-r", "slot=1", "--wait", "1s", code=3)
    eventually(lambda: served.json("why", "array")["unplaced"] == 0)

    may_finish(served, "array", "report")

    assert "array: timed_out (2 finished)" in served.run("wait", "array", code=5)
    assert "report: dependency_failed" in served.run("wait", "report", code=5)
    assert starts(served) == ["array", "array"]


def test_an_exit_after_the_notice_of_a_time_limit_is_no_success(served):
    served.apply(REPORTING)
    served.run("submit", "a", "-r", "gpu=1", "--run-for", "5m", "--grace", "299s")

    served.send({"type": "exited", "allocation": served.expect("evicting", "a")["allocation"]})

    assert "a: failed" in served.run("wait", "a", code=6)


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_file_applied_again_runs_its_jobs_in_the_order_of_their_dependencies(cell, partitions):
    assert partition_for(b"sum", 3) != partition_for(b"prep", 3)
    for made in cell.admin.create_topics(
        [NewTopic(cell.topics.inputs["requests"], partitions)]
    ).values():
        made.result()
    cell.serve()
    start_agent(cell)

    def jobs(version):
        total = allocate("sum", slot=1) | {"after": [{"request": "prep"}]}
        return json.dumps([total, allocate("prep", slot=1) | {"meta": {"version": version}}])

    may_finish(cell, "prep", "sum")
    cell.run("apply", "-", stdin=jobs("1"))
    cell.run("wait", "sum")
    (cell.folder / "prep").unlink()

    planned = json.loads(cell.run("plan", "-", "--json", stdin=jobs("2")))["events"]
    cell.run("apply", "-", stdin=jobs("2"))

    assert [(e["type"], e["request"]) for e in planned] == [("placed", "prep"), ("pending", "sum")]
    assert cell.json("why", "sum")["waiting"]["cause"] == "dependency"
    may_finish(cell, "prep")
    cell.run("wait", "sum")
    cell.run("apply", "-", stdin=jobs("2"))  # Unchanged jobs run again too.
    cell.run("wait", "sum")
    assert starts(cell) == ["prep", "sum"] * 3


def test_a_plan_of_a_node_event_that_has_only_labels(served):
    start_agent(served)
    served.apply(node("n2", cpu=4, gpu=["g0"]))

    def labels(name):
        return json.dumps({"type": "node", "id": name, "labels": {"rack": "a"}})

    assert "rejected n1: machine: " in served.run("plan", "-", stdin=labels("n1"))
    assert "rejected n1: machine: " in served.run("apply", "-", stdin=labels("n1"), code=4)
    assert served.field("node:n1", "capacity:slot") == "2"
    planned = served.run("plan", "-", stdin=labels("n2"))
    assert "n2 loses all its resources (cpu, gpu)" in planned
    assert planned.endswith("Plan: 1 node changed. Nothing was changed.\n")


@pytest.mark.parametrize("subject", [["n1"], ["n1", "--item", "g0"]], ids=["node", "item"])
def test_a_drain_waits_until_an_operator_confirms(cell, subject):
    scheduler = cell.serve("--http", "0")
    cell.apply(REPORTING)
    allocation = cell.json("submit", "a", "-r", "gpu=1")["placed"][0]["allocation"]
    assert "still runs" in cell.run("confirm", allocation, code=1)

    drain = cell.start("drain", *subject, "--deadline", "0", "--wait")
    drain.wait_for(lambda: f"released work to stop: a/0 ({allocation}," in drain.output)
    cell.run("release", "a")

    for name, status in (("a", "closed"), (allocation, "stopping")):
        view = get(scheduler, f"api/why?id={name}")[1]
        assert (view["status"], view["stopping_total"]) == (status, 1)
    assert (cell.json("check")["stopping"], drain.exit_code) == (1, None)
    assert cell.run("confirm", allocation) == f"confirmed {allocation}: a/0 on n1\n"
    eventually(lambda: drain.exit_code is not None)
    assert drain.exit_code == 0


def test_submit_reports_a_handover_only_if_it_lasts(served):
    served.apply(REPORTING)
    allocation = served.json("submit", "a", "-r", "gpu=1")["placed"][0]["allocation"]
    served.run("release", "a")
    assert f"allot confirm {allocation}" in served.run("submit", "slow", "-r", "gpu=1", code=3)
    served.run("release", "slow")

    submit = served.start("submit", "b", "-r", "gpu=1")
    served.expect("pending", "b", cause="handover")
    served.send({"type": "exited", "allocation": allocation})

    eventually(lambda: submit.exit_code is not None)
    assert (submit.exit_code, submit.output) == (0, "placed   b/0 on n1  gpu=g0\n")


def test_a_client_holder_gives_back_with_its_token(served):
    served.apply(node(gpu=["g0"]))
    submit = served.start("submit", "a", "-r", "gpu=1", "--holder", "client")
    eventually(lambda: submit.exit_code == 0)

    served.run("release", "a")
    assert [each["handover"]["holder"] for each in served.json("stopping")] == ["client"]
    served.run(*re.search(r"allot (release .*)", submit.output)[1].split())

    assert served.run("stopping") == "nothing is stopping\n"


def test_a_lock_obeys_its_token_and_an_operator(served):
    served.apply(node(cpu=2))
    served.run("submit", "lock", "--create-only", "--token", "mine", "--ttl", "1h")

    assert "is empty" in served.run("release", "lock", "--token", "", code=2)
    assert "--force" in served.run("submit", "lock", "-r", "cpu=1", code=4)
    for command in (["release"], ["renew"], ["update", "--priority", "1"]):
        assert "another token" in served.run(*command, "lock", "--token", "theirs", code=4)
    served.run("update", "lock", "--priority", "2")
    served.run("renew", "lock")
    assert "cpu=1" in served.run("submit", "lock", "-r", "cpu=1", "--force")
    assert "(a lock)" in served.run("requests")
    assert served.run("release", "lock") == "closed   lock: released\n"
