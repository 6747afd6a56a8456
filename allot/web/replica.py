"""The copy of the cell from which questions are answered, and how fresh it is."""

import asyncio
import time
from contextlib import suppress

from allot.server.commit_log.follower import Follower
from allot.server.commit_log.reader import BrokenLog
from allot.server.commit_log.records import Topic
from allot.views.history_index import IndexedMirror
from allot.web.hiding import Owns
from allot.web.query import BadQuery
from consumers.broker import BrokerAway
from consumers.subscriber import Number
from producers.publisher import Stored
from scheduler.model.cell import Cell
from scheduler.store.mirror import Mirror

_FOLLOW_EVERY = 0.25  # Seconds between catching up, while no query arrives.
_LONGEST_WAIT = 1.0  # How long a query waits for the commits that came before it.
_LONGEST_FIRST_WAIT = 10.0  # The same, while there is no copy at all.
_FORMAT_OF_SCOPES = 3


class Replica:
    def __init__(self, topic: Topic) -> None:
        self.as_of = 0.0  # The copy has every commit that was logged before this time.
        self._follower = Follower(topic, keeps_history=True)
        self._copy: IndexedMirror | None = None
        self._problem = ""  # Why the last attempt to catch up failed.
        self._obeys_scopes = False
        self._is_asked = asyncio.Event()
        self._next_round = asyncio.Event()  # Is set once the round that starts next has ended.

    @property
    def cell(self) -> Cell | None:
        """The cell as it is now, however far behind that is."""
        return self._copy.mirror.cell() if self._copy else None

    @property
    def last_event(self) -> Number:
        """The epoch and seq that the copy has reached, or zeros."""
        return (cell.epoch, cell.seq) if (cell := self.cell) else (0, 0)

    def has_read(self, record: Stored) -> bool:
        """Whether the copy has the commit that applied this input record."""
        offsets = self._copy.mirror.keys.get("offsets", {}) if self._copy else {}
        return int(offsets.get(f"{record.topic}:{record.partition}".encode(), 0)) > record.offset

    def is_within(self, owner: str | None, tenant: str) -> bool:
        """Whether `owner` is this tenant, or is known to be below it."""
        if owner is None or owner == tenant:
            return owner == tenant
        return (cell := self.cell) is not None and tenant in cell.tree.lineage(owner)

    def owned_by(self, tenant: str | None) -> Owns | None:
        """The test for what a token of this tenant owns. A token with no tenant sees everything."""
        if tenant is None:
            return None
        return lambda owner: self.is_within(owner, tenant)

    async def require_scopes(self) -> None:
        """Raises BadQuery unless the leader is sure to obey the header that restricts a record.

        A leader of release 0.1 would ignore that header. Such a leader cannot lead a cell that has
        format 3, so the format in the commit log is proof enough.
        """
        if not self._obeys_scopes:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_FIRST_WAIT):
                    await self._await_a_round()
        if not self._obeys_scopes:
            why = self._problem or "the cell is still being loaded or upgraded"
            problem = f"it is not known that the leader enforces this token's role, as {why}"
            raise BadQuery(503, f"{problem}; try again, or upgrade the leader")

    async def follow_forever(self) -> None:
        while True:
            this_round, self._next_round = self._next_round, asyncio.Event()
            self._is_asked.clear()
            began = time.time()
            try:
                mirror = await self._follower.catch_up()
                if self._copy is None or self._copy.mirror is not mirror:
                    self._copy = IndexedMirror(mirror)
                self.as_of, self._problem = began, ""
                self._obeys_scopes = _format_of(mirror) >= _FORMAT_OF_SCOPES
            except (BrokerAway, BrokenLog) as error:
                self._problem = str(error)
                self._obeys_scopes &= not isinstance(error, BrokenLog)
            this_round.set()
            await self._index_until_asked()
            with suppress(TimeoutError):
                async with asyncio.timeout(_FOLLOW_EVERY):
                    await (asyncio.Event() if self._problem else self._is_asked).wait()

    async def fresh(self) -> IndexedMirror:
        """Returns the copy once it has all that was published before the call, or after 1 s.

        Raises BadQuery if there is no copy yet.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_FIRST_WAIT):
                while self._copy is None:
                    await self._await_a_round()
        if not self._problem:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT):
                    await self._await_a_round()
        if self._copy is None:
            problem = self._problem or "it is still being loaded"
            raise BadQuery(503, f"this server has no copy of the cell yet, as {problem}; try again")
        return self._copy

    async def _index_until_asked(self) -> None:
        while self._copy and self._copy.index_more() and not self._is_asked.is_set():
            await asyncio.sleep(0)

    async def _await_a_round(self) -> None:
        self._is_asked.set()
        await self._next_round.wait()


def _format_of(mirror: Mirror) -> int:
    return int(mirror.keys["meta"].get(b"format", 0))
