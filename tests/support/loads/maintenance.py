"""A workload with `on_drain` and `max_unavailable`, and a judge of both through any fault."""

import json
from collections import defaultdict

from tests.support.checker import require
from tests.support.loads.plain import Load


class MaintenanceLoad(Load):
    """A request's name decides its terms. No drain here has a deadline, which would end work."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.finishing, self.one_at_a_time = set(), set()  # Tokens.
        self.started = set()

    def heartbeats(self):
        live = self.checker.live.items()
        new = [a for a, placed in live if placed.get("token") in self.one_at_a_time]
        new = [each for each in new if each not in self.started]
        self.started.update(new)
        return [*super().heartbeats(), *({"type": "started", "allocation": a} for a in new)]

    def event(self):
        event = super().event()
        if event["type"] == "cordon":
            return event | {"type": "drain"}
        if event["type"] == "allocate" and event["id"][-1] in "01":
            self.finishing.add(event["token"])
            return event | {"on_drain": "finish"}
        if event["type"] == "allocate" and event["id"][-1] in "234":
            self.one_at_a_time.add(event["token"])
            return event | {"gang": False, "count": 3, "max_unavailable": 1, "retries": "unlimited"}
        return event

    def check(self):
        super().check()
        reporting = {each["id"] for each in self.setting() if each.get("reports")}
        out = defaultdict(set)
        for event in map(json.loads, self.checker.values):
            kind, name, token = event["type"], event.get("request"), event.get("token")
            if kind == "released" and event["reason"] in ("drained", "replaced"):
                is_moved = event["reason"] == "drained" and token in self.finishing
                require(not is_moved, "work that finishes was moved", event)
                out[name].add(event["index"])
                is_over = token in self.one_at_a_time and len(out[name]) > 1
                require(not is_over, "too many are out at once", event)
            elif kind == "placed":
                if event["node"] not in reporting or event["allocation"] in self.started:
                    out[name].discard(event["index"])
            elif kind == "closed":
                out.pop(name, None)
