"""What quotas let in, and what they add to a request before it is queued."""

from math import inf

from tests.reference import tenants


def completed(cell, event, request):
    """The event with what it leaves out: its tenant's defaults, or what the open request has."""
    defaults = {}
    for each in reversed(tenants.lineage(cell, event["tenant"])):
        defaults |= tenants.quota_of(cell, each).get("defaults", {})
    if (most := max_run_for(cell, event["tenant"])) < inf:
        defaults["run_for"] = min(defaults.get("run_for", inf), most)
    if request is None:
        return defaults | event
    kept = {name: request.sent[name] for name in (*defaults, "suspended") if name in request.sent}
    return kept | event | {"user": request.user}


def max_run_for(cell, tenant):
    quotas = [tenants.quota_of(cell, each) for each in tenants.lineage(cell, tenant)]
    return min(each.get("max_run_for", inf) for each in quotas)


def refusal(cell, sent, new, request):
    """The field for which a request is rejected, if any. An open request may keep its values."""
    if request and request.user and sent.get("user", request.user) != request.user:
        return "user"
    if new.is_booking and "run_for" not in sent and not (request and request.is_booking):
        return "run_for"
    longest = max(each.run_for for each in request.alternatives) if request else 0
    most = max(max_run_for(cell, new.tenant), longest)
    if any(most < each.run_for < inf for each in new.alternatives):
        return "run_for"
    if not request and tenants.quota_of(cell, new.tenant).get("admit") is False:
        return "tenant"
    is_kept = request and new.priority <= request.priority
    return "priority" if new.priority > max_priority(cell, new.tenant) and not is_kept else None


def max_priority(cell, tenant):
    """The highest priority that a tenant may use.

    Once any quota has `max_priority`, a tenant with no quota has that of the tenant "*", or else 0.
    """
    if tenant not in cell.quotas and any("max_priority" in each for each in cell.quotas.values()):
        return tenants.quota_of(cell, tenant).get("max_priority", 0)
    lineage = tenants.lineage(cell, tenant)
    return min(cell.quotas.get(each, {}).get("max_priority", inf) for each in lineage)
