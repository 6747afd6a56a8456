"""The names of a cell's keys and fields."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

FORMAT = 3

# A ledger is a hash with totals that Lua guards. A set lists the ledgers of each kind.
LEDGER_INDEXES = {"node": "nodes", "pool": "pools", "tenant": "tenants", "link": "reserved_links"}
HASHES = (
    "meta",
    "offsets",
    "marks",
    "outbox",
    "requests",
    "allocations",
    "waiting",
    "resolves",
    "services",
    "links",
    "admissions",
    "ended",
    "planned",
    "reservations",
    "usage",
    "item_cordons",
    "cleanups",
    "outcomes",
    "timers",
)
JOURNAL = "journal"  # What the last commits wrote, for readers. It is not part of the state.
PAST_REQUESTS, PAST_ALLOCATIONS = "past_requests", "past_allocations"  # No leader reads them.
AUDIT_LOG = "audit_log"
HISTORY = (PAST_REQUESTS, PAST_ALLOCATIONS, AUDIT_LOG)
DAY_TOTALS, DAY_PARTS = "day", "day_parts"  # The kinds of ledger that have a day's use.
DAY_PREFIXES = (f"{DAY_TOTALS}:", f"{DAY_PARTS}:")

Ledger = tuple[str, str]  # Its kind and name.


class StoredFields(Protocol):
    """A cell's hashes, in Redis or in a replica."""

    async def field(self, key: str, name: str) -> bytes | None: ...
    async def fields(self, key: str, names: Sequence[str]) -> list[bytes | None]: ...


def prefix(cell: str) -> str:
    return f"allot:{{{cell}}}:"


def ledger_key(ledger: Ledger) -> str:
    return f"{ledger[0]}:{ledger[1]}"


@lru_cache(4096)
def holder_field(resource: str, item: str) -> str:
    return f"holder:{resource.replace('%', '%25').replace(':', '%3A')}:{item}"
