"""The allocations whose program has been started, kept on disk so that none starts twice."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from allot.agent.files import sync_folder, write_durably
from scheduler.events.log_files import file_name


class StartLog:
    """Has a file for each allocation, from before its start until the scheduler has ended it.

    The files are hard links to one file that is on the disk already. So a start needs only a sync
    of the folder, and starts that come together share one sync.
    """

    def __init__(self, state: Path) -> None:
        self._folder = state / "started"
        self._folder.mkdir(exist_ok=True)
        self._original = state / "start-mark"
        write_durably(self._original, "")
        self._next_sync: asyncio.Task[None] | None = None

    def __contains__(self, allocation: str) -> bool:
        return (self._folder / file_name(allocation)).exists()

    async def add(self, allocation: str) -> None:
        with suppress(FileExistsError):
            os.link(self._original, self._folder / file_name(allocation))
        if self._next_sync is None:
            self._next_sync = asyncio.create_task(self._sync())
        await asyncio.shield(self._next_sync)

    async def _sync(self) -> None:
        self._next_sync = None  # An entry that is added from now on needs another sync.
        await asyncio.to_thread(sync_folder, self._folder)

    def discard(self, allocation: str) -> None:
        with suppress(OSError):
            (self._folder / file_name(allocation)).unlink()

    def keep_only(self, allocations: Iterable[str]) -> None:
        kept = set(map(file_name, allocations))
        with suppress(OSError):
            for each in self._folder.iterdir():
                if each.name not in kept:
                    each.unlink()
