"""A real agent, whose driver notes what it runs."""

import json
import os
import sys

from tests.support.cell import eventually, whole_lines

SHORT_TTL = 6  # Seconds. A live agent on a busy machine must not miss it.
RUNS_COMMANDS = {"run_commands": True} | ({"user": "nobody"} if os.geteuid() == 0 else {})
# Notes its start and end. `meta` tells it to exit, to hold a port, or to be slow to stop.
DRIVER = """
import json, os, signal, socket, subprocess, sys, time
placed = json.load(sys.stdin)
meta = placed["meta"]
def note(what):
    entry = {"what": what, "request": placed["request"], "pid": os.getpid()}
    entry |= {"env": dict(os.environ), "cores": sorted(os.sched_getaffinity(0))}
    with open("notes", "ab", buffering=0) as notes:
        notes.write(json.dumps(entry).encode() + b"\\n")
def stop(*_):
    time.sleep(float(meta.get("linger", 0)))
    note("stopped")
    os._exit(0)
signal.signal(signal.SIGTERM, stop)
if "port" in placed["grants"]:
    server = socket.create_server(("127.0.0.1", int(os.environ["ALLOT_RESOURCE_PORT"])))
if "child" in meta:
    subprocess.Popen(["sleep", "600"])
note("started")
while not os.path.exists(placed["request"] + ".exit"):
    time.sleep(0.02)
sys.exit(int(meta.get("code", 0)))
"""


class Machine:
    def __init__(self, cell):
        self.cell, self.path = cell, cell.folder / "node.json"
        self.config = {"id": "m", "address": "127.0.0.1", "state_dir": "state", "resources": {}}
        self.config["driver"] = {"command": [sys.executable, "driver.py"], "grace": 30}
        (cell.folder / "driver.py").write_text(DRIVER)

    def save(self, **changes):
        self.config |= changes
        (draft := self.path.with_suffix(".new")).write_text(json.dumps(self.config, indent=1))
        draft.rename(self.path)  # A running agent must not read half of it.

    def start(self, *flags, **changes):
        self.save(**changes)
        agent = self.cell.start("agent", "--config", str(self.path), *flags)
        agent.wait_for(lambda: "synced" in agent.output)
        return agent

    @property
    def notes(self):
        return [json.loads(line) for line in whole_lines(self.cell.folder / "notes")]

    @property
    def story(self):
        return [f"{each['request']} {each['what']}" for each in self.notes]

    def started(self, request):
        wanted = (request, "started")
        return eventually(
            lambda: next((n for n in self.notes if (n["request"], n["what"]) == wanted), None)
        )
