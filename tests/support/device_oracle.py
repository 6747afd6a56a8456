"""The oracle for devices, which tries every choice of items."""

from fractions import Fraction
from itertools import combinations, product

from tests.support.fair_oracle import FairOracle, tenant_of
from tests.support.oracle import exact, holds, items_of, shares_held, size_of, slots


def claims_in(ask):
    if isinstance(ask, list):
        return ask if isinstance(ask[0], dict) else [{"items": ask}]
    return [ask if isinstance(ask, dict) else {"count": ask}]


def ways(offer, held, closed, claim):
    """Every list of items, with their share, that meets one claim."""
    where, named = claim.get("where", []), claim.get("items", [])
    items = {k: v for k, v in items_of(offer).items() if all(holds(c, v[0]) for c in where)}
    free = {item: 0 if item in closed else 1 - held[item] for item in items}
    unnamed = [item for item in items if items[item][1] and item not in named]
    count = claim.get("count", 0 if named else 1)
    if count == "all":
        return [(list(items), 1)] if items and all(n == 1 for n in free.values()) else []
    if "amount" in claim:
        sizes = {e["id"]: e["capacity"] for e in offer.get("items", []) if "capacity" in e}
        shares = {i: Fraction(claim["amount"], sizes[i]) for i in sizes}
    elif 0 < count < 1:
        shares = dict.fromkeys(items, exact(count))
    else:
        whole = [item for item in unnamed if free[item] == 1]
        is_free = all(free.get(item) == 1 for item in named)
        return [([*named, *more], 1) for more in combinations(whole, count) if is_free]
    fitting = [item for item in unnamed if shares.get(item, 2) <= free[item]]
    return [([i], shares[i]) for i in fitting if offer.get("shareable") or shares[i] == 1]


def grants_for(offer, grants, closed, ask):
    if offer is None:
        return []
    if offer["kind"] not in ("dynamic", "static"):
        is_amount = not isinstance(ask, list | dict)
        return [{"amount": ask}] if is_amount and slots(offer, grants, ask) else []
    found, held = [], shares_held(grants)
    for parts in product(*[ways(offer, held, closed, each) for each in claims_in(ask)]):
        items = [item for own, _ in parts for item in own]
        if len(set(items)) == len(items):
            found.append({"items": items, "share": parts[0][1], "parts": [p for p, _ in parts]})
    return found


def is_given_as(grant, choice):
    """Whether a published grant is this choice, with the claims' items in the claims' order."""
    items, start = grant.get("items", []), 0
    for part in choice.get("parts", []):
        if set(items[start : (start := start + len(part))]) != set(part):
            return False
    return size_of(grant) == size_of(choice) and start == len(items)


class DeviceOracle(FairOracle):
    def __init__(self):
        super().__init__()
        self.cordoned, self.dirty = set(), {}  # Items as (node or None, resource, item).
        self.lost = set()  # Allocations, each with a cleaned resource that has lost their item.

    def sent(self, event):
        held = [(name, key) for name, each in self.live.items() for key in self.items_in(each)]
        cleaned = [(name, key) for name, key in held if self.is_offered(key, "cleanup")]
        super().sent(event)
        kind = event["type"]
        if kind != "remove_node":  # Removing a node also drops its pending cleanups.
            self.lost |= {(name, key[1]) for name, key in cleaned if not self.is_offered(key)}
        if "item" in event:
            key = event.get("id"), event.get("resource") or event["pool"], event["item"]
            (self.cordoned.discard if kind == "uncordon" else self.cordoned.add)(key)
        elif kind == "cleaned":
            items = self.dirty.pop(event["allocation"], set())
            self.cordoned |= set() if event["ok"] else items
        elif kind == "remove_node":
            self.cordoned = {key for key in self.cordoned if key[0] != event["id"]}
            self.dirty = {a: {k for k in ks if k[0] != event["id"]} for a, ks in self.dirty.items()}

    def is_offered(self, key, field="kind"):
        offer = self.offer(*key[:2])
        return bool(offer and offer.get(field) and key[2] in items_of(offer))

    def items_in(self, placed):
        parts = (placed["node"], placed["grants"]), (None, placed["pools"])
        return {(at, n, i) for at, of in parts for n, g in of.items() for i in g.get("items", ())}

    def released(self, placed):
        """Returns whether any of its items has to be cleaned."""
        items = {k for k in self.items_in(placed) if (self.offer(*k[:2]) or {}).get("cleanup")}
        items |= {k for k in self.items_in(placed) if (placed["allocation"], k[1]) in self.lost}
        self.dirty[placed["allocation"]] = items
        return bool(items)

    def choices(self, body, node, live):
        """Every placement on a node that meets the claims, the matches and the limits."""
        closed, options = self.cordoned.union(*self.dirty.values()), {}
        for at, part in ((node, "resources"), (None, "pools")):
            for name, ask in body.get(part, {}).items():
                own = {key[2] for key in closed if key[:2] == (at, name)}
                options[at, name] = grants_for(
                    self.offer(at, name), self.grants(live, name, at), own, ask
                )
        for grants in product(*options.values()):
            placed = {"node": node, "grants": {}, "pools": {}, "tenant": tenant_of(body)}
            for (at, name), grant in zip(options, grants, strict=True):
                placed["grants" if at else "pools"][name] = grant
            if self.is_matched(body, placed) and self.is_allowed(placed, live):
                yield placed

    def is_matched(self, body, placed):
        for match in [each for each in body.get("match", []) if each.get("required", True)]:
            keys = [key for key in self.items_in(placed) if key[1] in match["resources"]]
            values = {items_of(self.offer(*k[:2]))[k[2]][0].get(match["label"]) for k in keys}
            if {key[1] for key in keys} != {*match["resources"]} or len(values - {None}) != 1:
                return False
            if None in values:
                return False
        return True

    def is_allowed(self, placed, live):
        tenant = placed["tenant"]
        own = [each for each in live if each["tenant"] == tenant]
        used, more = self.usage(tenant, [*own, placed]), self.usage(tenant, [placed])
        return all(not more[k] or used[k] <= n for k, n in self.limits(tenant).items()) and all(
            not self.scoped(each, [placed]) or self.scoped(each, [*own, placed]) <= each["limit"]
            for each in self.quotas.get(tenant, {}).get("scoped_limits", [])
        )

    def fits(self, body, live, instances=1):
        return not instances or any(
            self.fits(body, [*live, placed], instances - 1)
            for node in self.nodes
            if not self._closed_to(body, node)
            for placed in self.choices(body, node, live)
        )
