"""`allot`, with requests that misbehave. An id such as `hang-turn` says how, and where."""

import os
import signal
import time
from pathlib import Path

from allot.cli import main
from allot.server import watchdog
from scheduler.actions import allocate as allocate_action
from scheduler.specs import commands

decode, serve = commands.decode, allocate_action.serve


def strike(name, place):
    how, _, where = name.partition("-")
    if where != place:
        return
    if how == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "deaf":  # Like a call into C, which no interrupt reaches.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    while not (how == "slow" and Path(os.environ["GO_ON"]).exists()):
        time.sleep(0.01)


def planted_decode(*arguments):
    command = decode(*arguments)
    strike(getattr(command, "id", ""), "record")
    return command


def planted_serve(ctx, request, most):
    strike(request.id, "turn")
    return serve(ctx, request, most)


if __name__ == "__main__":
    commands.decode, allocate_action.serve = planted_decode, planted_serve
    watchdog._LONGEST_STEP = float(os.environ["LONGEST_STEP"])
    main()
