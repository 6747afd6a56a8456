"""Adds `command` and `prefer_same` to a random history.

It has random numbers of its own, so it leaves the history's other choices as they are.
"""

from random import Random

WITH_TRAINING = 200_000  # The first seed that has them.


class Training:
    def __init__(self, seed):
        self.random, self.is_on = Random(f"training {seed}"), seed >= WITH_TRAINING
        self.has_commands = self.chance(0.5)

    def chance(self, odds):
        return self.is_on and self.random.random() < odds

    def node_terms(self):
        if not self.has_commands:
            return {}
        return {"commands": self.random.choice(["refused", "allowed", "allowed", "required"])}

    def terms(self, body):
        """Fields for a new request."""
        found = {}
        if self.has_commands and self.chance(0.5):
            found["command"] = ["true"]
        if "start_at" not in body and self.chance(0.5):
            found["prefer_same"] = ["zone"]
        return found
