"""A judge of a scheduler that reads only the placements topic, and imports nothing of Allot."""

import json
from collections import Counter
from fractions import Fraction


class Violation(AssertionError):
    pass


def require(condition, problem, event=None):
    if not condition:
        raise Violation(f"{problem}: {event}" if event else problem)


class Checker:
    """`limits` maps (owner, resource) to a capacity, and (owner, resource, item) to 1."""

    def __init__(self, limits):
        self.limits, self.used = limits, Counter()
        self.values = []  # By seq.
        self.repeats = 0
        self.bad_tokens = set()  # The tokens of events that may be rejected.
        self.live, self.ended, self.instances = {}, set(), {}
        self.tokens, self.closings = set(), Counter()
        self.uncleaned = {}  # The GPUs of allocations, until their cleanup is reported.
        self.stopping, self.confirmed = {}, set()  # What released allocations still hold.

    def confirm(self, allocation):
        """Notes that a stopping allocation's `exited` is about to be sent."""
        self.confirmed.add(allocation)
        self.used.subtract(self.stopping.pop(allocation, {}))

    def read(self, value):
        event = json.loads(value, parse_float=Fraction)
        require(event["epoch"] == 1, "commits were lost", event)
        if event["seq"] <= len(self.values):
            require(self.values[event["seq"] - 1] == value, "a repeat differs", event)
            self.repeats += 1
            return
        require(event["seq"] == len(self.values) + 1, "a gap in seq", event)
        self.values.append(value)
        self.tokens.add(event.get("token"))
        if event["type"] == "placed":
            self._placed(event)
        elif event["type"] == "released":
            self._released(event)
        elif event["type"] == "closed":
            self.closings[event.get("token")] += 1
            require(not self.instances.get(event["request"]), "closed while it runs", event)
        elif event["type"] == "rejected":
            require(event.get("token") in self.bad_tokens, "a good event was rejected", event)

    def _placed(self, event):
        name = event["allocation"]
        require(name not in self.ended, "an allocation id came back", event)
        holder = self.instances.setdefault(event["request"], {}).setdefault(event["index"], name)
        require(holder == name, "an instance runs twice", event)
        if before := self.live.get(name):
            require(before["node"] == event["node"], "an allocation changed its node", event)
            self.used.subtract(claims_of(before))
        new = claims_of(event).keys() - (claims_of(before).keys() if before else set())
        for dirty in self.uncleaned.values():
            require(new.isdisjoint(dirty), "given before it was cleaned", event)
        self.live[name] = event
        for key, amount in claims_of(event).items():
            self.used[key] += amount
            most = self.limits.get(key, float("inf") if key[0].startswith("tenant ") else 0)
            require(self.used[key] <= most, f"{key} is overcommitted or given twice", event)

    def _released(self, event):
        require(event["allocation"] in self.live, "released what does not run", event)
        require(event["reason"] != "node_lost", "a live node was given up", event)
        self.used.subtract(held := claims_of(self.live.pop(event["allocation"])))
        if event.get("handover") and event["allocation"] not in self.confirmed:
            kept = {key: n for key, n in held.items() if not key[0].startswith("tenant ")}
            self.used.update(self.stopping.setdefault(event["allocation"], kept))
        if event.get("cleanup"):
            self.uncleaned[event["allocation"]] = {key for key in held if key[1] == "gpu"}
        del self.instances[event["request"]][event["index"]]
        self.ended.add(event["allocation"])

    def outstanding(self, sent):
        """What is still wrong, given every request event that Kafka acknowledged, in order."""
        last = {event["id"]: event for event in sent}
        problems = []
        for event in sent:
            # A `pending` may be held back until a later event for the same id has replaced it.
            if event["token"] not in self.tokens and last[event["id"]] is event:
                problems.append(f"{event['token']} is not answered")
            if event["type"] == "release" and self.closings[event["token"]] != 1:
                problems.append(f"{event['token']} closed {self.closings[event['token']]} times")
        for name, event in last.items():
            wanted = event.get("count", 1) if event["type"] == "allocate" else 0
            if len(self.instances.get(name, ())) != wanted:
                problems.append(f"{name} runs {len(self.instances.get(name, ()))} of {wanted}")
        return problems


def claims_of(placed):
    claims = Counter()
    for owner, grants in ((placed["node"], placed["grants"]), ("pool", placed["pools"])):
        for name, grant in grants.items():
            for item in grant.get("items", ()):
                share = grant.get("share", 1)
                if "capacity" in grant:  # Then the share has too few digits to add up exactly.
                    share = Fraction(grant["amount"], grant["capacity"])
                claims[owner, name, item] += share
            if "items" not in grant:
                claims[owner, name] += grant["amount"]
                claims[f"tenant {placed['tenant']}", name] += grant["amount"]
    return claims
