"""The one sentence that leads an explanation: what is short, who has it, when, and what helps."""

from collections.abc import Sequence
from math import inf

from scheduler.events.durations import show_time
from scheduler.events.errors import clip
from scheduler.explain.future import Estimate
from scheduler.explain.reasons import LACKS, Reason
from scheduler.model.entities import Allocation, Eviction, Waiter

_NAMED = 2


def summary(
    waiter: Waiter, reason: Reason, estimate: Estimate, holders: Sequence[Allocation]
) -> str:
    """The leading sentence. `holders` now have the room that the waiter would get."""
    problem = _problem(waiter.id, reason)
    if not reason.possible or reason.cause not in LACKS:
        return _sentence(problem, _help(reason))
    if rivals := _rivals(waiter, estimate, holders):
        problem += f", and {rivals}"
    remedy = _help(reason) or "only waiting or a higher priority will help"
    return _sentence(problem, _when(estimate, holders), remedy)


def about_eviction(eviction: Eviction, count: int) -> str:
    """Says when a request with `count` instances last had to leave a node, and for whom."""
    who = "It" if count == 1 else f"Its instance {eviction.index}"
    when = f"on {eviction.node} at {show_time(eviction.at)}"
    if eviction.reason == "preempted":
        return f"{who} was preempted {when} by {eviction.by}."
    if eviction.reason == "reclaimed":
        return f"{who} was preempted {when} by {eviction.by}, which took back guaranteed room."
    return f"{who} had to stop {when} for {eviction.by} ({eviction.reason})."


def _problem(name: str, reason: Reason) -> str:
    headline = reason.headline.removeprefix(f"alternative {reason.alternative}: ")
    if headline != reason.headline:
        name += f" (as alternative {reason.alternative})"
    if not reason.possible:
        return f"{name} cannot start, because {headline}"
    if reason.need:
        return f"{name} waits for a node with {reason.need}"
    if headline.startswith("it waits "):
        return name + headline.removeprefix("it")
    return f"{name} waits, because {headline}"


def _sentence(*clauses: str) -> str:
    return clip("; ".join(filter(None, clauses)), 2000) + "."


def _rivals(waiter: Waiter, estimate: Estimate, holders: Sequence[Allocation]) -> str:
    """Who has the room now, and who gets it next."""
    names = list(dict.fromkeys([_holder(waiter, each) for each in holders]))
    clauses = [f"the room is in use by {_listed(names)}"] if names else []
    if ahead := [each.id for each in estimate.behind]:
        clauses.append(f"{_listed(ahead)} {'comes' if len(ahead) == 1 else 'come'} first")
    return ", and ".join(clauses)


def _holder(waiter: Waiter, allocation: Allocation) -> str:
    request = allocation.request
    if allocation.handover:
        return f"{request.id} (which is stopping)"
    if request is waiter:
        return "its own instances"
    return f"{request.id} (tenant {request.requirements.tenant})"


def _listed(names: Sequence[str]) -> str:
    if len(names) > _NAMED:
        return f"{', '.join(names[:_NAMED])} and {len(names) - _NAMED:,} more"
    return " and ".join(names)


def _when(estimate: Estimate, holders: Sequence[Allocation]) -> str:
    if estimate.start is None:
        if any(each.leaves_at == inf and not each.handover for each in holders):
            return "its start cannot be foreseen, as that work has no time limit of its own"
        return "its start cannot be foreseen"
    if estimate.is_promised:
        return f"it will start by {show_time(estimate.start)}"
    if estimate.left_out:
        return f"it should start at {show_time(estimate.start)} or later"
    return f"it should start at {show_time(estimate.start)}"


def _help(reason: Reason) -> str:
    if reason.advice:
        best = max(reason.advice, key=lambda each: each.instances)
        is_sooner = reason.possible and reason.cause != "booking_conflict"
        return f"to start sooner, {best.text}" if is_sooner else f"to start, {best.text}"
    return f"it may help to {reason.hints[0]}" if reason.hints else ""
