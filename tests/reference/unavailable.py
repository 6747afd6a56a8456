"""`max_unavailable`: a moved or replaced instance is out until its successor has started."""


def leaves(run, reason):
    """Notes that a run has got notice, or has ended. A finished run will have no successor."""
    request = run.request
    if reason in ("drained", "replaced") and "max_unavailable" in request.sent:
        request.out.add(run.index)
    elif reason == "finished":
        request.out.discard(run.index)


def placed(cell, run):
    if not cell.nodes[run.node].get("reports"):
        run.request.out.discard(run.index)


def started(run):
    if not run.notice:
        run.request.out.discard(run.index)


def may_go_out(run):
    request = run.request
    return run.index in request.out or len(request.out) < request.max_unavailable
