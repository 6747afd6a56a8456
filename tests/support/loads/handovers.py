"""A workload on nodes that report, and that take their time to confirm a release."""

from tests.support.loads.plain import Load


class HandoverLoad(Load):
    """The checker counts a grant as taken until its `exited` has been sent."""

    def setting(self):
        events = super().setting()
        return [each | {"reports": True} if each["type"] == "node" else each for each in events]

    def heartbeats(self):
        stopped = [each for each in self.checker.stopping if self.random.random() < 0.7]
        events = super().heartbeats() + [{"type": "exited", "allocation": a} for a in stopped]
        for each in events:
            if each["type"] == "exited":
                self.checker.confirm(each["allocation"])
        return events

    def unsettled(self):
        return [*super().unsettled(), *self.checker.stopping]


def with_handovers(kind):
    return type(kind.__name__, (HandoverLoad, kind), {}) if kind is not Load else HandoverLoad
