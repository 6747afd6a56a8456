"""The allocations whose program has been started, kept on disk so that none starts twice."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from allot.agent.state import write_durably
from scheduler.events.log_files import file_name


class StartLog:
    """Has a file for each allocation, from before its start until the scheduler has ended it."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "started"
        self._folder.mkdir(exist_ok=True)

    def __contains__(self, allocation: str) -> bool:
        return (self._folder / file_name(allocation)).exists()

    async def add(self, allocation: str) -> None:
        await asyncio.to_thread(write_durably, self._folder / file_name(allocation), "")

    def discard(self, allocation: str) -> None:
        with suppress(OSError):
            (self._folder / file_name(allocation)).unlink()

    def keep_only(self, allocations: Iterable[str]) -> None:
        kept = set(map(file_name, allocations))
        with suppress(OSError):
            for each in self._folder.iterdir():
                if each.name not in kept:
                    each.unlink()
