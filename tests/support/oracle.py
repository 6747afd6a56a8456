"""A slow, obvious model of a cell. It knows only the JSON that went in and came out."""

from collections import Counter
from fractions import Fraction


def exact(number):
    return Fraction(str(number))


def holds(constraint, labels):
    value, op, wanted = labels.get(constraint["label"]), constraint["op"], constraint.get("value")
    if value is None:
        return op in ("!=", "not-in", "missing")
    return {
        "==": lambda: value == wanted,
        "!=": lambda: value != wanted,
        "in": lambda: value in wanted,
        "not-in": lambda: value not in wanted,
        "exists": lambda: True,
        "missing": lambda: False,
        ">": lambda: value.isdigit() and int(value) > wanted,
    }[op]()


def items_of(offer):
    """Each item's labels, and whether it may be given without being named."""
    is_dynamic = offer["kind"] == "dynamic"
    listed = [each if isinstance(each, dict) else {"id": each} for each in offer.get("items", [])]
    items = {each["id"]: (each.get("labels", {}), is_dynamic) for each in listed}
    for field, unnamed in (("ranges", is_dynamic), ("static_ranges", False)):
        for low, high in offer.get(field, []):
            items |= {str(number): ({}, unnamed) for number in range(low, high + 1)}
    return items


def parts_of(ask):
    """The amount, the named items and the conditions."""
    if isinstance(ask, dict):
        return exact(ask.get("count", 0)), ask.get("items", []), ask.get("where", [])
    return (0, ask, []) if isinstance(ask, list) else (exact(ask), [], [])


def total_of(ask):
    amount, named, _ = parts_of(ask)
    return amount + len(named)


def share_in(grant):
    """A share by size is published with too few digits to add up exactly."""
    if "capacity" in grant:
        share = exact(grant["amount"]) / exact(grant["capacity"])
        assert 0 <= share - exact(grant["share"]) < 1e-15
        return share
    return exact(grant.get("share", 1))


def size_of(grant):
    items = grant.get("items")
    return share_in(grant) * len(items) if items else exact(grant["amount"])


def shares_held(grants):
    held = Counter()
    for grant in grants:
        for item in grant.get("items", []):
            held[item] += share_in(grant)
    return held


def slots(offer, grants, ask):
    """How many times the ask can be served."""
    amount, named, where = parts_of(ask)
    if not (amount or named):
        return 10**6
    if offer is None:
        return 0
    has_items = offer["kind"] in ("dynamic", "static")
    if offer["kind"] != "ratio" and any(("items" in each) != has_items for each in grants):
        return 0
    if not has_items:
        if named or where:
            return 0
        used = sum(exact(grant.get("amount", 0)) for grant in grants)
        return 10**6 if offer["kind"] == "ratio" else max((offer["capacity"] - used) // amount, 0)
    held = shares_held(grants)
    items = {k: v for k, v in items_of(offer).items() if all(holds(c, v[0]) for c in where)}
    if any(item not in items or held[item] for item in named):
        return 0
    others = [item for item, (_, unnamed) in items.items() if unnamed and item not in named]
    if 0 < amount < 1:
        return (
            sum(max(1 - held[item], 0) // amount for item in others)
            if offer.get("shareable")
            else 0
        )
    free = sum(not held[item] for item in others)
    if amount % 1 or free < amount:
        return 0
    return 1 if named else free // amount


class Oracle:
    def __init__(self):
        self.nodes, self.pools, self.quotas, self.services = {}, {}, {}, {}
        self.closed_nodes, self.down, self.links = set(), set(), {}
        self.bodies = {}  # Of open requests.
        self.live = {}  # The last `placed` of each allocation.
        self.callers = {}  # By resolve, the two ends of its path and what it reserves there.

    def sent(self, event):
        kind = event["type"]
        tables = {"node": self.nodes, "pool": self.pools, "quota": self.quotas}
        tables |= {"service": self.services, "allocate": self.bodies}
        name = event.get("id") or event.get("name") or event.get("tenant")
        if "item" in event:
            return
        if kind in tables:
            tables[kind][name] = event
        elif kind.startswith("remove_"):
            tables[kind.removeprefix("remove_")].pop(name, None)
        if kind in ("cordon", "drain"):
            self.closed_nodes.add(name)
        elif kind in ("uncordon", "remove_node"):
            self.closed_nodes.discard(name)
        elif kind == "links":
            for to in event["to"]:
                for metric in {"rtt_ms", "bandwidth_mbps"} & to.keys():
                    self.links[metric, _end(event["from"]), _end(to)] = to[metric]

    def body_of(self, request):
        if request.startswith("service:"):
            return self.services[request.removeprefix("service:")]["allocation"] | {"id": request}
        return self.bodies[request]

    def labels(self, node):
        event = self.nodes[node]
        site = {"node.site": event["site"]} if "site" in event else {}
        return event["labels"] | {"node.id": node} | site

    def grants(self, live, resource, node=None):
        """The grants of a resource on a node, or from a pool if no node is given."""
        part = "grants" if node else "pools"
        return [
            a[part][resource] for a in live if resource in a[part] and node in (None, a["node"])
        ]

    def node_slots(self, body, node, resource, live):
        offer = self.nodes[node]["resources"].get(resource)
        return slots(offer, self.grants(live, resource, node), body["resources"][resource])

    def is_pinned(self, allocation):
        is_kept = self.body_of(allocation["request"]).get("lost_after") == "never"
        return is_kept and allocation["node"] in self.down

    def failures(self, body, node, live):
        """The name of every filter that the node fails."""
        failed = self._closed_to(body, node)
        failed |= {
            f"resource:{name}"
            for name in body.get("resources", {})
            if not self.node_slots(body, node, name, live)
        }
        group = self.census(body, live)
        if group[node] >= body.get("max_per_node", 10**6):
            failed.add("max_per_node")
        for level in body.get("spread", []):
            if "max_skew" in level and not self._within_skew(body, node, level, group):
                failed.add(f"spread:{level['label']}")
        own = [
            a["node"] for a in sorted(live, key=lambda a: a["index"]) if a["request"] == body["id"]
        ]
        for label in body.get("same", []):
            value = self.labels(node).get(label)
            if value is None or (own and self.labels(own[0]).get(label) not in (value, None)):
                failed.add(f"same:{label}")
        for need in body.get("network", []):
            failed |= self._network_failures(body, need, node, live)
        return failed

    def _closed_to(self, body, node):
        failed = {"ready"} if node in self.closed_nodes | self.down else set()
        taints = set(self.nodes[node]["taints"]) - set(body.get("tolerations", []))
        labels, constraints = self.labels(node), body.get("constraints", [])
        failed |= {f"constraint:{c['label']}" for c in constraints if not holds(c, labels)}
        return failed | {f"taint:{taint}" for taint in taints}

    def census(self, body, live):
        def group_of(each):
            return each.get("tenant", "default"), each.get("group", each["id"])

        mine = group_of(body)
        return Counter(a["node"] for a in live if group_of(self.body_of(a["request"])) == mine)

    def _within_skew(self, body, node, level, group):
        totals = Counter()
        for each in self.nodes:
            if not self._closed_to(body, each) and level["label"] in self.labels(each):
                totals[self.labels(each)[level["label"]]] += group[each]
        value = self.labels(node).get(level["label"])
        skew = totals[value] + 1 - min(totals.values(), default=0)
        return value is not None and skew <= level["max_skew"]

    def _network_failures(self, body, need, node, live):
        kind, name = _end(need["to"])
        ends, here = [(kind, name)], ("node", node)
        if kind == "request":
            nodes = {a["node"] for a in live if a["request"] == name} - self.down
            ends = [("node", each) for each in nodes]
        taken = self.reserved(live)
        if caller := body.get("caller"):
            taken[self.link("bandwidth_mbps", caller[1], here)] += caller[0].get("reserve_mbps", 0)
        missed = min(
            (self.misses(need, here, end, taken) for end in ends),
            key=len,
            default=self.misses(need, here, ("site", "nowhere")),
        )
        return {f"{metric}:{name}" for metric in missed}

    def misses(self, perf, source, target, taken=None):
        """The hard needs that a path misses, when so much of each link is `taken`."""
        rtt, bandwidth = (self.measure(m, source, target) for m in ("rtt_ms", "bandwidth_mbps"))
        slow = "max_rtt_ms" in perf and (rtt is None or rtt > perf["max_rtt_ms"])
        link = self.link("bandwidth_mbps", source, target)
        used = taken[link] if taken and link else 0
        narrow = least_of(perf) and (bandwidth is None or bandwidth - used < least_of(perf))
        return ({"rtt"} if slow else set()) | ({"bandwidth"} if narrow else set())

    def paths(self, live):
        """Every reservation: whose it is, its two ends, and how much."""
        found = [
            (each["allocation"], ("node", each["node"]), _end(path["to"]), path["mbps"])
            for each in live
            for path in each.get("reserved", ())
        ]
        return found + [(name, *path) for name, path in self.callers.items()]

    def reserved(self, live):
        """The reserved bandwidth of each link."""
        taken = Counter()
        for _, source, target, mbps in self.paths(live):
            taken[self.link("bandwidth_mbps", source, target)] += mbps
        del taken[None]
        return taken

    def measure(self, metric, source, target):
        if source == target and source[0] == "node":
            return 0 if metric == "rtt_ms" else float("inf")
        link = self.link(metric, source, target)
        return link and self.value(link)

    def value(self, link):
        """A measurement, or else the best of those between one site and others."""
        if link in self.links:
            return self.links[link]
        metric, site, other = link
        across = [
            value
            for (its_metric, *ends), value in self.links.items()
            if its_metric == metric and site == other and site[0] == "site"
            for sites in [{self._precisions(end)[-1] for end in ends}]
            if site in sites and [kind for kind, _ in sites] == ["site", "site"]
        ]
        return (min if metric == "rtt_ms" else max)(across, default=None)

    def link(self, metric, source, target):
        """The link that serves a path between two nodes or sites."""
        found = [
            ((a[0], b[0]).count("site"), is_reverse, a[0] == "site", key)
            for a in self._precisions(source)
            for b in self._precisions(target)
            for is_reverse, key in enumerate([(metric, a, b), (metric, b, a)])
            if self.value(key) is not None
        ]
        return min(found)[-1] if found and not (source == target and source[0] == "node") else None

    def site_of(self, end):
        return dict(self._precisions(end)).get("site")

    def _precisions(self, end):
        site = self.nodes.get(end[1], {}).get("site") if end[0] == "node" else None
        return [end, ("site", site)] if site else [end]

    def usage(self, tenant, live):
        used = Counter()
        for allocation in live:
            if allocation["tenant"] == tenant:
                used[None] += 1
                for name, grant in (*allocation["grants"].items(), *allocation["pools"].items()):
                    used[name] += size_of(grant)
        return used

    def limits(self, tenant):
        quota = self.quotas.get(tenant, {})
        most = {None: quota["max_instances"]} if "max_instances" in quota else {}
        return quota.get("limits", {}) | most

    def within_quota(self, body, live, instances=1):
        tenant, asked = body.get("tenant", "default"), Counter({None: 1})
        for name, ask in (*body.get("resources", {}).items(), *body.get("pools", {}).items()):
            asked[name] += total_of(ask)
        used = self.usage(tenant, live)
        return all(
            not asked[name] or used[name] + instances * asked[name] <= limit
            for name, limit in self.limits(tenant).items()
        )

    def within_pools(self, body, live, instances=1):
        return all(
            slots(
                self.pools.get(name, {}).get("resource"),
                self.grants(live, name),
                ask,
            )
            >= instances
            for name, ask in body.get("pools", {}).items()
        )

    def fits(self, body, live, instances=1):
        """Whether this many instances fit. For several at once, `max_skew` is not considered."""
        room, on_links = Counter(), Counter()
        for node in self.nodes:
            if not self.failures(body, node, live):
                most = body.get("max_per_node", 10**6) - self.census(body, live)[node]
                each = [self.node_slots(body, node, r, live) for r in body.get("resources", {})]
                domain = tuple(self.labels(node)[n] for n in body.get("same", []))
                on_links[domain, self._carrier(body, node, live)] += min([most, *each])
        for (domain, (_, carried)), on_nodes in on_links.items():
            room[domain] += min(carried, on_nodes)
        is_allowed = self.within_quota(body, live, instances)
        has_pools = self.within_pools(body, live, instances)
        return is_allowed and has_pools and max(room.values(), default=0) >= instances

    def _carrier(self, body, node, live):
        """The link on which an instance would reserve, and for how many it has enough left."""
        for need in body.get("network", []):
            link = self.link("bandwidth_mbps", ("node", node), _end(need["to"]))
            if link and "reserve_mbps" in need:
                left = self.value(link) - self.reserved(live)[link]
                return link, (left - least_of(need)) // need["reserve_mbps"] + 1
        return None, 10**6


def least_of(perf):
    return max(perf.get("min_bandwidth_mbps", 0), perf.get("reserve_mbps", 0))


def _end(place):
    return next((kind, place[kind]) for kind in ("node", "site", "request") if kind in place)
