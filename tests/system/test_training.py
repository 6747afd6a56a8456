"""A job's own command, its output, and the members of a gang, on real agents."""

import json
import sys

from allot.local.process import free_port
from tests.support.cell import allocate, eventually, node
from tests.support.machine import RUNS_COMMANDS, Machine

# The leader listens, and prints what each other member sends it.
MEMBER = """
import os, socket, time
env = os.environ
at = env["ALLOT_GANG_LEADER"], int(env["ALLOT_GANG_LEADER_PORT"])
own = " ".join(env[f"ALLOT_{n}"] for n in ("INDEX", "NODE", "SITE", "ATTEMPT", "GANG_PEERS"))
if env["ALLOT_INDEX"] == "0":
    server = socket.create_server(at)
    others = [server.accept()[0].makefile().read() for _ in range(int(env["ALLOT_COUNT"]) - 1)]
    print(own, *sorted(others), sep="\\n")
else:
    while (connection := socket.socket()).connect_ex(at):
        connection.close()
        time.sleep(0.02)
    connection.sendall(own.encode())
"""


def test_the_members_of_a_gang_meet_at_the_leaders_address_and_port(served):
    agents = []
    for number in (1, 2, 3):
        config = {"id": f"m{number}", "address": f"127.0.0.{number}", "site": "lab"}
        config |= {"state_dir": f"state-{number}", "resources": {"port": [free_port()]}}
        config["driver"] = {"command": [sys.executable, "-c", MEMBER]}
        (path := served.folder / f"node-{number}.json").write_text(json.dumps(config))
        agents.append(served.start("agent", "--config", str(path)))
    eventually(lambda: all("synced" in each.output for each in agents))

    served.run("submit", "train", "-n", 3, "--gang", "-r", "port=1", "--retries", 0)

    members = [served.expect("placed", "train", index=index) for index in range(3)]
    assert served.expect("closed", "train")["reason"] == "finished"
    peers = ",".join(each["address"] for each in members)
    assert served.run("logs", "train").splitlines() == [
        f"{each['index']} {each['node']} lab 1 {peers}" for each in members
    ]


def test_the_largest_gang_with_peers_is_published_and_listed(served):
    served.apply(node() | {"address": "gpu-node-0001.rack-01.cluster.example"})

    served.send(allocate("train") | {"count": 256, "gang": True})

    assert len(served.expect("placed", "train", index=255)["gang"]["peers"]) == 256
    served.send({"type": "sync", "id": "n1"})
    assert served.expect("assigned", last=True)["page"] > 1


def test_a_command_runs_and_its_output_is_found(served):
    Machine(served).start(driver=RUNS_COMMANDS)
    script = r'printf "attempt $ALLOT_ATTEMPT\n\033[31m%s\n" "$1"; exit 3'

    served.run("submit", "job", "--retries", 1, "--", "sh", "-c", script, "sh", "$HOME; *")

    first = served.expect("placed", "job")["allocation"]
    served.expect("closed", "job", reason="failed")
    assert served.run("logs", "job") == "attempt 2\n\\x1b[31m$HOME; *\n"
    assert served.run("logs", "job", "--allocation", first).startswith("attempt 1\n")
    for command in ("why", "history"):
        assert "  | attempt 2\n  | \\x1b[31m$HOME; *\n" in served.run(command, "job")
    for each in (served.folder / "state/logs").iterdir():
        each.unlink()
    elsewhere = served.run("logs", "job", code=1)
    assert str(served.folder / f"state/logs/{first}.log") in elsewhere
    assert "  | attempt 2" in elsewhere
    assert "look on the node m" in elsewhere


def test_output_is_followed_until_the_work_has_stopped(served):
    Machine(served).start(driver=RUNS_COMMANDS)
    script = "trap 'echo bye; exit' TERM; echo hello; while sleep 0.02; do :; done; sleep 600"
    served.run("submit", "job", "--", "sh", "-c", script)
    follower = served.start("logs", "job", "--follow")
    follower.wait_for(lambda: "hello" in follower.output)

    served.send({"type": "release", "id": "job"})

    eventually(lambda: follower.exit_code is not None)
    assert follower.exit_code == 0
    assert follower.output.endswith("bye\n")
