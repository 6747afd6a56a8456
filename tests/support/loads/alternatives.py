"""A workload whose requests list alternatives, and a judge of what each instance was given."""

import json

from tests.support.checker import require
from tests.support.loads.plain import Load
from tests.support.timekeeper import SLACK, seconds

CHOICES = (
    {"resources": {"gpu": 2}},
    {"resources": {"gpu": 1}, "pools": {"seat": 1}},
    {"resources": {"port": 2}, "constraints": [{"label": "node.id", "op": "!=", "value": "n0"}]},
    {"resources": {"cpu": 3}},
)


class AlternativesLoad(Load):
    """The usual load, in which a third of the bodies list alternatives."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.listed, self.first_sent = {}, {}  # Alternatives by token, and times by request.

    def _allocate(self, name, body=None):
        event = super()._allocate(name, body)
        self.first_sent.setdefault(name, self.clock())
        if body is None and self.random.random() < 1 / 3:
            waits = self.random.choices([0, 0, 2, 10], k=3)
            chosen = zip(self.random.sample(CHOICES, 3), waits, strict=True)
            listed = [each | {"after_waiting": wait} for each, wait in chosen]
            event |= {"resources": {"cpu": 1}, "pools": {}, "alternatives": listed}
            self.listed[event["token"]] = listed
        return event

    def check(self):
        """An instance starts with exactly the resources of the alternative that it names."""
        super().check()
        # The answer to an update repeats what runs with the new token, even if that is outdated.
        starts = {}
        for event in map(json.loads, self.checker.values):
            if event["type"] == "placed":
                starts.setdefault(event["allocation"], event)
        for event in starts.values():
            if listed := self.listed.get(event.get("token")):
                require("alternative" in event, "it names no alternative", event)
                taken = listed[event["alternative"]]
                is_right = event["grants"].keys() == {"cpu", *taken["resources"]}
                is_right = is_right and event["pools"].keys() == taken.get("pools", {}).keys()
                require(is_right, "not the grants of its alternative", event)
                due = self.first_sent[event["request"]] + taken["after_waiting"]
                require(due <= seconds(event["time"]) + SLACK, "it did not wait", event)
