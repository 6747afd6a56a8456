"""One allocation's work, from its start to its end, and what is reported about it."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import structlog

from allot.agent import deadlines
from allot.agent.driver import Driver, Work
from allot.agent.start_log import StartLog
from allot.common.tasks import race
from scheduler.events.log_files import last_lines
from scheduler.events.outbound import Placed

log = structlog.get_logger()

_LONGEST_MESSAGE = 1024
RESIZED = "stopped because its grants changed"
_STARTED_BEFORE = "its program was started before, and how that ended is not known"
_READ_CLOCK_EVERY = 5.0  # A timer does not count a suspend, or a step of the wall clock.


class Run:
    """Starts an allocation's work, reports on it, and ends it when released or out of time.

    It sends `exited` only once none of the work is left.
    """

    def __init__(
        self, placed: Placed, work: Work | None, send: Callable[[dict[str, Any]], None]
    ) -> None:
        self.placed, self.work = placed, work
        self.is_wanted = True
        self.has_begun = work is not None
        self._last_given = placed  # The `placed` that the work was last given.
        self._send = send
        self._log = log.bind(allocation=placed.allocation, request=placed.request)
        self._report: dict[str, Any] = {}  # The latest, to send again after a sync.
        self._failure: dict[str, Any] = {}  # The `code` and `message` for work that was stopped.
        self._changed, self._must_stop = asyncio.Event(), asyncio.Event()
        self._has_ended = self._has_notice = self._is_killed = self._is_overdue = False
        self._was_interrupted = self._is_shutting_down = False

    @property
    def has_exited(self) -> bool:
        return self._report.get("type") == "exited"

    @property
    def is_stopping(self) -> bool:
        return self._must_stop.is_set()

    def set_times(self, placed: Placed) -> None:
        """Takes a new `ends_at`, `grace` or `deadline` for this allocation."""
        if placed != self.placed:
            self.placed = placed
            self._changed.set()
            if self.has_exited:
                self.send_report()

    def release(self, at: str = "") -> None:
        """Stops the work. It is killed if its time was up by `at`, the time of the release."""
        self.is_wanted, self._is_overdue = False, deadlines.is_over_at(self.placed, at)
        self._must_stop.set()
        self._changed.set()

    def abort(self, why: str) -> None:
        """Stops the work, and then reports a failure."""
        if not self.is_stopping:
            self._log.warning("ending it as a failure", why=why)
            self._failure = self._result(why) | self._output()
        self._must_stop.set()
        self._changed.set()

    def shut_down(self) -> None:
        """Ends the run as the agent stops. Work that has not begun is left for the next agent."""
        self._is_shutting_down = True
        self.abort("stopped with its agent")

    def resize(self, placed: Placed) -> bool:
        """Gives the work new amounts. Returns False if it cannot take them."""
        if self.work is None:
            return True  # The work is starting, and `_start` passes the amounts on afterwards.
        return not hasattr(self.work, "update") or self._call(self.work, "update", placed)

    async def until_stopping(self) -> None:
        await self._must_stop.wait()

    def send_report(self) -> None:
        """Sends the latest report, unless it is a failure that the time limit explains.

        Such a report waits for the scheduler's `evicting`, or for a later limit. A scheduler whose
        clock is behind would take it for an ordinary failure, and run the instance again.
        """
        is_withheld = self._report.get("ok") is False and self._awaits_evicting()
        if self._report and self.is_wanted and not is_withheld:
            self._send(self._report)

    async def supervise(self, driver: Driver, starts: StartLog) -> None:
        """Returns once the run is released or shut down, and none of its work is left."""
        if self.work is None:
            await self._start(driver, starts)
        if work := self.work:
            await race(self._follow_and_stop(work), self._keep_time(work))
        if not self.has_exited and (self.has_begun or not self._is_shutting_down):
            self._set_report(type="exited", ok=False, **self._failure)
        while self.is_wanted and not self._is_shutting_down:
            await self._until_changed()

    async def _start(self, driver: Driver, starts: StartLog) -> None:
        if self.placed.started or self.placed.allocation in starts:
            self.abort(_STARTED_BEFORE)
        while not self.is_stopping and self._awaits_evicting():
            await self._until_changed()  # Too late to start, unless the limit moves.
        if self.is_stopping or self.placed.deadline:
            return
        try:
            await starts.add(self.placed.allocation)
            if not self.is_stopping:
                self._last_given, self.has_begun = self.placed, True
                self.work = await driver.start(self.placed)
                grants = [(each.grants, each.pools) for each in (self._last_given, self.placed)]
                if grants[0] != grants[1] and not self.resize(self.placed):
                    self.abort(RESIZED)
        except Exception as error:
            self._fail(error)

    def _awaits_evicting(self) -> bool:
        """Whether the notice is due by this machine's clock, with no `evicting` heard yet."""
        return not self.placed.deadline and deadlines.is_notice_due(self.placed)

    async def _follow_and_stop(self, work: Work) -> None:
        try:
            if not self.is_stopping:
                await race(self._follow(work), self._must_stop.wait())
        except Exception as error:
            self._fail(error)
        await self._must_stop.wait()
        while self.work:
            try:
                await work.stop()
                self._log.info("stopped")
                self.work, self._has_ended = None, True
            except Exception as error:
                self._log.error("cannot stop the work", problem=str(error))
                await asyncio.sleep(1)

    async def _follow(self, work: Work) -> None:
        await work.ready()
        self._log.info("running")
        self._set_report(type="started")
        ok = bool(await work.wait()) and not (self._was_interrupted or self.is_stopping)
        self._has_ended = True
        result = self._result()
        self._log.info("exited", ok=ok, code=result.get("code"))
        self._set_report(type="exited", ok=ok, **result, **({} if ok else self._output()))

    async def _keep_time(self, work: Work) -> None:
        """Tells the work of new times, gives its notice and kills it, each when due."""
        while True:
            has_new_times = (
                deadlines.with_times_of(self._last_given, self.placed) != self._last_given
            )
            if has_new_times and not self._has_ended:
                self._last_given = self.placed
                self._call(work, "update_times", self.placed)
            await self._until_changed(math.inf if self._has_ended else self._enforce(work))

    def _enforce(self, work: Work) -> float:
        """Gives notice or kills the work if that is due. Returns the time of the next step."""
        now, kill_at = time.time(), deadlines.kill_at(self.placed)
        if now >= kill_at or self._is_overdue:
            if not self._is_killed:
                self._is_killed = True
                self._log.info("out of time")
                self._call_or_stop(work, "force_stop")
            return math.inf
        if now < (notice_at := deadlines.notice_at(self.placed)):
            self._has_notice = False  # An extended limit gets a notice of its own.
            return notice_at
        if not self._has_notice and not self._must_stop.is_set():
            self._has_notice = True
            self._log.info("giving notice", seconds=round(kill_at - now, 1))
            if not self._call(work, "keeps_time"):
                self._call_or_stop(work, "give_notice", datetime.fromtimestamp(kill_at, UTC))
        return kill_at

    def _call_or_stop(self, work: Work, method: str, *arguments: object) -> None:
        # Work that keeps its own time knows whether it had already ended by now.
        self._was_interrupted |= not self._call(work, "keeps_time")
        if not self._call(work, method, *arguments):
            self._must_stop.set()

    def _call(self, work: Work, method: str, *arguments: object) -> bool:
        """Calls an optional method. Returns False if the work lacks it, declines or raises."""
        try:
            return hasattr(work, method) and getattr(work, method)(*arguments) is True
        except Exception as error:
            self._log.error("the driver failed", method=method, problem=_problem(error))
            return False

    async def _until_changed(self, or_until: float = math.inf) -> None:
        seconds = None if or_until == math.inf else min(or_until - time.time(), _READ_CLOCK_EVERY)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        self._changed.clear()

    def _fail(self, error: Exception) -> None:
        self._log.error("the driver failed", problem=_problem(error))
        self.abort(_problem(error))

    def _result(self, problem: str = "") -> dict[str, Any]:
        """The `code` and `message` of an `exited`, so far as the work can give valid ones."""
        code = message = None
        try:
            if self.work and hasattr(self.work, "result"):
                code, message = self.work.result()
        except Exception as error:
            self._log.error("the driver failed", method="result", problem=_problem(error))
        text = "; ".join(str(each) for each in (problem, message) if each)[:_LONGEST_MESSAGE]
        found = {"message": text.encode(errors="replace").decode()} if text else {}
        is_code = isinstance(code, int) and abs(code) < 2**63
        return ({"code": int(code or 0)} if is_code else {}) | found

    def _output(self) -> dict[str, str]:
        """The `output` of an `exited`, if the work has any to give."""
        text = ""
        try:
            if self.work and hasattr(self.work, "output"):
                text = str(self.work.output() or "")
        except Exception as error:
            self._log.error("the driver failed", method="output", problem=_problem(error))
        lines = last_lines(text.encode(errors="replace").decode())
        return {"output": lines} if lines else {}

    def _set_report(self, **fields: Any) -> None:
        self._report = fields | {"allocation": self.placed.allocation}
        self.send_report()


def _problem(error: Exception) -> str:
    return str(error) or type(error).__name__
