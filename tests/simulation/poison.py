"""Requests that hang or crash any scheduler. An id such as `hang-turn-0` says how, and where."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from scheduler.actions import allocate as allocate_action
from scheduler.specs import commands

KINDS = [f"{how}-{where}" for how in ("hang", "swell", "crash") for where in ("record", "turn")]


@contextmanager
def planted(run):
    decode, serve = commands.decode, allocate_action.serve

    def strike(name, place):
        how, _, where = name.partition("-")
        if where.startswith(place):
            getattr(run.stepping, how)()

    def poisoned_decode(*arguments):
        command = decode(*arguments)
        strike(getattr(command, "id", ""), "record")
        return command

    def poisoned_serve(ctx, request, most):
        strike(request.id, "turn")
        return serve(ctx, request, most)

    with ExitStack() as stack:
        stack.enter_context(patch.object(commands, "decode", poisoned_decode))
        stack.enter_context(patch.object(allocate_action, "serve", poisoned_serve))
        yield
