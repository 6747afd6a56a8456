"""A workload of tenants that lend and reclaim."""

import json

from tests.support.checker import require
from tests.support.loads.timed import TimedLoad


class FairLoad(TimedLoad):
    """The timed load from three tenants, two of which have guarantees that change as it runs."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tenants = {}  # By request.

    def setting(self):
        return [*super().setting(), *map(self._quota, ("ml", "web"))]

    def event(self):
        if self.random.random() < 0.03:
            return self._quota(self.random.choice(["ml", "web"]))
        if "tenant" in (event := super().event()):
            self.tenants[event["id"]] = event["tenant"]
        return event

    def _allocate(self, name, body=None):
        self.open.setdefault(name, self.random.choice(["default", "ml", "web"]))
        return super()._allocate(name, body)

    def limits(self):
        return super().limits() | {("tenant web", "gpu"): 3}

    def check(self):
        """Only a tenant with a guarantee reclaims."""
        super().check()
        for event in map(json.loads, self.checker.values):
            if event.get("reason") == "reclaimed" and event["type"] in ("evicting", "released"):
                taker = self.tenants.get(event["by"])
                require(taker in ("ml", "web"), "reclaimed with no right", event)

    def _quota(self, tenant):
        pick = self.random.choice
        quota = {"type": "quota", "tenant": tenant, "weight": pick([0.5, 2])}
        quota["guaranteed"] = {"cpu": pick([4, 10]), "gpu": pick([0, 2]), "seat": 1}
        anywhere = {"resource": "gpu", "where": [{"label": "node.id", "op": "exists"}], "limit": 3}
        return quota | (
            {"limits": {"cpu": 10}} if tenant == "ml" else {"scoped_limits": [anywhere]}
        )
