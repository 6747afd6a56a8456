"""Prints a history that differs, without the inputs that it does not need in order to differ.

    python -m tests.reference.shrink SEED...

Times are in seconds from the start. ">" is an input, "<" is what the engine published, and "kept"
is the room that it then kept. The last line says which rule it broke.
"""

import sys
import traceback

from tests.reference.histories import History
from tests.support.rig import START

SHOWN = "request", "index", "node", "grants", "reason", "by", "deadline"

REPORTS = "started", "exited"  # The inputs that name an allocation.


def failure_of(play):
    """The error that `play` raises, or None."""
    try:
        play()
    except Exception as error:
        return error
    return None


def where(error):
    return [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)][-2:]


def inputs_of(history):
    """A history's inputs, with each `exited` naming its request and index.

    Allocations get other ids once an input is left out, so their ids cannot be replayed.
    """
    placed, found = {}, []
    for now, event, trace in history.log:
        if event and event["type"] in REPORTS:
            found.append((now, event | {"allocation": placed[event["allocation"]]}))
        elif event:
            found.append((now, event))
        for each in trace:
            if isinstance(each, dict) and each["type"] == "placed":
                placed[each["allocation"]] = each["request"], each["index"]
    return found


def replay(history, inputs, end):
    for now, event in inputs:
        history.wait(now - history.rig.now)
        if event["type"] not in REPORTS:
            history.send(event)
            continue
        for run in list(history.reference.running):
            if (run.request.id, run.index) == event["allocation"]:
                history.send(event | {"allocation": f"a-{run.number}"})
                break
    history.wait(end - history.rig.now)


def shrink(seed):
    """Returns the shortest history that it finds to fail in the same place, and its error."""
    best = History(seed)
    error = failure_of(best.play)
    for size in (4, 1, 1) if error else ():
        for last in range(len(inputs_of(best)), 0, -size):
            inputs, shorter = inputs_of(best), History(seed)
            del inputs[max(last - size, 0) : last]
            found = failure_of(lambda: replay(shorter, inputs, best.rig.now))  # noqa: B023
            if found and where(found) == where(error):
                best, error = shorter, found
    return best, error


def show(history):
    options, kept = history.rig.options, []
    print(f"hold_after={options.hold_after} max_holds={options.max_holds}", end=" ")
    print(f"work_per_step={options.work_per_step} odds of a reload={history.rig.odds}")
    for now, event, trace in history.log:
        if event:
            print(f"{now - START:3.0f} >", *[f"{k}={in_seconds(v)}" for k, v in event.items()])
        for each in trace:
            if isinstance(each, dict):
                fields = [f"{k}={in_seconds(each[k])}" for k in SHOWN if k in each]
                print(f"{now - START:3.0f}   <", each["type"], *fields)
            elif each != kept:
                kept = each
                print(f"{now - START:3.0f}   kept", *map(describe, kept))


def in_seconds(value):
    return value - START if isinstance(value, float) and value >= START else value


def describe(kept):
    flags = " promised" * kept.is_promise + " guaranteed" * kept.is_guaranteed
    times = f"{kept.start - START:g}..{kept.end - START:g}"
    return f"[{kept.request} {kept.kind}{flags} {kept.node} {kept.grants} {times}]"


if __name__ == "__main__":
    for each in map(int, sys.argv[1:]):
        history, error = shrink(each)
        print(f"== seed {each}")
        if error:
            show(history)
        print(*traceback.format_exception(error, limit=-2) if error else ["It does not differ."])
