"""How to reach Kafka, what to say when that fails, and deadlines for aiokafka's own clients."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from aiokafka import errors

CLIENT = "allot"
DEADLINE = 10.0
_STOP_DEADLINE = 1.0
_DENIALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)


class BrokerAway(Exception):
    """Kafka cannot serve now. The text says what to do. Try again."""


class DataLoss(Exception):
    """Going on would skip or contradict events. An operator must decide."""


@dataclass(frozen=True)
class Broker:
    servers: str
    security: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def options(self) -> dict[str, Any]:
        """For any aiokafka client."""
        common = {"client_id": CLIENT, "request_timeout_ms": int(DEADLINE * 1000)}
        return {"bootstrap_servers": self.servers.split(","), **common, **self.security}

    async def started(self, client: Any) -> Any:
        try:
            async with self.guard():
                await client.start()
        except BaseException:
            await stop(client)
            raise
        return client

    @asynccontextmanager
    async def guard(self, seconds: float | None = DEADLINE) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except (errors.KafkaError, OSError, TimeoutError) as error:
            raise self.away(error) from None

    def away(self, error: Exception) -> BrokerAway:
        return BrokerAway(f"Kafka at {self.servers} {self._describe(error)}")

    def _describe(self, error: Exception) -> str:
        if isinstance(error, _DENIALS):
            return f"denied access ({error}); give this user the ACLs in docs/deployment.md"
        if isinstance(error, errors.ProducerClosed):
            return "was given up, because the client was closed during the call"
        if isinstance(error, errors.UnknownTopicOrPartitionError):
            return "lacks the cell's topics; run allot serve once, or create them, or check --cell"
        if isinstance(error, errors.MessageSizeTooLargeError):
            return "refused a large batch; set max.message.bytes to 2097152 on the cell's topics"
        if isinstance(error, errors.BrokerResponseError):
            return f"cannot serve now: {error}"
        if self.security:
            return "does not answer, or refused the TLS handshake or login; check ALLOT_KAFKA_*"
        return "does not answer; start it (allot dev does), or set --kafka or ALLOT_KAFKA"


async def stop(client: Any) -> None:
    """A client that will not stop has its connections closed under it."""
    await _briefly(client.stop() if hasattr(client, "stop") else client.close())
    await _briefly((getattr(client, "client", None) or client._client).close())


async def _briefly(call: Awaitable[None]) -> None:
    # In a task of its own, because aiokafka both swallows and leaks cancellations.
    task = asyncio.ensure_future(call)
    task.add_done_callback(_discard_result)
    try:
        await asyncio.wait([task], timeout=_STOP_DEADLINE)
    finally:
        task.cancel()


def _discard_result(task: asyncio.Future[None]) -> None:
    with suppress(Exception, asyncio.CancelledError):
        task.result()
