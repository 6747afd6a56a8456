"""Asking the scheduler beside this process for its status."""

import asyncio
from contextlib import suppress

import msgspec

from allot.server.status import StatusReport

_POLL = 0.05


class SchedulerLink:
    """Callers who ask while a request for the status is under way share its answer."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._asked: asyncio.Future[StatusReport] | None = None

    async def status(self) -> StatusReport:
        """Returns the status. This waits for as long as the scheduler's loop is blocked."""
        if self._asked is None:
            self._asked = asyncio.get_running_loop().create_future()
            self._writer.write(b"\n")
        return await asyncio.shield(self._asked)

    async def until_started(self) -> None:
        """Returns once the scheduler has made sure of the cell's topics."""
        while (await self.status()).role == "starting":
            await asyncio.sleep(_POLL)

    async def read_until_closed(self) -> None:
        with suppress(ConnectionError):
            while (line := await self._reader.readline()).endswith(b"\n"):
                asked, self._asked = self._asked, None
                if asked is not None:
                    asked.set_result(msgspec.json.decode(line, type=StatusReport))
