"""`allot drain --where`, on real servers."""

import shlex
import signal

import pytest
from typer.testing import CliRunner

from allot.cli import app
from tests.support.cell import allocate, eventually, node, whole_lines

ODD = "n2;$(touch x)"
# It notes each node, and fails while a file says so.
SCRIPT = 'cd "$0"; echo "$1" >> seen; [ "$1" = "$ALLOT_NODE" ] && [ ! -e "fail-$1" ]'


def in_rack(name):
    return node(name, cpu=1) | {"labels": {"rack": "r1"}}


def statuses(cell, *names):
    return [cell.field(f"node:{each}", "status") for each in names]


def test_a_rolling_drain_does_each_node_once_through_an_interrupt_and_a_failure(served):
    served.variables["XDG_STATE_HOME"] = str(served.folder)
    served.apply(in_rack("n1"), in_rack(ODD), in_rack("n3"), in_rack("n4"), node("other", cpu=1))
    there = [{"label": "node.id", "op": "==", "value": ODD}]
    served.apply(allocate("job", cpu=1) | {"run_for": "1h", "constraints": there})
    served.apply({"type": "cordon", "id": "n4"})
    command = shlex.join(["sh", "-c", SCRIPT, str(served.folder), "{node}"])
    roll = "drain", "--where", "rack=r1", "--at-a-time", "1", "--exec", command

    first = served.start(*roll)
    first.wait_for(lambda: f"{ODD}: waiting for job to finish, by" in first.output)
    first.send(signal.SIGTERM)
    eventually(lambda: first.exit_code is not None)
    assert "goes on from here" in first.output
    assert statuses(served, "n1", ODD, "n3") == ["ready", "draining", "ready"]

    served.apply({"type": "release", "id": "job"})
    (served.folder / f"fail-{ODD}").touch()
    assert f"the command for {ODD} exited with 1" in served.run(*roll, code=1)
    assert statuses(served, ODD, "n3") == ["draining", "ready"]

    (served.folder / f"fail-{ODD}").unlink()
    assert "left out n4" in served.run(*roll, code=1)
    assert statuses(served, ODD, "n3", "n4") == ["ready", "ready", "cordoned"]

    served.apply({"type": "uncordon", "id": "n4"})
    assert served.run(*roll).endswith("[4 of 4 nodes] all nodes are done\n")
    assert whole_lines(served.folder / "seen") == ["n1", ODD, ODD, "n3", "n4"]
    assert not (served.folder / "x").exists()


def test_with_no_command_each_uncordon_lets_the_next_node_drain(served):
    served.variables["XDG_STATE_HOME"] = str(served.folder)
    served.apply(*map(in_rack, ("n1", "n2", "n3")))

    roll = served.start("drain", "--where", "rack=r1", "--at-a-time", "2")
    roll.wait_for(lambda: all(f"allot uncordon {each}" in roll.output for each in ("n1", "n2")))
    assert statuses(served, "n1", "n2", "n3") == ["draining", "draining", "ready"]
    served.apply({"type": "uncordon", "id": "n2"})
    roll.wait_for(lambda: "allot uncordon n3" in roll.output)
    served.apply({"type": "uncordon", "id": "n1"}, {"type": "uncordon", "id": "n3"})

    eventually(lambda: roll.exit_code is not None)
    assert roll.exit_code == 0


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("n1 --where rack=r1", "NODE does not go with --where"),
        ("n1 --at-a-time 2", "add --where LABEL=VALUE"),
        ("--where rack", "write NAME=VALUE"),
        ("--where rack=r1 --at-a-time 0", "give 1 or more"),
        ("--where rack=r1 --exec no-such-program", "there is no program"),
        ("--where rack=r1 --exec \"sh -c 'echo {node}'\"", "must be a word of its own"),
    ],
)
def test_bad_flags_are_refused_before_any_server_is_reached(monkeypatch, flags, error):
    monkeypatch.setattr("allot.cli.cordon_commands.with_client", None)

    result = CliRunner().invoke(app, ["drain", *shlex.split(flags)])

    assert (result.exit_code, error in result.output) == (2, True), result.output
