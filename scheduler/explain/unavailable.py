"""Why a request's moves and replacements wait for `max_unavailable`."""

from scheduler.model.entities import Request

_NAMED = 5


def about_successors(request: Request) -> str:
    """Names the instances that are out. Call it for a request that `awaits_successors`."""
    out, most = sorted(request.out), request.body.spec.max_unavailable
    named = ", ".join(map(str, out[:_NAMED]))
    if out[_NAMED:]:
        named += f" and {len(out) - _NAMED:,} more"
    which = f"instance {named} is" if len(out) == 1 else f"instances {named} are"
    return (
        f"{which} out, and max_unavailable is {most:,}; "
        "the next is moved or replaced when a successor has started"
    )
