"""One `allot run`: waiting for the grant, running the command, and choosing the exit code."""

import asyncio
import errno
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

from allot.cli.running.command import Command, Ending
from allot.cli.running.guard import FORWARDED
from allot.client.lease import Lease
from allot.common.errors import LeaseLost
from scheduler.events.errors import quote

LOST, FAILED, CANNOT_RUN, NOT_FOUND = 124, 125, 126, 127


class Borrower:
    def __init__(self, arguments: Sequence[str], tell: Callable[[object], None]) -> None:
        self._arguments, self._tell = arguments, tell
        self._command: Command | None = None
        self._interrupted_by: int | None = None
        self._told_to_stop_by: int | None = None
        self._task: asyncio.Task[int] | None = None
        self._gave_up_for: str | None = None

    async def run(self, borrowing: AbstractAsyncContextManager[Lease]) -> int:
        """Runs the command within the lease, and returns the code to exit with."""
        task = self._task = asyncio.create_task(self._borrow(borrowing))
        for number in FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, self._signalled, number, task)
        await asyncio.wait([task])
        if self._interrupted_by and task.cancelled():
            return 128 + self._interrupted_by
        if self._gave_up_for and task.cancelled():
            self._tell(self._gave_up_for)
            return FAILED
        return task.result()

    def give_up(self, why: str) -> None:
        """Withdraws a request that still waits."""
        if self._task and not (self._command or self._task.cancelling()):
            self._gave_up_for = why
            self._task.cancel()

    def _signalled(self, number: int, task: asyncio.Task[int]) -> None:
        if self._command:
            self._command.forward(number)
            if number not in (signal.SIGUSR1, signal.SIGUSR2):
                self._told_to_stop_by = number
        elif not task.cancelling():  # A second signal must not interrupt the release.
            self._interrupted_by = number
            task.cancel()

    async def _borrow(self, borrowing: AbstractAsyncContextManager[Lease]) -> int:
        try:
            async with borrowing as lease:
                self._command = Command(self._arguments, lease, self._tell)
                ending = await self._command.run()
                code, message = self._result(ending)
                if code == 0 and (number := self._told_to_stop_by):
                    # It may only have saved a checkpoint, so what depends on it must not start.
                    lease.set_result(128 + number, f"stopped by {signal.Signals(number).name}")
                else:
                    lease.set_result(code, message)
        except LeaseLost as lost:
            self._tell(f"{lost}; the command was stopped")
            return LOST
        if not lease.is_given_back:
            self._tell(f"no answer to giving {lease.id} back; its ttl will free it")
        if ending.how == "late":
            self._tell(f"{quote(lease.id)} was not renewed in time; the command was stopped")
            return LOST
        # The scheduler has the last word, so that the exit code agrees with the history.
        verdict = lease.released or lease.notice
        if verdict and verdict.reason not in ("finished", "failed"):
            self._tell(f"{quote(lease.id)} lost its grant: {verdict.reason}; it has not finished")
            return LOST
        if ending.how != "exit":
            self._tell(message)
        return code

    def _result(self, ending: Ending) -> tuple[int, str | None]:
        if ending.how == "unguarded":
            return FAILED, "the command's guard process died, so the command was stopped"
        if ending.how == "not_started":
            problem = f"{quote(self._arguments[0])} cannot be run: {os.strerror(ending.code)}"
            return NOT_FOUND if ending.code == errno.ENOENT else CANNOT_RUN, problem
        if ending.code < 0:
            return 128 - ending.code, f"killed by signal {-ending.code}"
        return ending.code, None
