import json
import signal
import socket

import pytest

from tests.support.cell import allocate, eventually, node

NODES = """
- {type: node, id: n1, labels: {zone: a}, resources: {cpu: 4, gpu: [g0], io: {kind: ratio}}}
- {type: node, id: n2, labels: {zone: b}, resources: {cpu: 2}}
"""


def test_a_session_at_the_terminal(served):
    assert served.run("apply", "-", stdin=NODES) == "applied 2 node\n"
    assert "a/0 on n1  cpu=3 gpu=g0" in served.run("submit", "a", "-r", "cpu=3", "-r", "gpu=[g0]")
    assert "1 lacks cpu" in served.run("submit", "b", "-r", "cpu=2", "-c", "zone==a", code=3)
    assert "did you mean" in served.run("submit", "c", "-r", "memory=512", code=4)

    why = served.run("why", "b", "--node", "n1")
    assert "number 1 of 1 in the queue: not yet" in why
    assert "ask for cpu 1   opens 1 node" in why
    assert "held by a (3)" in why
    assert "ranked first by: the strategy pack" in served.run("why", "a")
    assert "cpu 1/4" in served.run("nodes")
    assert "g0: a/0" in served.run("nodes", "n1")
    assert [each["id"] for each in served.json("requests", "--pending")] == ["b"]

    assert served.run("release", "a") == "closed   a: released\n"
    assert served.json("why", "b")["allocations"][0]["node"] == "n1"
    counts = {"nodes": 2, "allocations": 1, "stopping": 0}
    assert served.json("check") == counts | {"ok": True, "differences": []}

    terms = {"on_time_limit": "requeue", "on_drain": "move", "max_unavailable": 1}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in terms.items()]
    served.run("submit", "d", "-r", "cpu=1", "--run-for=1h", "--prefer-same=zone", *flags)
    body = json.loads(served.field("requests", "d"))["body"]
    assert body.items() >= (terms | {"prefer_same": ["zone"]}).items()


def test_quotas_pools_and_services(served):
    served.apply(node(cpu=4) | {"site": "x"}, {"type": "service", "name": "s", "image": "s:1"})
    served.run("pool", "seat", "2")
    served.run("quota", "ml", "seat=1", "cpu=2")

    answer = served.json("submit", "a", "-n", "2", "--tenant", "ml", "--pool", "seat=1", code=3)

    assert answer["pending"]["cause"] == "quota"
    assert served.run("quotas").split()[-4:] == ["ml", "seat", "1", "1"]
    assert "1/2" in served.run("pools")
    assert served.json("lookup", "s")["image"] == "s:1"
    assert "s on n1 (0 ms, new)" in served.run("resolve", "s", "--node", "n1")
    assert served.json("services")[0]["instances"][0]["resolves"] == 1


def test_two_changes_to_a_quota_that_no_scheduler_has_read_both_hold(cell):
    scope = "gpu=1 where model in A100,H100 and zone==a"
    cell.run("quota", "ml", "gpu=4", "cpu=2", "--max-priority", "0", "--scoped-limit", scope)
    change = cell.start("quota", "ml", "-g", "gpus=2", "--weight", "2", "--clear", "limits.cpu")
    eventually(lambda: change.exit_code == 0)
    cell.serve()
    cell.apply()

    (view,) = cell.json("quotas")

    assert 'no node or pool offers "gpus"' in change.output
    assert (view["limits"], view["guaranteed"]) == ({"gpu": 4}, {"gpus": 2})
    assert (view["weight"], view["max_priority"]) == (2, 0)
    assert view["scoped_limits"][0]["name"] == "gpu with model in [A100, H100] and zone == a"


def test_one_bad_event_sends_nothing(served, tmp_path):
    (tmp_path / "a.yaml").write_text(NODES + "- type: allocate\n  id: a\n  cuont: 2\n")

    assert "a.yaml:6: cuont: unknown field" in served.run("apply", tmp_path / "a.yaml", code=4)
    served.apply()
    assert served.json("nodes") == []


def test_apply_reports_what_only_the_cell_can_reject(served):
    served.apply(allocate("a"))

    output = served.run("apply", "-", stdin=json.dumps(allocate("a") | {"tenant": "x"}), code=4)

    assert "rejected a: tenant" in output


def test_plan_shows_victims_and_changes_nothing(served, tmp_path):
    served.apply(node(cpu=1))
    served.apply(allocate("low", cpu=1))
    before = served.field("meta", "batch")

    urgent = served.run("plan", "-", stdin=json.dumps(allocate("high", cpu=1) | {"priority": 1}))
    drain = served.run("plan", "-", stdin='{"type": "drain", "id": "n1"}')

    assert urgent.startswith("released low/0 from n1: preempted by high\nplaced   high/0 on n1")
    assert "fit nowhere else" in drain
    assert served.field("meta", "batch") == before


def test_drain_waits_with_progress_and_watch_shows_it(served):
    served.apply(node(cpu=2))
    served.apply(allocate("a", cpu=1), allocate("b", cpu=1))
    served.apply(node("n2", cpu=1))
    watch = served.start("watch", "--from-start", "--request", "b")

    drain = served.start("drain", "n1", "--wait")
    drain.wait_for(lambda: "waiting for room for b" in drain.output)
    served.send(node("n3", cpu=1))
    drain.wait_for(lambda: drain.exit_code == 0)

    assert "[2/2] placed   b/0 on n3" in drain.output
    assert drain.output.endswith("n1 is empty\n")
    watch.wait_for(lambda: "b/0 on n3" in watch.output)
    assert "a/0" not in watch.output


def test_what_outlasts_a_command_is_said(served):
    served.apply(node(), {"type": "cordon", "id": "typo"})
    served.apply(allocate("a"))
    drain, nodes = served.start("drain", "n1", "--wait"), served.start("nodes")
    drain.wait_for(lambda: "waiting for room" in drain.output)

    drain.send(signal.SIGINT)

    eventually(lambda: drain.exit_code is not None and nodes.exit_code is not None)
    assert "goes on until allot uncordon" in drain.output
    assert "until uncordon: typo" in nodes.output


def test_users_text_never_reaches_the_terminal_raw(served):
    served.apply(node("[bold]n\u202e") | {"labels": {"note": "\x1b[2J\x9b"}})

    shown = served.run("nodes", "[bold]n\u202e") + served.run("nodes", "--json")

    assert "[bold]n" in shown
    assert not set(shown) & set("\x1b\x9b\u202e")


def test_what_a_script_must_not_take_for_success(served):
    assert "there is no node" in served.run("drain", "typo", "--wait", code=1)
    assert "is not open" in served.run("renew", "gone", code=5)
    assert "stays queued" in served.run("submit", "--until-placed", "--timeout", "8", code=3)


def test_a_port_that_cannot_be_is_bad_usage(cell):
    assert "HOST:PORT" in cell.run("submit", "a", "--kafka", "127.0.0.1:99999", code=2)


def test_with_no_scheduler(cell):
    assert cell.run("cordon", "n1") == "sent 1 cordon\n"
    assert "allot serve" in cell.run("submit", "a", "--timeout", "5", code=1)


@pytest.mark.parametrize(
    ("arguments", "server"),
    [
        (["submit", "a"], "Kafka"),
        (["watch"], "Kafka"),
        (["nodes"], "Redis"),
        (["cordon", "n"], "Redis"),
    ],
)
def test_a_server_that_is_away_is_one_line(cell, arguments, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        flags = ["--kafka", address, "--redis", f"redis://user:secret@{address}"]

        message = cell.run(*arguments, *flags, code=1)

    assert message.startswith(f"allot: {server} at {address} does not answer")
    assert message.count("\n") == 1
    assert "secret" not in message
