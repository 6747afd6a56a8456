"""How work ends: with notice or at once, at its run limit, and with its gang or its request."""


def evict(cell, run, reason, by, deadline):
    cell.seen[reason] += 1
    if run.request.grace:
        give_notice(cell, run, reason, by, deadline)
    else:
        release(cell, run, reason, by)
        wait_again(run)


def give_notice(cell, run, reason, by, deadline):
    run.notice, run.leaves_at = (reason, by), min(deadline, run.ends_at)
    about = {"request": run.request.id, "index": run.index, "reason": reason, "by": by}
    cell.expect("evicting", deadline=run.leaves_at, **about)


def requeue(cell, runs, reason, by):
    """A gang goes with any member, but those that have notice may use it."""
    for each in runs:
        release(cell, each, reason, by)
        wait_again(each)
    for gang in dict.fromkeys(each.request for each in runs if each.request.gang):
        for each in [run for run in cell.runs_of(gang) if not run.notice]:
            release(cell, each, "gang_broken", None)
            wait_again(each)


def wait_again(run):
    run.request.waiting = sorted([*run.request.waiting, run.index])


def close(cell, request, reason):
    for each in cell.runs_of(request):
        is_late = each.ends_at <= cell.now or each.notice == ("time_limit", None)
        release(cell, each, "time_limit" if is_late and reason == "failed" else reason, None)
    cell.expect("closed", request=request.id, reason=reason)
    cell.outcomes[request.id] = reason
    cell.kept = [each for each in cell.kept if each.request != request.id]
    del cell.requests[request.id]


def release(cell, run, reason, by):
    cell.expect("released", request=run.request.id, index=run.index, reason=reason, by=by)
    cell.running.remove(run)


def next_due(run):
    """Notice of a limit comes a grace before it, or halfway if the grace is too long."""
    grace, run_for = run.request.grace, run.request.run_for
    if run.notice:
        return run.leaves_at
    return run.leaves_at - (run_for / 2 if grace >= run_for else grace)


def fire_timers(cell):
    while due := [each for each in cell.running if next_due(each) <= cell.now]:
        run = min(due, key=lambda each: (next_due(each), each.number))
        if run.leaves_at > cell.now:
            give_notice(cell, run, "time_limit", None, run.ends_at)
        elif run.notice and run.notice[0] != "time_limit":
            requeue(cell, [run], *run.notice)
        else:
            release(cell, run, "time_limit", None)
            close(cell, run.request, "failed")
