"""Following advice as a person would: from its printed words to the events that they mean."""

import re
from copy import deepcopy

_VERBS = 'ask for|add "|allow|bring|drop|grow|lower|raise|release|set|uncordon'


def fixes_in(lines):
    """The advice under "Fixes" in the output of `allot why`.

    Each piece comes with the number of instances that it says it places, or None if it gives no
    number.
    """
    if "Fixes" not in lines:
        return []
    section = "\n".join(lines[lines.index("Fixes") + 1 :]).split("\n\n")[0]
    rows = re.findall(
        r"(?m)^  (.+?) +opens [\d,]+ nodes?(?:, and places ([\d,]+) of .*)?$", section
    )
    assert len(rows) == len(section.splitlines()), section
    return [(text, int(count.replace(",", "")) if count else None) for text, count in rows]


def offers_in(message):
    """The advice in a `pending` message, in the same form as from `fixes_in`."""
    found = []
    for count, options in re.findall(
        r"To place (?:it|([\d,]+) of its \S+ instances) now, (.+?)(?:\. |$)", message
    ):
        found += [
            (each, int(count.replace(",", "")) if count else None)
            for each in options.split("; or ")
        ]
    return found


class Follower:
    """`sent` has the last event for each request, resolve, service, node, pool and quota."""

    def __init__(self, sent, name):
        self.sent, self.events = deepcopy(sent), []
        own = self.sent.get(("allocate", name)) or self.sent.get(("resolve", name))
        self.resolve = own if own and own["type"] == "resolve" else None
        service = (self.resolve or {}).get("service") or name.removeprefix("service:")
        self.owner = own if own and not self.resolve else self.sent["service", service]

    def follow(self, text):
        for step in re.split(rf" and (?={_VERBS})", text):
            for pattern, act in _STEPS:
                if found := re.fullmatch(pattern, step):
                    act(self, *found.groups())
                    break
            else:
                raise AssertionError(f"nobody could follow: {step}")
        return self.events

    def edit(self, event):
        if not any(each is event for each in self.events):
            self.events.append(event)
        return event

    @property
    def body(self):
        event = self.edit(self.owner)
        return event.setdefault("allocation", {}) if event["type"] == "service" else event

    def ask(self, name, shown):
        shown, _, _ = shown.partition(" with ")
        before = self.body["resources"][name]
        ask = {"where": before["where"]} if isinstance(before, dict) and "where" in before else {}
        named, _, more = shown.removesuffix(" more").rpartition(" and ")
        has_names = isinstance(before, list) or (isinstance(before, dict) and "items" in before)
        if shown.endswith(" of one"):
            ask["amount"] = shown.removesuffix(" of one")
        elif named:
            ask |= {"items": named.split(", "), "count": more}
        elif has_names and not re.fullmatch(r"\d(\.\d+)?", shown):
            ask["items"] = shown.split(", ")
        else:
            ask = ask | {"count": shown} if ask or shown == "all" else shown
        self.body["resources"][name] = ask

    def without(self, field, keep):
        self.body[field] = list(filter(keep, self.body[field]))

    def allow(self, label, value):
        self.without("constraints", lambda each: each["label"] != label)
        self.body["constraints"].append({"label": label, "op": "==", "value": value})

    def limit_path(self, field, value):
        """Sets a network field in each need that the new value would relax."""
        choose = max if field == "max_rtt_ms" else min
        if self.resolve and field in (self.owner.get("perf", {}) | self.resolve.get("perf", {})):
            perf = self.edit(self.resolve).setdefault("perf", {})
            perf[field] = choose(
                float(value), perf.get(field, self.owner.get("perf", {}).get(field))
            )
        for need in self.owner.get("allocation", self.owner).get("network", ()):
            if field in need and choose(need[field], float(value)) != need[field]:
                self.edit(self.owner)
                need[field] = float(value)

    def uncordon_item(self, resource, item, node):
        self.events.append({"type": "uncordon", "id": node, "resource": resource, "item": item})

    def raise_skew(self, label, skew):
        next(each for each in self.body["spread"] if each["label"] == label)["max_skew"] = int(skew)

    def raise_limit(self, name, tenant, limit):
        self.edit(self.sent["quota", tenant])["limits"][name] = limit


def _sets(field, read=int):
    return lambda self, value: self.body.update({field: read(value)})


def _sends(kind):
    return lambda self, name: self.events.append({"type": kind, "id": name})


_STEPS = [
    (r"ask for (\S+) (.+)", Follower.ask),
    (r'add "(.+)" to tolerations', lambda f, t: f.body.setdefault("tolerations", []).append(t)),
    (r'allow (\S+) "(.*)"', Follower.allow),
    (
        r"drop the constraint on (\S+)",
        lambda f, n: f.without("constraints", lambda c: c["label"] != n),
    ),
    (r"drop the match on (\S+)", lambda f, n: f.without("match", lambda m: m["label"] != n)),
    (r"drop (\S+) from same", lambda f, n: f.without("same", lambda label: label != n)),
    (r"raise max_per_node to (\d+)", _sets("max_per_node")),
    (r"raise priority to (-?\d+)", _sets("priority")),
    (r"lower count to (\d+)", _sets("count")),
    (r"lower run_for to (\S+)", _sets("run_for", str)),
    (r"set start_at to (\S+)", _sets("start_at", str)),
    (r"raise max_skew of (\S+) to (\d+)", Follower.raise_skew),
    (r"set (\w+_(?:ms|mbps)) to ([\d.]+)(?:, as .*| for the path .*)?", Follower.limit_path),
    (r"bring (\S+) back up", _sends("heartbeat")),
    (r"uncordon (\S+)", _sends("uncordon")),
    (r"uncordon (\S+) (\S+) on (\S+)", Follower.uncordon_item),
    (r"release (\S+?)(?:, which .*)?", _sends("release")),
    (r"raise the limit on (\S+) of tenant (\S+) to (\S+)", Follower.raise_limit),
    (
        r"raise max_instances of tenant (\S+) to (\d+)",
        lambda f, tenant, n: f.edit(f.sent["quota", tenant]).update(max_instances=int(n)),
    ),
    (r"raise max_instances to (\d+)", lambda f, n: f.edit(f.owner).update(max_instances=int(n))),
    (
        r"grow pool (\S+) to (\S+)",
        lambda f, name, n: f.edit(f.sent["pool", name]).update(resource=n),
    ),
]
