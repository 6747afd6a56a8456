"""The handler for each type of command, and for each kind of timer."""

from collections.abc import Callable
from typing import Any

from scheduler.actions import after_waiting, callers, handover, lifecycle, make_way, suspicion
from scheduler.actions.context import Context
from scheduler.events import inbound
from scheduler.handlers import (
    cleanups,
    closing,
    config,
    cordons,
    exits,
    nodes,
    requests,
    resolves,
    services,
    tokens,
)
from scheduler.model.timers import Timer
from scheduler.specs import catalog, network, quotas
from scheduler.specs.nodes import CordonState, ItemCordon, NodeSpec
from scheduler.specs.requests import Upsert

HANDLERS: dict[type | Timer, Callable[[Context, Any], None]] = {
    NodeSpec: nodes.upsert,
    CordonState: nodes.set_cordon,
    ItemCordon: cordons.set_for_item,
    inbound.Cleaned: cleanups.cleaned,
    inbound.Heartbeat: nodes.heartbeat,
    inbound.RemoveNode: nodes.remove,
    inbound.Sync: nodes.sync,
    inbound.Started: exits.started,
    inbound.Exited: exits.exited,
    network.Measurements: config.record_links,
    Upsert: requests.upsert,
    inbound.Update: requests.update,
    inbound.Release: closing.release,
    inbound.Renew: closing.renew,
    catalog.ResolveSpec: resolves.upsert,
    catalog.ServiceSpec: services.upsert,
    quotas.QuotaSpec: config.set_quota,
    catalog.PoolSpec: config.set_pool,
    inbound.RemoveService: services.remove,
    inbound.RemoveQuota: config.remove_quota,
    inbound.RemovePool: config.remove_pool,
    Timer.NODE_TTL: nodes.ttl_passed,
    Timer.CORDON: cordons.time_passed,
    Timer.CLEANUP: cleanups.timed_out,
    Timer.START: closing.start_at_passed,
    Timer.MAKE_WAY: make_way.for_a_booking,
    Timer.END: exits.end_passed,
    Timer.MIN_RUN: lifecycle.min_run_passed,
    Timer.LOST_AFTER: nodes.lost_after_passed,
    Timer.LINK_TTL: config.link_expired,
    Timer.REQUEST_TTL: closing.ttl_passed,
    Timer.AFTER_WAITING: after_waiting.time_passed,
    Timer.WAIT: closing.wait_passed,
    Timer.FORGET: tokens.forget,
    Timer.RETRY: exits.delay_passed,
    Timer.FORGIVE: exits.forgive,
    Timer.OVERDUE: handover.overdue,
    Timer.HOLDER_TTL: handover.ttl_passed,
    Timer.HEALTH: suspicion.time_passed,
    Timer.IDLE: callers.idle_passed,
}
