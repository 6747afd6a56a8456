"""Retrying calls while a server is unavailable."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

log = structlog.get_logger()

T = TypeVar("T")
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 0.5
_REMIND_EVERY = 30.0


class Retrier:
    """Retries calls that raise a retriable error, and tracks which activities are failing.

    An outage is logged as it starts, periodically, and as it ends.
    """

    def __init__(self, *retriable: type[Exception]) -> None:
        self.failing: dict[str, str] = {}
        self._retriable = retriable
        self._logged_at: dict[str, float] = {}

    async def retry(self, activity: str, call: Callable[[], Awaitable[T]]) -> T:
        """Repeats `call` with backoff until it succeeds, and returns its result."""

        pause = _FIRST_PAUSE
        while True:
            try:
                result = await call()
            except self._retriable as error:
                self.report(activity, error)
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                self.clear(activity)
                return result

    def report(self, activity: str, error: Exception) -> None:
        now = asyncio.get_running_loop().time()
        is_new = self.failing.get(activity) != str(error)
        if is_new or now > self._logged_at[activity] + _REMIND_EVERY:
            log.warning(f"cannot {activity}; trying again", problem=str(error))
            self.failing[activity], self._logged_at[activity] = str(error), now

    def clear(self, activity: str) -> None:
        if activity in self.failing:
            del self.failing[activity]
            log.info(f"can {activity} again")
