"""How work ends: with notice or at once, by failing, and with its gang or its request."""

from math import inf

from tests.reference import handover, rollouts, unavailable


def evict(cell, runs, reason, by, deadline=None):
    """Evicts these runs.

    A run that has a grace gets notice, which lasts for that grace unless a deadline is given.
    """
    for run in runs:
        cell.seen[reason] += 1
        if run.request.grace and not run.notice:
            give_notice(cell, run, reason, by, deadline or cell.now + run.request.grace)
    for run in runs:
        for member in cell.runs_of(run.request) if run.request.gang and run.notice else ():
            if not member.notice:
                give_notice(cell, member, "gang_broken", None, run.leaves_at)
    requeue(cell, [each for each in runs if not each.notice], reason, by)


def give_notice(cell, run, reason, by, deadline):
    unavailable.leaves(run, reason)
    run.notice, run.leaves_at = (reason, by), min(deadline, run.ends_at)
    about = {"request": run.request.id, "index": run.index, "reason": reason, "by": by}
    cell.expect("evicting", deadline=run.leaves_at, **about)


def requeue(cell, runs, reason, by):
    """Releases these runs, and returns them to the queue.

    The rest of their gangs go too, except for members that have notice, which may run until their
    deadlines.
    """
    for each in runs:
        release(cell, each, reason, by)
        wait_again(each)
    for gang in dict.fromkeys(each.request for each in runs if each.request.gang):
        for each in break_gang(cell, gang):
            wait_again(each)


def break_gang(cell, gang):
    broken = [each for each in cell.runs_of(gang) if not each.notice]
    for each in broken:
        release(cell, each, "gang_broken", None)
    return broken


def wait_again(run):
    """A service's instances never wait. Its callers and its minimum start new ones."""
    if not run.request.service:
        run.request.waiting = sorted([*run.request.waiting, run.index])


def fail(cell, run):
    """Ends a failed run, and delays its retry by a second, doubled with each further failure.

    A gang's members share one delay.
    """
    request = run.request
    release(cell, run, "failed", None)
    request.failures[run.index] += 1
    request.failed_on[run.node] = request.failed_on.pop(run.node, 0) + 1
    cell.takers.append((request, -inf))  # It may have lost the node that it was promised.
    indexes = [run.index]
    if request.gang:
        indexes += request.waiting + [each.index for each in break_gang(cell, request)]
        request.waiting = []
    if request.failures[run.index] > (inf if request.service else request.retries):
        close(cell, request, "failed")
    else:
        request.backoff |= dict.fromkeys(indexes, cell.now + 2 ** (request.failures[run.index] - 1))
        cell.seen["retry"] += 1


def retry(request, index):
    del request.backoff[index]
    if not request.service:
        request.waiting = sorted([*request.waiting, index])


def reach_end(cell, run):
    """Gives notice of the run limit, or else ends the run at its limit or its deadline."""
    if run.leaves_at > cell.now:
        give_notice(cell, run, "time_limit", None, run.ends_at)
    elif run.notice and run.notice[0] != "time_limit":
        requeue(cell, [run], *run.notice)
    else:
        run_out(cell, run)


def run_out(cell, run):
    """Ends a run at its time limit.

    With `on_time_limit` set to "requeue", the instance waits again at once, and that counts as a
    retry. A gang's members reach the limit together.
    """
    request = run.request
    failures = request.failures[run.index] + 1
    if request.on_time_limit == "fail" or failures > request.retries:
        release(cell, run, "time_limit", None)
        close(cell, request, "failed")
        return
    members = [each for each in cell.runs_of(request) if request.gang and each is not run]
    due = [run, *[each for each in members if each.ends_at <= cell.now and not each.notice]]
    requeue(cell, due, "time_limit", None)
    for each in due:
        request.failures[each.index] = failures
    cell.seen["requeued"] += 1


def next_due(run):
    """When a run next gets notice or ends.

    Notice of a time limit comes one grace before the limit, or halfway through the run if the grace
    is too long for that.
    """
    listed = run.request.alternatives
    own = next((each for each in listed if each.number == run.alternative.number), listed[0])
    grace, run_for = run.request.grace, own.run_for
    if run.notice or run.leaves_at == inf:
        return run.leaves_at
    return run.leaves_at - (run_for / 2 if grace >= run_for else grace)


def close_if_done(cell, request):
    if not (request.waiting or request.backoff or request.windows or cell.runs_of(request)):
        close(cell, request, "finished")


def close(cell, request, reason):
    for each in cell.runs_of(request):
        is_late = each.ends_at <= cell.now or each.notice == ("time_limit", None)
        release(cell, each, "time_limit" if is_late and reason == "failed" else reason, None)
    cell.expect("closed", request=request.id, reason=reason)
    cell.outcomes[request.id] = reason
    cell.kept = [each for each in cell.kept if each.request != request.id]
    del cell.requests[request.id]


def release(cell, run, reason, by):
    confirmer = "node" if cell.nodes[run.node].get("reports") and not run.has_exited else None
    about = {"request": run.request.id, "index": run.index, "handover": confirmer}
    cell.expect("released", reason=reason, by=by, **about)
    cell.running.remove(run)
    unavailable.leaves(run, reason)
    if confirmer:
        handover.begin(cell, run)
    for each in cell.callers_of(run):
        each.instance, each.is_answered, each.is_reused = None, False, True
    if run.request.service:
        rollouts.count_back_in(cell, run.request)
