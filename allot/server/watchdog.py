"""A thread that acts while the event loop is blocked.

It keeps the lease through a long step, stores what that step is working on for the next leader,
ends a step that hangs, and notices when the whole process was frozen.
"""

import asyncio
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from threading import Lock, Thread, main_thread

import structlog

from allot.common.settings import Settings
from allot.server.crash_log import HUNG, SUSPECT, UNKNOWN
from allot.server.ports import StepHung
from scheduler.model.timers import Outage
from scheduler.store.errors import Fenced, StoreError

log = structlog.get_logger()

_TICK = 0.25
_LONGEST_STEP = 15.0
_LONGEST_LOAD = 600.0  # A longer load loses the lease, and no event is blamed.
_SHORTEST_FREEZE = 1.0
_NOTE_DEADLINE = 1.0


@dataclass
class _Work:
    token: str
    suspect: Callable[[], str] | None  # None for a load.
    seconds: float = 0.0  # How long the watchdog has seen it running.
    seen: Counter[str] = field(default_factory=Counter)  # Ticks, by suspect.
    is_hung: bool = False


class ThreadWatchdog:
    """The real `Watchdog`. Make it on the main thread, which must be the one that runs steps."""

    def __init__(self, settings: Settings) -> None:
        self._store = settings.store()
        self._work: _Work | None = None
        self._noted = ("", "")  # The token, and the suspect that Redis may have.
        self._noting = asyncio.Lock()
        self._looked = (time.time(), time.process_time())
        self._freeze: Outage | None = None
        self._looking = Lock()
        self._loop = asyncio.new_event_loop()
        signal.signal(signal.SIGALRM, self._interrupt)
        watch = self._watch()
        Thread(target=self._loop.run_until_complete, args=[watch], daemon=True).start()

    def loading(self, token: str) -> AbstractContextManager[None]:
        return self._watching(_Work(token, None))

    def stepping(self, token: str, suspect: Callable[[], str]) -> AbstractContextManager[None]:
        return self._watching(_Work(token, suspect))

    def note(self, token: str, suspect: str) -> bool:
        began = time.monotonic()
        try:
            noting = asyncio.run_coroutine_threadsafe(self._note(token, suspect), self._loop)
            return noting.result(_NOTE_DEADLINE)
        except TimeoutError:
            return False
        finally:
            if self._work:
                self._work.seconds -= min(time.monotonic() - began, _NOTE_DEADLINE)

    def take_freeze(self) -> Outage | None:
        if time.time() - self._looked[0] >= _SHORTEST_FREEZE:
            self._look()  # After a freeze, this thread may be the first to run.
        with self._looking:
            freeze, self._freeze = self._freeze, None
        return freeze

    @contextmanager
    def _watching(self, work: _Work) -> Iterator[None]:
        self._work = work
        try:
            yield
        finally:
            self._work = None
        if work.is_hung:
            raise StepHung

    def _interrupt(self, *_: object) -> None:
        if self._work and self._work.is_hung:
            self._work = None
            raise StepHung

    def _look(self) -> float:
        """Returns how long the process has run since the last look, and records any freeze."""
        with self._looking:
            (then, used), self._looked = self._looked, (time.time(), time.process_time())
            # A call that holds the GIL delays a look too, but it uses CPU.
            passed, used = self._looked[0] - then, self._looked[1] - used
            if passed - used < _SHORTEST_FREEZE:
                return max(passed, 0)
            self._freeze = (self._freeze[0] if self._freeze else then, then + passed - used)
            return used

    async def _watch(self) -> None:
        acting: asyncio.Task[None] | None = None
        while True:
            before = self._work
            await asyncio.sleep(_TICK)
            seconds = self._look()
            work = self._work if self._work is before else None
            if work:
                work.seconds += seconds
                if work.suspect and not work.is_hung:
                    work.seen[work.suspect()] += 1
            # In a task, since looks must go on while Redis is slow.
            if acting is None or acting.done():
                acting = asyncio.create_task(self._act(work))

    async def _act(self, work: _Work | None) -> None:
        if work is None:
            await self._tidy_while_idle()
        elif work.is_hung:
            pass  # The interrupt has not reached it, so the lease runs out and a standby leads.
        elif work.suspect and work.seconds >= _LONGEST_STEP:
            await self._give_up(work)
        elif work.seconds < _LONGEST_LOAD:
            if work.suspect and work is self._work:
                await self._note(work.token, work.suspect())
            with suppress(StoreError):
                await self._store.renew(work.token)

    async def _tidy_while_idle(self) -> None:
        """Clears a suspect whose step has ended, and closes the connection before it goes stale."""
        if self._work is None and self._noted[1]:
            await self._note(self._noted[0], "")
        async with self._noting:
            await self._store.close()

    async def _give_up(self, work: _Work) -> None:
        """Blames what took most of the step's time, if anything did, and interrupts the step."""
        suspect, ticks = work.seen.most_common(1)[0]
        culprit = suspect if suspect and 2 * ticks >= work.seen.total() else UNKNOWN
        log.error("a step hangs", seconds=round(work.seconds), working_on=culprit)
        work.is_hung = True
        with suppress(StoreError):
            await self._store.note(work.token, {HUNG: culprit})
        signal.pthread_kill(main_thread().ident or 0, signal.SIGALRM)

    async def _note(self, token: str, suspect: str) -> bool:
        async with self._noting:
            if self._noted == (token, suspect):
                return True
            self._noted = (token, UNKNOWN)
            try:
                await self._store.note(token, {SUSPECT: suspect})
            except Fenced:
                self._noted = ("", "")
                return False
            except StoreError:
                return False
            self._noted = (token, suspect)
            return True
