"""The watchdog without its thread. A planted fault calls `hang`, `swell` or `crash` directly."""

import asyncio
from contextlib import contextmanager, nullcontext

from allot.server.crash_log import HUNG, SUSPECT, UNKNOWN
from allot.server.ports import StepHung
from scheduler.store.errors import Fenced
from tests.simulation.clock import block, now
from tests.support.rig import START


class Watchdog:
    def __init__(self, process):
        self._process, self._redis = process, process.redis
        self._token = self._suspect = self._freeze = None
        self.hangs = 0

    def loading(self, _):
        return nullcontext()

    @contextmanager
    def stepping(self, token, suspect):
        self._process.run.stepping, self._token, self._suspect = self, token, suspect
        yield

    def note(self, token, suspect, field=SUSPECT):
        if self._process.is_dead or now() < self._redis.away_until:
            return False
        try:
            self._redis.note(token, {field: suspect})
        except Fenced:
            return False
        return True

    def take_freeze(self):
        freeze, self._freeze = self._freeze, None
        return freeze

    def freeze(self, seconds):
        self._freeze = (START + now(), START + now() + seconds)
        block(seconds)

    def hang(self):
        self.hangs += 1
        self.note(self._token, self._suspect() or UNKNOWN, HUNG)
        raise StepHung

    def swell(self):
        """Dies slowly enough to be seen, as by running out of memory."""
        self.note(self._token, self._suspect())
        self.crash()

    def crash(self):
        self._process.kill()
        raise asyncio.CancelledError
