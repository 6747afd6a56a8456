"""What the holder of a token may do."""

from typing import Literal

from aiohttp import web
from msgspec import Struct

from scheduler.specs.scopes import Scope


class Access(Struct, frozen=True):
    role: Literal["admin", "tenant", "node", "reader"]
    tenant: str | None = None  # Of the role `tenant`, which also acts for the tenants below it.
    nodes: tuple[str, ...] = ()  # Of the role `node`.
    user: str | None = None  # If given, the user of every event that it sends.

    @property
    def scope(self) -> Scope | None:
        """What its writes are restricted to, if it is a tenant or a node."""
        return Scope(self.tenant, self.nodes) if self.role in ("tenant", "node") else None


ACCESS = web.RequestKey("access", Access)


def access_of(request: web.Request) -> Access:
    """Returns the access of a request under /api/, whose token has been checked."""
    return request[ACCESS]
