"""The oracle, with guarantees, shares and scoped limits."""

from collections import Counter, defaultdict
from itertools import combinations

from tests.reference import eviction, non_preemptible
from tests.reference.eviction import Instance
from tests.support.oracle import Oracle, exact, holds, items_of, share_in, size_of, slots, total_of


def tenant_of(body):
    return body.get("tenant", "default")


def asked_by(body):
    asked = Counter()
    for name, ask in (*body.get("resources", {}).items(), *body.get("pools", {}).items()):
        asked[name] += total_of(ask)
    return +asked


def capacity_of(offer):
    return len(items_of(offer)) or offer.get("capacity", 0)


def _sizes(grants):
    return {name: size_of(grant) for name, grant in grants.items()}


def _as_reference(body, nodes):
    """A request's instances on these nodes, as tests/reference/non_preemptible.py takes them."""
    held = {name: total_of(ask) for name, ask in body.get("resources", {}).items()}
    return {
        "tenant": tenant_of(body),
        "priority": body.get("priority", 0),
        "preemptible": body.get("preemptible", True),
        "members": [(node, held) for node in nodes],
        "pools": Counter({k: total_of(n) * len(nodes) for k, n in body.get("pools", {}).items()}),
    }


class FairOracle(Oracle):
    def __init__(self, half_life=0):
        super().__init__()
        self.half_life, self.averages = half_life, {}

    @property
    def is_fair(self):
        return any(each.get("guaranteed") or "weight" in each for each in self.quotas.values())

    def guaranteed(self, tenant):
        return self.quotas.get(tenant, {}).get("guaranteed", {})

    def total(self, name):
        offers = [each["resources"].get(name) for each in self.nodes.values()]
        offers.append(self.pools.get(name, {}).get("resource"))
        return sum(map(capacity_of, filter(None, offers)))

    def within(self, body, live, instances=1):
        """For each guaranteed resource that it asks for, whether that fits the guarantee."""
        used, asked = self.usage(tenant_of(body), live), asked_by(body)
        guaranteed = self.guaranteed(tenant_of(body)).items()
        return {r: used[r] + asked[r] * instances <= n for r, n in guaranteed if asked[r]}

    def is_entitled(self, body, live):
        others = [a for a in live if not (body.get("gang") and a["request"] == body["id"])]
        within = self.within(body, others, body.get("count", 1) if body.get("gang") else 1)
        return bool(within) and all(within.values())

    def pass_time(self, seconds):
        """Adds what is held now to each tenant's average, in small slices."""
        if not (self.is_fair and self.half_life):
            self.averages = {}
            return
        kept = 0.5 ** (0.5 / self.half_life)
        for tenant in {*self.averages, *[a["tenant"] for a in self.live.values()]}:
            used, past = self.usage(tenant, self.live.values()), self.averages.get(tenant, {})
            for _ in range(round(seconds * 2)):
                past = {r: past.get(r, 0) * kept + used[r] * (1 - kept) for r in {*past, *used}}
            self.averages[tenant] = past

    def share(self, tenant, live, present):
        """A tenant's share. `present` is the weight of what it holds now, against its average."""
        used, past = self.usage(tenant, live), self.averages.get(tenant, {})
        present = present if self.half_life else 1
        fractions = [
            (used[name] * present + past.get(name, 0) * (1 - present)) / self.total(name)
            for name in {*used, *past}
            if name and self.total(name)
        ]
        return max(fractions, default=0) / self.quotas.get(tenant, {}).get("weight", 1)

    def within_quota(self, body, live, instances=1):
        """Work that is not preemptible is judged as if on a node where it would strand nothing."""
        is_within = super().within_quota(body, live, instances)
        return is_within and not self.too_little(body, live, [None] * instances)

    def too_little(self, body, live, nodes):
        """The resources for which the reference rule refuses a gang on these nodes."""
        if body.get("preemptible", True) or not self.guarantees:
            return set()
        running = {}
        for each in sorted(live, key=lambda a: int(a["allocation"].rpartition("-")[2])):
            its = self.body_of(each["request"])
            key = each["request"] if its.get("gang") else each["allocation"]
            entry = running.setdefault(key, _as_reference(its, []))
            entry["members"].append((each["node"], _sizes(each["grants"])))
            entry["pools"].update(_sizes(each["pools"]))
        capacities, devices = self.capacities()
        pools = {name: capacity_of(each["resource"]) for name, each in self.pools.items()}
        work = [*running.values()], _as_reference(body, nodes)
        return non_preemptible.too_little(capacities, self.guarantees, *work, pools, devices)

    def capacities(self):
        """Each node's amounts, and its resources that are devices."""
        capacities, devices = defaultdict(dict), {}
        for node, event in self.nodes.items():
            offers = event["resources"]
            capacities[node] = {name: exact(capacity_of(each)) for name, each in offers.items()}
            devices[node] = [
                name for name in offers.keys() - {"cpu", "cores"} if items_of(offers[name])
            ]
        return capacities, devices

    def scoped(self, scope, allocations):
        """How much these allocations hold within a scope."""
        name, held = scope["resource"], 0
        for each in allocations:
            for node, grant in ((each["node"], each["grants"]), (None, each["pools"])):
                if name in grant and "items" in grant[name]:
                    inside = self.inside(scope, node, grant[name]["items"])
                    held += len(inside) * share_in(grant[name])
                elif name in grant and self.inside(scope, node, [None]):
                    held += size_of(grant[name])
        return held

    def offer(self, node, name):
        if node is None:
            return self.pools.get(name, {}).get("resource")
        return self.nodes.get(node, {}).get("resources", {}).get(name)

    def inside(self, scope, node, items):
        offer, labels = self.offer(node, scope["resource"]), self.labels(node) if node else {}
        own = {k: v[0] for k, v in items_of(offer).items()} if offer else {}
        return [
            item
            for item in items
            if all(holds(c, labels | own.get(item, {}) | {"item.id": item}) for c in scope["where"])
        ]

    def scopes(self, body):
        found = self.quotas.get(tenant_of(body), {}).get("scoped_limits", [])
        return [each for each in found if asked_by(body)[each["resource"]]]

    def has_scoped_room(self, body, node, name, live, taken):
        """Whether some grant of one resource, on a node or of a pool, keeps to every scope.

        The scopes count `live`, and the grant must fit beside the grants that are `taken`.
        """
        ask, offer = body["resources" if node else "pools"][name], self.offer(node, name)
        own = [a for a in live if a["tenant"] == tenant_of(body)]
        items, size = list(items_of(offer)) if offer else [], total_of(ask)
        for chosen in combinations(items, max(int(size), 1)) if items else [()]:
            others = [{"items": [item]} for item in items if item not in chosen]
            grant = (
                {"items": chosen, "share": float(min(size, 1))}
                if items
                else {"amount": float(size)}
            )
            new = {
                "node": node,
                "grants": {},
                "pools": {},
                "grants" if node else "pools": {name: grant},
            }
            has_room = slots(offer, taken + others, ask) if items or not node else True
            if has_room and all(
                not self.scoped(s, [new]) or self.scoped(s, [*own, new]) <= s["limit"]
                for s in self.scopes(body)
            ):
                return True
        return False

    def scoped_names(self, body, field):
        return {each["resource"] for each in self.scopes(body)} & {*body.get(field, {})}

    def is_past_a_scope(self, body, node, name, live, taken):
        """Whether all that a node could give of a resource is under a full scoped limit."""
        offer, ask = self.offer(node, name), body["resources"][name]
        if offer is None:
            return False
        if slots(offer, taken, ask):
            return not self.has_scoped_room(body, node, name, live, taken)
        own, items = (
            [a for a in live if a["tenant"] == tenant_of(body)],
            [*items_of(offer)] or [None],
        )
        return any(
            scope["resource"] == name
            and self.inside(scope, node, items) == items
            and self.scoped(scope, own) + total_of(ask) > scope["limit"]
            for scope in self.scopes(body)
        )

    def waits_for_a_scope(self, body, live):
        """Whether a scoped limit refuses each node or pool that has room, or ever could have."""
        own = [a for a in live if a["request"] == body["id"]]
        for name in self.scoped_names(body, "pools"):
            for taken in (self.grants(live, name, None), []):
                has_room = slots(self.offer(None, name), taken, body["pools"][name])
                if has_room and not self.has_scoped_room(body, None, name, live, taken):
                    return True
        for name in self.scoped_names(body, "resources"):
            for beside in (live, own):
                able = [
                    node
                    for node in self.nodes
                    if all(f.startswith("scoped_limit:") for f in self.failures(body, node, beside))
                ]
                taken = {n: self.grants(live, name, n) if beside is live else [] for n in able}
                if able and all(self.is_past_a_scope(body, n, name, live, taken[n]) for n in able):
                    return True
        return False

    def failures(self, body, node, live):
        failed = super().failures(body, node, live)
        for name in self.scoped_names(body, "resources"):
            taken = [] if f"resource:{name}" in failed else self.grants(live, name, node)
            if self.is_past_a_scope(body, node, name, live, taken):
                failed.add(f"scoped_limit:{name}")
        for name in self.too_little(body, live, [node]):
            if non_preemptible.strands(*self.capacities(), _as_reference(body, [node]), name):
                failed |= {f"strands:{name}"} if self.is_borrowed(body, live) else set()
        return failed

    def fits(self, body, live, instances=1):
        """Several instances at once are only known to fit if every scope could take them all."""
        own, asked = [a for a in live if a["tenant"] == tenant_of(body)], asked_by(body)
        return super().fits(body, live, instances) and all(
            self.scoped(scope, own) + asked[scope["resource"]] * instances <= scope["limit"]
            for scope in (self.scopes(body) if instances > 1 else ())
        )

    def within_pools(self, body, live, instances=1):
        return super().within_pools(body, live, instances) and all(
            self.has_scoped_room(body, None, name, live, self.grants(live, name, None))
            for name in self.scoped_names(body, "pools")
        )

    @property
    def guarantees(self):
        found = {tenant: +Counter(self.guaranteed(tenant)) for tenant in self.quotas}
        return {tenant: amounts for tenant, amounts in found.items() if amounts}

    def is_borrowed(self, body, live):
        """Whether a request would be borrowed, if it were placed."""
        order = [*dict.fromkeys(self.instances(live).values()), new := self.instance(body)]
        return eviction.covers(self.guarantees, order)[new] is eviction.CELL

    def instance(self, body, holds=None):
        """A request as an instance for the reference rule of eviction.

        By default it holds what the request asks for.
        """
        members = body.get("count", 1) if body.get("gang") else 1
        asked = Counter({name: amount * members for name, amount in asked_by(body).items()})
        about = body["id"], tenant_of(body), body.get("priority", 0)
        flags = body.get("preemptible", True), body.get("preempt", True)
        return Instance(*about, asked if holds is None else holds, *flags)

    def instances(self, live):
        """The instance that each allocation belongs to, by its id, the oldest first."""
        found, gangs = {}, {}
        for each in sorted(live, key=lambda a: int(a["allocation"].rpartition("-")[2])):
            body = {"id": each["request"]} | self.body_of(each["request"])
            instance = self.instance(body, Counter())
            if body.get("gang"):
                instance = gangs.setdefault(each["request"], instance)
            instance.holds.update(self.usage(each["tenant"], [each]))
            found[each["allocation"]] = instance
        return found
