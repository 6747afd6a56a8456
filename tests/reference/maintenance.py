"""Adds `on_drain`, `max_unavailable` and `started` to a random history.

It has random numbers of its own, so it leaves the history's other choices as they are.
"""

from random import Random


class Maintenance:
    def __init__(self, seed, is_on):
        self.random, self.is_on = Random(f"maintenance {seed}"), is_on

    def chance(self, odds):
        return self.is_on and self.random.random() < odds

    def terms(self, body):
        """Fields for a new request, or for an update."""
        found = {}
        if self.chance(0.5):
            found["on_drain"] = self.random.choice(["move", "move", "finish"])
        if self.chance(0.6) and not body.get("gang"):
            found["max_unavailable"] = self.random.choice([1, 1, 2])
        return found

    def instead_of(self, event, cell):
        """Sometimes a successor starts. The reference knows no loss of work that has started."""
        runs = [each for each in cell.running if each.index in each.request.out]
        if runs and self.chance(0.3) and event["type"] != "allocate":
            return {"type": "started", "allocation": f"a-{self.random.choice(runs).number}"}
        with_started = {r.node for r in cell.running if r.started and not r.request.service}
        if event["type"] == "remove_node" and event["id"] in with_started:
            return event | {"type": "cordon"}
        return event
