"""The names of a cell's topics."""

import re

from scheduler.events.errors import quote
from scheduler.events.inbound import TYPES_BY_STREAM

BY_NODE, COMMITS, PLACEMENTS = "by-node", "commits", "placements"
_OWN = (*TYPES_BY_STREAM, PLACEMENTS, COMMITS, BY_NODE)  # The last parts of a cell's own topics.
_LONGEST = 249  # Kafka's limit on a topic's name.


def tenant_of(topic: str) -> str | None:
    """The tenant whose topic this is. A cell's name may have dots, so it is read from the end."""
    _, found, tenant = topic.rpartition(".requests.")
    return tenant if found and topic.rpartition(".")[2] not in _OWN else None


class Topics:
    def __init__(self, cell: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", cell):
            raise ValueError(
                f"the cell name {quote(cell)} cannot be part of a Kafka topic's name; "
                "use up to 200 letters, digits, dots, dashes and underscores"
            )
        self.inputs = {stream: f"allot.{cell}.{stream}" for stream in TYPES_BY_STREAM}
        self.placements = f"allot.{cell}.{PLACEMENTS}"
        self.commits = f"allot.{cell}.{COMMITS}"
        # The topics that every cell has.
        self.all = [*self.inputs.values(), self.placements, self.commits]
        self.by_node = f"allot.{cell}.{BY_NODE}"
        self.tenant_prefix = f"{self.inputs['requests']}."

    def of_tenant(self, tenant: str) -> str:
        """The name of a tenant's topic. Raises ValueError if it can have none."""
        topic, most = self.tenant_prefix + tenant, _LONGEST - len(self.tenant_prefix)
        if tenant.startswith(self.tenant_prefix):
            cure = f"give only the tenant's name, {quote(tenant.removeprefix(self.tenant_prefix))}"
        elif not re.fullmatch(rf"[A-Za-z0-9._-]{{1,{most}}}", tenant):
            cure = f"use up to {most} letters, digits, dots, dashes and underscores"
        elif tenant_of(topic) != tenant:
            cure = (
                f'it could be another cell\'s, so use a name with no "requests" between its dots, '
                f"whose last part is none of {', '.join(_OWN)}"
            )
        else:
            return topic
        raise ValueError(f"the tenant {quote(tenant)} cannot have a topic; {cure}")
