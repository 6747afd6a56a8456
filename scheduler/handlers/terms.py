"""Completes a request's body with its tenant's defaults, and with the open request's values.

A field that an `allocate` leaves out gets the tenant's default when the request opens. From then
on the request keeps that value, so a new default or maximum never changes work that is open.
"""

from collections.abc import Container
from typing import Any

from scheduler.events import inbound
from scheduler.events.durations import parse_duration, show_duration
from scheduler.events.errors import InvalidEvent, quote
from scheduler.model.cell import Cell
from scheduler.model.entities import Request
from scheduler.specs.quotas import QuotaSpec
from scheduler.specs.requests import Body, RequestSpec, event_of, with_fields
from scheduler.specs.terms import Defaults


def completed(cell: Cell, body: Body, request: Request | None, cleared: Container[str]) -> Body:
    """The body with its missing fields filled in. Raises InvalidEvent.

    The fields that an update has `cleared` get their defaults again.
    """
    tenant = body.spec.requirements.tenant
    quotas = cell.quotas_over(tenant) if cell.quotas_with_terms else []
    if not quotas and (request is None or request.body is body):
        return body
    strictest = _with_lowest_maximum(quotas)
    defaults, sent = _defaults(quotas, strictest), event_of(body)
    fields: dict[str, Any] = dict(defaults)
    if request:
        kept = event_of(request.body)
        names = [name for name in (*defaults, "suspended") if name not in cleared]
        fields |= {name: getattr(kept, name) for name in names}
    fields = {name: value for name, value in fields.items() if getattr(sent, name) is None}
    if request:
        fields["user"] = kept.user
    if fields.get("run_for") is not None and sent.start_at is not None:
        _check_is_booked(request, tenant)
    body = with_fields(sent, fields)
    if strictest:
        _check_maximum(body.spec, sent, strictest, request)
    return body


def check_update(cell: Cell, request: Request, event: inbound.Update) -> None:
    """Refuses a new `start_at` without `run_for`, if the present `run_for` may be a default."""
    if event.set.get("start_at") is not None and "run_for" not in event.set:
        quotas = cell.quotas_over(tenant := request.requirements.tenant)
        has_default = any(each.max_run_for or "run_for" in each.defaults for each in quotas)
        if has_default and request.requirements.run_for is not None:
            _check_is_booked(request, tenant)


def _with_lowest_maximum(quotas: list[QuotaSpec]) -> QuotaSpec | None:
    capped = [each for each in quotas if each.max_run_for]
    return min(capped, key=lambda each: each.max_run_for or 0.0, default=None)


def _defaults(quotas: list[QuotaSpec], strictest: QuotaSpec | None) -> Defaults:
    """The defaults that these quotas give, where the nearest quota wins.

    `run_for` is at most the lowest `max_run_for`, and defaults to that maximum.
    """
    found: Defaults = {}
    for each in reversed(quotas):
        found |= each.defaults
    if strictest and (most := strictest.written.max_run_for):
        run_for = found.get("run_for", most)
        found["run_for"] = min(run_for, most, key=lambda each: parse_duration(each, "run_for"))
    return found


def _check_is_booked(request: Request | None, tenant: str) -> None:
    """A default must not turn a late start into a booking, which could not be preempted."""
    if not (request and request.requirements.is_booking):
        problem = f"tenant {quote(tenant)} limits every run, so start_at books a window"
        raise InvalidEvent("run_for", f"{problem}; give run_for, or leave out start_at")


def _check_maximum(
    spec: RequestSpec, sent: inbound.Allocate, quota: QuotaSpec, request: Request | None
) -> None:
    """Checks `max_run_for`. An open request may keep the `run_for` that it has."""
    most = quota.max_run_for or 0.0
    if request:
        own = [each.run_for for each in request.body.spec.alternatives]
        if None in own:
            return
        most = max(most, *filter(None, own))
    for index, each in enumerate(spec.alternatives):
        if each.run_for is not None and each.run_for > most:
            is_own = sent.alternatives and sent.alternatives[index].run_for is not None
            field = f"alternatives[{index}].run_for" if is_own else "run_for"
            problem = f"is {show_duration(each.run_for)}, and tenant {quote(quota.tenant)} allows"
            cure = "lower it, or raise max_run_for in the quota"
            raise InvalidEvent(field, f"{problem} {show_duration(quota.max_run_for or 0)}; {cure}")
