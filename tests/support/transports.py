"""Running the same test with clients that use Kafka and Redis, and with clients that use HTTP."""

import pytest

from allot import Client, SyncClient
from tests.support.cell import LiveCell
from tests.support.gateway import TOKENS, secret_of, start_gateway

over_both = pytest.mark.parametrize("transport", ["kafka", "http"])
_NEED_THE_SERVERS = ("serve", "check", "recover")


class GatewayCell(LiveCell):
    """Its clients and commands have a gateway's URL, and no usable address of Kafka or Redis.

    They have the token called `who`. An agent has a node's token, for the node "m".
    """

    who, gateway = "admin", None

    def serve(self, *flags, until='"leading"'):
        """A second call restarts the gateway on the same port."""
        if "--http" in flags:
            return super().serve(*flags, until=until)
        tokens = TOKENS | {"agent": {"role": "node", "nodes": ["m"]}}
        port = self.gateway.port if self.gateway else 0
        self.gateway = start_gateway(self, *flags, tokens=tokens, port=port, until=until)
        return self.gateway.scheduler

    def client(self, who=None, **options):
        return Client(url=self.gateway.url, token=secret_of(who or self.who), **options)

    def sync_client(self):
        return SyncClient(url=self.gateway.url, token=secret_of(self.who))

    def variables_for(self, command):
        if command in _NEED_THE_SERVERS:
            return self.variables
        token = secret_of("agent" if command == "agent" else self.who)
        own = {"ALLOT_URL": self.gateway.url, "ALLOT_TOKEN": token}
        return own | {"ALLOT_KAFKA": "no address", "ALLOT_REDIS": "no address"} | self.variables
