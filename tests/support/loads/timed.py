"""Workloads with times and dependencies, and a judge of their times through any fault."""

import json
from collections import defaultdict
from math import inf

from scheduler.events.durations import timestamp
from tests.support.checker import require
from tests.support.loads.plain import Load
from tests.support.timekeeper import SLACK, seconds


class TimedLoad(Load):
    """The usual load, with graces, and with limited jobs and bookings that are never changed."""

    codes = 0, 0, 1  # The exit codes that jobs draw from.

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.timed, self.closed_nodes = {}, set()
        self._unreleased = []

    def heartbeats(self):
        """The nodes report the end of some jobs as well."""
        exits = [
            {"type": "exited", "allocation": name, "code": self.random.choice(self.codes)}
            for name, placed in self.checker.live.items()
            if placed["request"] in self.timed and self.random.random() < 0.2
        ]
        return [*super().heartbeats(), *exits]

    def event(self):
        if len(self._unreleased) > 8 * len(self.nodes):
            return self._give_up(self._unreleased.pop(0))
        event = self._timed() if self.random.random() < 0.3 else super().event()
        if event["type"] in ("cordon", "drain"):
            self.closed_nodes.add(event["id"])
            window = {
                "start_at": timestamp(self.clock() + 8),
                "until": timestamp(self.clock() + 9000),
            }
            event |= self.random.choice([{}, window])
        elif event["type"] == "allocate" and "grace" not in event and event["id"][-1] in "012":
            event["grace"] = 4
        return event

    def ending(self):
        """A second `uncordon` cancels what is only planned."""
        releases = [self._give_up(name) for name in self._unreleased]
        return [*({"type": "uncordon", "id": n} for n in self.nodes), *releases, *super().ending()]

    def check(self):
        super().check()
        events = [*map(json.loads, self.checker.values)]
        _check_times(self, events)
        _check_dependencies(self, events)

    def _give_up(self, name):
        return {"type": "release", "id": name, "token": self._token()}

    def _open_timed(self, name, body):
        self.timed[name] = body
        self._unreleased.append(name)
        return {"type": "allocate", "id": name, "token": self._token()} | body

    def _timed(self):
        pick, name = self.random.choice, f"timed{next(self._numbers)}"
        body = {"resources": {"cpu": pick([1, 3, 8])} | pick([{}, {"gpu": 2}, {"port": ["80"]}])}
        body |= {"run_for": pick([5, 12, 30]), "grace": pick([0, 2]), "priority": pick([0, 3])}
        body |= pick([{}, {"pools": {"seat": 1}}, {"tenant": "ml"}])
        if self.random.random() < 0.4:
            body |= {
                "start_at": timestamp(self.clock() + pick([4, 15])),
                "run_for": pick([900, 2000]),
            }
        if "start_at" not in body and self.timed and self.random.random() < 0.4:
            body |= {"count": 3, "max_running": 2, "on_failure": "continue"}
            on = pick(["any", "success", "failure"])
            body |= {"after": [{"request": pick(self._unreleased), "on": on}]}
        return self._open_timed(name, body)


class BatchLoad(TimedLoad):
    """Only jobs with time limits and one priority, so that no promised start may move."""

    codes = 0, 0, 0  # Failures could make a promised node suspect, which may move a promise.

    def event(self):
        pick, name = self.random.choice, f"timed{next(self._numbers)}"
        body = {"resources": {"cpu": pick([1, 2, 5, 8])}, "run_for": pick([3, 8, 25])}
        return self._open_timed(name, body | pick([{}, {}, {"count": 3, "gang": True}]))


def _check_times(load, events):
    """Limits and deadlines never move or come early, and a booking starts as it was given."""
    ends, notices, booked, dirtied, handed_over = {}, {}, {}, set(), set()
    for event in events:
        kind, name, now = event["type"], event.get("request"), seconds(event["time"])
        if kind == "booked":
            booked[name] = event
        elif kind == "pending" and (lost := booked.pop(name, None)):
            is_due = seconds(load.timed[name]["start_at"]) <= now + SLACK
            awaits_cleanup = is_due and "have been cleaned" in event["message"]
            awaits_handover = is_due and event["cause"] == "handover"
            has_cause = awaits_cleanup or awaits_handover or lost["node"] in load.closed_nodes
            require(has_cause, "a booking was lost with no cause", event)
        elif kind == "evicting":
            require(notices.setdefault(event["allocation"], event) is event, "two notices", event)
        elif kind == "placed" and (body := load.timed.get(name)):
            start = seconds(body["start_at"]) if "start_at" in body else now
            end = ends.setdefault(event["allocation"], start + body["run_for"])
            require(abs(seconds(event["ends_at"]) - end) < SLACK, "a limit has moved", event)
            require(start <= now + SLACK, "placed too early", event)
            if (given := booked.pop(name, None)) and given["node"] not in load.closed_nodes:
                is_same = all(event[k] == given[k] for k in ("node", "grants"))
                may_await_cleanup = given["node"] in dirtied and "gpu" in given["grants"]
                may_take_other_room = may_await_cleanup or given["node"] in handed_over
                require(is_same or may_take_other_room, "not as booked", event)
        elif kind == "released":
            dirtied.update([event["node"]] if event.get("cleanup") else [])
            handed_over.update([event["node"]] if event.get("handover") else [])
            _check_end(event, now, ends, notices)


def _check_end(event, now, ends, notices):
    notice = notices.get(event["allocation"])
    if event["reason"] == "time_limit" and not notice:
        require(ends[event["allocation"]] <= now + SLACK, "a limit came early", event)
    if notice and event["reason"] in ("preempted", "reclaimed") and "code" not in event:
        require(seconds(notice["deadline"]) <= now + SLACK, "a grace was cut short", event)


def _check_dependencies(load, events):
    """Nothing starts before its dependency has closed in the right way, or over `max_running`."""
    outcomes, running = {}, defaultdict(set)
    for event in events:
        kind, name = event["type"], event.get("request")
        body = load.timed.get(name, {})
        if kind == "closed":
            outcomes.setdefault(name, "success" if event["reason"] == "finished" else "failure")
        elif kind in ("placed", "released"):
            (running[name].add if kind == "placed" else running[name].remove)(event["allocation"])
        require(len(running[name]) <= body.get("max_running", inf), "too many run at once", event)
        for each in body.get("after", ()):
            is_met = each["request"] in outcomes and each["on"] in (
                "any",
                outcomes[each["request"]],
            )
            require(is_met or kind != "placed", "placed before its dependency", event)
            require(not is_met or event.get("reason") != "dependency_failed", "it was met", event)
