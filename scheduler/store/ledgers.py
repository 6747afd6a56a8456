"""The fields of the hashes for nodes, pools, tenants and links, as the cell in memory has them."""

from collections.abc import Iterable
from urllib.parse import unquote

from scheduler.events.quantities import to_decimal
from scheduler.model import accounting
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node
from scheduler.model.links import LinkKey
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Grant
from scheduler.specs.network import BANDWIDTH, MBPS, Endpoint
from scheduler.specs.quotas import INSTANCES
from scheduler.store.documents import instance_field, text
from scheduler.store.keys import Ledger, holder_field

Fields = dict[str, str]


def definition(cell: Cell, ledger: Ledger) -> Fields | None:
    """A ledger's fields, without the totals and holders that Lua keeps. None if it is gone."""
    kind, name = ledger
    if kind == "node":
        node = cell.nodes.get(name)
        return _of_node(cell, node) if node else None
    if kind == "tenant":
        return _of_tenant(cell, name) if has_ledger(cell, name) else None
    if kind == "link":
        link = cell.bandwidth.resources.get(_link_key(name))
        return _of_resource(link) if link else None
    if (resource := cell.pools.resources.get(name)) is None:
        return None
    spec = cell.pools.specs.get(name)
    fields = _of_resource(resource) | of_closed(cell, "", name)
    return fields | ({"pool": text(spec.written)} if spec else {})


def of_link(key: LinkKey) -> Ledger:
    """Named like "site/london/node/n1". A "/" or "%" within a name is percent-encoded."""
    parts = [part.replace("%", "%25").replace("/", "%2F") for end in key[1:] for part in end]
    return "link", "/".join(parts)


def _link_key(name: str) -> LinkKey:
    parts = [*map(unquote, name.split("/")), "", "", ""]
    return BANDWIDTH, Endpoint(*parts[:2]), Endpoint(*parts[2:4])


def _of_node(cell: Cell, node: Node) -> Fields:
    fields = {"status": node.status, "fingerprint": text(node.written)}
    if node.health:
        fields["health"] = text(node.health)
    if node.is_row_stored:
        fields["row"] = str(node.row)
    for resource in node.resources.values():
        fields |= _of_resource(resource)
    for name in cell.items.by_node.get(node.id, ()):
        fields |= of_closed(cell, node.id, name)
    return fields


def of_closed(cell: Cell, node: str, name: str) -> Fields:
    """The items that Lua must not give, each with its state and any allocations to clean after."""
    statuses = sorted(cell.items.of_resource(node, name).items())
    closed = {item: " ".join([each.state, *each.dirty]) for item, each in statuses if each.state}
    return {f"closed:{name}": text(closed)} if closed else {}


def _of_resource(resource: ResourceState) -> Fields:
    name, offer = resource.name, resource.offer
    fields = {f"kind:{name}": offer.kind}
    if offer.kind != "ratio":
        fields[f"capacity:{name}"] = to_decimal(offer.capacity)
        fields[f"free:{name}"] = to_decimal(round(resource.free))
    if items := offer.items:
        if items.listed:
            fields[f"items:{name}"] = text(items.listed)
        if items.ranges:
            fields[f"ranges:{name}"] = text(items.ranges)
        fields |= of_items(resource)
    return fields


def of_items(resource: ResourceState) -> Fields:
    """The fields that change when items are given or freed. Lua checks holders, and not these."""
    if resource.offer.items is None:
        return {}
    fields = {f"free:{resource.name}": to_decimal(round(resource.free))}
    if rotation := resource.rotation:
        fields[f"rotation:{resource.name}"] = text((rotation.cursor, rotation.recent))
    return fields


def has_ledger(cell: Cell, tenant: str) -> bool:
    """Whether a tenant has a quota or work of its own. Having children is not enough."""
    if tenant not in cell.tenants:
        return False
    if cell.tenants[tenant].quota or not cell.tree.has_children(tenant):
        return True
    return accounting.own_use(cell, tenant)[1] > 0


def _of_tenant(cell: Cell, name: str) -> Fields:
    if (quota := cell.tenants[name].quota) is None:
        return {}
    fields = {}
    for limit in quota.limits:
        if limit.resource == INSTANCES:
            fields["max_instances"] = str(limit.amount)
        else:
            fields[f"limit:{limit.resource}"] = to_decimal(limit.amount)
    for number, scope in enumerate(quota.scoped_limits):
        fields[f"scoped_limit:{number}"] = to_decimal(scope.amount)
        if used := accounting.used(cell, scope):
            fields[f"scoped_used:{number}"] = to_decimal(used)
    return fields | {"quota": text(quota.written)}


def totals(cell: Cell, ledger: Ledger) -> Fields:
    """The fields that Lua keeps, recomputed from the allocations. A total of 0 has no field."""
    kind, name = ledger
    if kind == "tenant":
        amounts, instances = accounting.own_use(cell, name)
        fields = {f"used:{resource}": to_decimal(used) for resource, used in amounts.items()}
        return fields | ({"instances": str(instances)} if instances else {})
    if kind == "link":
        return {f"used:{MBPS}": to_decimal(cell.bandwidth.resources[_link_key(name)].used)}
    if kind == "node":
        return _sum((a, g) for a in cell.nodes[name].allocations for g in a.grants)
    return _sum((a, g) for a in cell.pools.holders[name] for g in a.pools if g.resource == name)


def _sum(grants: Iterable[tuple[Allocation, Grant]]) -> Fields:
    used: dict[str, int] = {}
    holders: dict[str, list[str]] = {}
    for allocation, grant in grants:
        if not grant.items:
            used[grant.resource] = used.get(grant.resource, 0) + grant.amount
        for item in grant.items:
            line = f"{instance_field(allocation)}={to_decimal(grant.share)}"
            holders.setdefault(holder_field(grant.resource, item), []).append(line)
    fields = {f"used:{name}": to_decimal(amount) for name, amount in used.items()}
    return fields | {field: "\n".join(sorted(lines)) for field, lines in holders.items()}
