"""A workload with a service whose image keeps changing, and a judge of its callers and its link."""

import json
from collections import Counter
from itertools import pairwise

from tests.support.checker import require
from tests.support.loads.plain import Load

LINK_MBPS, CALLERS_PER_INSTANCE, MIN_INSTANCES = 1000, 2, 2
MOST_UNAVAILABLE = 2


class ServiceLoad(Load):
    """The usual load, beside callers and jobs that reserve bandwidth on one link."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.image, self.callers = 0, []

    def setting(self):
        events = [e | {"site": "edge"} if e["type"] == "node" else e for e in super().setting()]
        to = [{"site": "edge", "bandwidth_mbps": LINK_MBPS}]
        return [*events, {"type": "links", "from": {"site": "home"}, "to": to}, self._service()]

    def heartbeats(self):
        """The nodes report their instances' starts as well."""
        started = [{"type": "started", "allocation": name} for name in self._instances()]
        return [*super().heartbeats(), *started]

    def event(self):
        pick, roll = self.random.choice, self.random.random()
        if roll < 0.04:
            self.image += 1
            return self._service()
        if self.callers and roll < (0.15 if len(self.callers) < 20 else 0.35):
            return self._leave(pick(self.callers))
        if roll < 0.35:
            self.callers.append(name := f"q{next(self._numbers)}")
            avoid = pick([[], [], self._instances()[:1]])
            asking = {"type": "resolve", "id": name, "service": "s", "from": {"site": "home"}}
            return asking | {"avoid": avoid, "token": self._token()}
        event = super().event()
        if event["type"] == "allocate" and roll > 0.8 and "start_at" not in event:
            event["network"] = [{"to": {"site": "home"}, "reserve_mbps": 100}]
        return event

    def ending(self):
        """A last image, which no caller avoids, ends any pause of the rollout."""
        self.image += 1
        return [*super().ending(), *map(self._leave, self.callers[2:]), self._service()]

    def unsettled(self):
        return super().unsettled() + _unsettled_callers(self, self.checker.values)

    def _service(self):
        service = {"type": "service", "name": "s", "image": f"v{self.image}", "idle_ttl": 5}
        service |= {"min_instances": MIN_INSTANCES, "callers_per_instance": CALLERS_PER_INSTANCE}
        service |= {"allocation": {"resources": {"cpu": 0.5}}, "perf": {"reserve_mbps": 150}}
        service["allocation"] |= {"grace": 2} if self.image % 3 else {}
        service["max_unavailable"] = 1 + self.image % MOST_UNAVAILABLE
        return service | {"replace_on_change": True, "await_start": True}

    def _instances(self):
        return sorted(name for name, each in self.checker.live.items() if "service" in each)

    def _leave(self, name):
        self.callers.remove(name)
        return {"type": "release", "id": name, "token": self._token()}


def _unsettled_callers(load, values):
    """Checks every moment so far, and returns what is still to happen."""
    answers, reserved, images = {}, {}, {}
    events = [*map(json.loads, values), {}]
    _check_rollouts(events[:-1])
    for event, following in pairwise(events):
        kind, name = event["type"], event.get("allocation")
        if kind == "placed":
            reserved[name] = sum(path["mbps"] for path in event.get("reserved", ()))
            images |= {name: event["image"]} if "image" in event else {}
        elif kind in ("released", "evicting"):
            left = [each for each in answers if answers[each]["allocation"] == name]
            is_gentle = event["reason"] in ("replaced", "idle") and name in images
            is_leaving = left == [following.get("request")] and following["type"] == "closed"
            require(not (is_gentle and left) or is_leaving, "a caller was left unanswered", event)
            if kind == "evicting":
                continue
            answers = {each: answers[each] for each in answers if each not in left}
            del reserved[name]
            images.pop(name, None)
        elif kind == "resolved":
            require(name in images, "an answer names no running instance", event)
            answers[event["request"]] = event
        elif kind == "closed":
            answers.pop(event["request"], None)
        if kind in ("placed", "resolved"):
            _check_totals(answers.values(), sum(reserved.values()), event)
    problems = [f"{name} is not answered" for name in load.callers if name not in answers]
    problems += [f"{name} runs {each}" for name, each in images.items() if each != f"v{load.image}"]
    return problems + ["too few instances"] * (len(images) < MIN_INSTANCES)


def _check_rollouts(events):
    """An instance that has served is replaced only above the minimum, and then gets no caller."""
    staying, served, replaced = set(), set(), set()
    for event in events:
        kind, name = event["type"], event.get("allocation")
        if kind == "placed" and "image" in event and name not in served:
            staying.add(name)
        elif kind == "resolved":
            require(name not in replaced, "an answer names an instance that is replaced", event)
            served.add(name)
        elif kind in ("released", "evicting") and name in staying:
            staying.remove(name)
            if event["reason"] == "replaced" and name in served:
                require(len(staying) >= MIN_INSTANCES, "a rollout went below the minimum", event)
                replaced.add(name)


def _check_totals(answers, of_allocations, event):
    of_callers = sum(each["requirements"]["perf"]["reserve_mbps"] for each in answers)
    require(of_callers + of_allocations <= LINK_MBPS, "the link is over-reserved", event)
    busiest = max(Counter(each["allocation"] for each in answers).values(), default=0)
    require(busiest <= CALLERS_PER_INSTANCE, "an instance has too many callers", event)
