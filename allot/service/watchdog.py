"""Keeping the lease through a long step, which a standby would otherwise take over and repeat."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread

from allot.settings import Settings
from scheduler.store.errors import StoreError
from scheduler.store.store import LEASE_SECONDS

_LONGEST_STEP = 120.0  # Past this the scheduler counts as hung, and loses its lease.


class Watchdog:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._work: tuple[str, float] | None = None
        Thread(target=self._watch, name="watchdog", daemon=True).start()

    @contextmanager
    def busy(self, token: str) -> Iterator[None]:
        self._work = (token, time.monotonic())
        try:
            yield
        finally:
            self._work = None

    def _watch(self) -> None:
        while True:
            time.sleep(LEASE_SECONDS / 4)
            if (work := self._work) and 0.25 < time.monotonic() - work[1] < _LONGEST_STEP:
                asyncio.run(self._renew(work[0]))

    async def _renew(self, token: str) -> None:
        store = self._settings.store()
        with suppress(StoreError):
            await store.renew(token)
        await store.close()
