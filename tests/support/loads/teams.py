"""A workload of a department's teams and users, with defaults, and requests that are suspended."""

import json
from collections import Counter

from tests.support.checker import claims_of, require
from tests.support.loads.plain import Load

USERS, USER_LIMIT, DEPARTMENT_LIMIT, GRACE = ("u1", "u2", "u3"), 7, 20, 2


class TeamLoad(Load):
    """`ml` and `default` are in one department. `stranger` has the quota of the tenant "*"."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.users, self.bodies = {}, {}  # By request.
        self.suspending, self.resuming = set(), set()  # Tokens.

    def setting(self):
        department = {"limits": {"cpu": DEPARTMENT_LIMIT}, "user_limits": {"cpu": USER_LIMIT}}
        department |= {"weight": 2, "defaults": {"grace": GRACE}}
        return [
            *super().setting(),
            {"type": "quota", "tenant": "science"} | department,
            {"type": "quota", "tenant": "default", "parent": "science"},
            {"type": "quota", "tenant": "ml", "parent": "science", "update": True},
            {"type": "quota", "tenant": "*", "limits": {"cpu": 6}},
        ]

    def limits(self):
        return super().limits() | {("tenant stranger", "cpu"): 6}

    def event(self):
        if self.open and self.random.random() < 0.15:
            name = self.random.choice(list(self.open))
            return self._with_suspension(self.bodies[name], self.random.random() < 0.6)
        return super().event()

    def _allocate(self, name, body=None):
        self.open.setdefault(name, self.random.choice(["default", "ml", "stranger"]))
        user = self.users.setdefault(name, self.random.choice(USERS))
        self.bodies[name] = super()._allocate(name, body) | {"user": user}
        return self._with_suspension(self.bodies[name], False)

    def _with_suspension(self, body, is_suspended):
        (self.suspending if is_suspended else self.resuming).add(token := self._token())
        return body | {"token": token, "suspended": is_suspended}

    def check(self):
        """The limits hold at every event, and nothing starts while it is suspended."""
        live = {}
        for event in map(json.loads, self.checker.values):
            if event["type"] == "released":
                del live[event["allocation"]]
            elif event["type"] == "placed":
                is_new = event["allocation"] not in live
                require(not is_new or event["token"] not in self.suspending, "suspended", event)
                live[event["allocation"]] = event
                self._check_sums(live.values(), event)
            elif event["type"] == "evicting":
                tenant = live[event["allocation"]]["tenant"]
                require(tenant != "stranger", "it has another tenant's default", event)

    def _check_sums(self, live, event):
        held = Counter()
        for each in live:
            if each["tenant"] != "stranger":
                cpu = claims_of(each)[each["node"], "cpu"]
                held[self.users[each["request"]]] += round(cpu * 1000)
        require(max(held.values(), default=0) <= USER_LIMIT * 1000, "over a user limit", event)
        require(held.total() <= DEPARTMENT_LIMIT * 1000, "over the department's limit", event)
