"""The interfaces through which the service loop does I/O. The fault simulation replaces them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from allot.server.commit_log.records import Topic
from allot.server.commit_log.restore import RestoreTarget
from allot.server.commit_log.snapshot_process import TakenSnapshot
from consumers.inbox import Chunk, Inbox
from consumers.subscriber import Tail
from producers.sender import ProducerRecord
from scheduler.model.options import EngineOptions
from scheduler.model.timers import Outage
from scheduler.store.commits import Commit, Position
from scheduler.store.snapshot import Hash


class Reader(Protocol):
    async def fetch(self) -> list[Chunk]: ...
    async def ends(self) -> dict[str, int]: ...


class TenantReader(Protocol):
    """Reads all tenant topics. It retries after any fault, and raises nothing."""

    async def run(self) -> None: ...
    async def ends(self) -> dict[str, int]: ...


class EventLog(Protocol):
    """A cell's Kafka topics. Calls raise BrokerAway or DataLoss."""

    async def prepare(self) -> None: ...
    def reader(self, positions: Mapping[str, Position]) -> AbstractAsyncContextManager[Reader]: ...
    def tenant_reader(self, inbox: Inbox, add: Callable[[Chunk], None]) -> TenantReader: ...
    async def tail(self, since: int) -> Tail: ...
    async def input_ends(self) -> dict[str, int]: ...
    async def publish(self, records: Sequence[ProducerRecord]) -> int: ...
    async def announce_forever(self) -> None: ...
    async def share_offsets(self, offsets: Mapping[str, int]) -> None: ...
    async def close(self) -> None: ...


class Store(RestoreTarget, Protocol):
    """A cell's keys in Redis. Calls raise a StoreError."""

    async def check_settings(self) -> list[str]: ...
    async def acquire(self, token: str, scheduler: str, incarnation: str) -> bool: ...
    async def renew(self, token: str) -> int: ...
    async def resign(self, token: str) -> None: ...
    async def note(self, token: str, fields: Mapping[str, str]) -> None: ...
    async def fields(self, key: str, names: Sequence[str]) -> list[bytes | None]: ...
    async def hashes(self, names: Sequence[str]) -> list[Hash]: ...
    async def lengths(self, names: Sequence[str]) -> list[int] | None: ...
    async def commit(self, token: str, commit: Commit) -> bytes: ...
    async def records(self, first: int, last: int) -> list[bytes] | None: ...
    async def await_replicas(self, token: str, batch: int, replicas: int) -> None: ...
    async def trim(self, token: str, batch: int, published_offset: int) -> None: ...


class Reload(Exception):
    """The cell in Redis has been changed, or must be checked. A new term loads it again."""


class StepHung(BaseException):
    """Interrupts a step that has run for too long. No handler in the engine may catch it."""


class Watchdog(Protocol):
    """Acts for the owner of a token while the event loop is blocked."""

    def loading(self, token: str) -> AbstractContextManager[None]:
        """Keeps the lease."""

    def stepping(self, token: str, suspect: Callable[[], str]) -> AbstractContextManager[None]:
        """Keeps the lease, and stores the suspect of a slow step. Raises StepHung in the end."""

    def note(self, token: str, suspect: str) -> bool:
        """Stores a suspect, or clears it with "". It blocks, and returns whether Redis has it."""

    def take_freeze(self) -> Outage | None:
        """The interval in which the process was frozen since the last call, if there is one."""


@dataclass(frozen=True)
class Dependencies:
    name: str  # This scheduler's name. No other process ever has it.
    event_log: EventLog
    commit_log: Topic
    store: Store
    take_snapshot: Callable[[], Awaitable[TakenSnapshot]]  # For the commit log.
    repair: Callable[[], Awaitable[object]]  # Corrects totals, and drops damaged entries.
    now: Callable[[], float]
    cpu_time: Callable[[], float]  # The CPU time of the event loop's thread.
    unique: Callable[[], str]  # Makes a random id for a new incarnation of the cell.
    watchdog: Watchdog


@dataclass(frozen=True)
class Options:
    engine: EngineOptions = EngineOptions()  # noqa: RUF009 (It is frozen.)
    accept_data_loss: bool = False
    wait_replicas: int = 0
    batch_size: int = 1000
    snapshot_after: int = 32 * 2**20  # The least bytes that are logged between two snapshots.
