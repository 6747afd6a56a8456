"""Where Kafka and Redis, or a gateway, are: from arguments, then from ALLOT_* variables."""

import os
import re
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from allot.common.errors import BadSetting
from allot.common.gateway.address import Address
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.topics import Topics

if TYPE_CHECKING:
    from allot.common.transport import CellStore, EventSender, Subscription
    from consumers.broker import Broker
    from scheduler.store.store import Store

_SERVER = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:[0-9]{1,5})?")


@dataclass(frozen=True)
class Settings:
    kafka: str
    redis: str = field(repr=False)
    cell: str
    role: str = "client"  # Or "scheduler" or "agent". It names the Kafka client, for quotas.
    tenant_topic: str | None = None  # The tenant on whose topic a client sends its requests.
    user: str | None = None  # Who sends a client's events, if it is not the login name.
    gateway: Address | None = None  # With one, Kafka and Redis are not used.

    @staticmethod
    def of(
        kafka: str | None,
        redis: str | None,
        cell: str | None,
        tenant_topic: str | None = None,
        user: str | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> "Settings":
        cell = cell or os.environ.get("ALLOT_CELL") or None
        tenant_topic = tenant_topic or os.environ.get("ALLOT_TENANT_TOPIC") or None
        gateway = _gateway(url, token, cell, names_servers=bool(kafka or redis))
        if gateway and tenant_topic:
            cure = "leave it out, and use that tenant's token"
            raise BadSetting(f"--tenant-topic or ALLOT_TENANT_TOPIC has no use with a URL; {cure}")
        return Settings(
            kafka or os.environ.get("ALLOT_KAFKA") or "localhost:9092",
            redis or os.environ.get("ALLOT_REDIS") or "redis://localhost:6379",
            cell or "default",
            tenant_topic=tenant_topic,
            gateway=gateway,
            user=(os.environ.get("ALLOT_USER") or None) if user is None else user,
        )

    @cached_property
    def topics(self) -> Topics:
        try:
            return Topics(self.cell)
        except ValueError as error:
            raise BadSetting(str(error)) from None

    @cached_property
    def requests_topic(self) -> str:
        """Where a client sends requests."""
        topics, tenant = self.topics, self.tenant_topic
        try:
            return topics.of_tenant(tenant) if tenant else topics.inputs["requests"]
        except ValueError as error:
            raise BadSetting(f"--tenant-topic or ALLOT_TENANT_TOPIC: {error}") from None

    # The clients are imported on use, so that a command loads only the one that it needs.
    @cached_property
    def broker(self) -> "Broker":
        self.require_servers()
        from allot.common.kafka_security import security_options
        from consumers.broker import Broker

        servers = [each.strip() for each in self.kafka.split(",")]
        found = [_SERVER.fullmatch(each) for each in servers]
        if not all(each and int((each[2] or ":0")[1:]) < 2**16 for each in found):
            raise BadSetting("the Kafka address cannot be read; write HOST:PORT, joined by commas")
        return Broker(",".join(servers), security_options(), f"allot-{self.role}")

    def store(self) -> "Store":
        self.require_servers()
        from scheduler.store.store import Store

        _ = self.topics  # Checks the cell's name.
        try:
            return Store(self.redis, self.cell)
        except ValueError as error:
            raise BadSetting(str(error)) from None

    def require_servers(self) -> None:
        """Raises BadSetting if the cell is reached through a gateway."""
        if self.gateway:
            raise BadSetting(
                "this command needs Kafka and Redis themselves, and cannot use --url or "
                "ALLOT_URL; give --kafka and --redis instead"
            )

    def sender(self) -> "EventSender":
        if self.gateway:
            from allot.common.gateway.sender import GatewaySender

            return GatewaySender(self.gateway)
        from allot.common.kafka_transport import KafkaSender

        return KafkaSender(self.broker, self.topics, self.requests_topic)

    def subscribe(self, *, from_start: bool = False) -> AbstractAsyncContextManager["Subscription"]:
        """Opens a subscription, which sees every event that is published after it is entered."""
        if self.gateway:
            from allot.common.gateway.subscription import subscribe_on_gateway

            return subscribe_on_gateway(self.gateway, from_start=from_start)
        from allot.common.kafka_transport import subscribe_on_kafka

        return subscribe_on_kafka(self.broker, self.topics, from_start)

    def cell_store(self) -> "CellStore":
        if self.gateway:
            from allot.common.gateway.store import GatewayStore

            return GatewayStore(self.gateway)
        return self.store()


def _gateway(
    url: str | None, token: str | None, cell: str | None, names_servers: bool
) -> Address | None:
    """Returns the gateway's address, or None to use Kafka and Redis.

    The arguments decide, and ALLOT_URL counts only if they name neither a gateway nor a server.
    """
    if url and names_servers:
        raise BadSetting("give either --url, or --kafka and --redis, and not both")
    if not names_servers:
        url = url or os.environ.get("ALLOT_URL")
    if url:
        return Address(url, (token or os.environ.get("ALLOT_TOKEN", "")).strip() or None, cell)
    if token:
        raise BadSetting("a token is for a gateway; give its url, and no kafka or redis")
    return None


def split_address(address: str | int, field: str) -> tuple[str, int]:
    """Splits HOST:PORT into its host and port. A port alone is on loopback."""
    host, _, port = str(address).rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise InvalidEvent(field, f'{quote(address)} has no port; write it like "HOST:8080"')
    return host.strip("[]") or "127.0.0.1", int(port)
