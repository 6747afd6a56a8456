"""How many entries each part of a cell should have, so that Redis cannot lose a key unnoticed.

commit.lua keeps the numbers in the field `sizes` of `meta`. A hash or a set counts its fields.
"node:", "pool:" and "tenant:" count the ledgers that have a definition, since their other fields
follow from the allocations. "day:" and "day_parts:" count the fields of all days together.
"""

from collections import Counter
from typing import NamedTuple

import msgspec

from scheduler.store.keys import DAY_PREFIXES, HISTORY, LEDGER_INDEXES
from scheduler.store.snapshot import Snapshot

SIZES = "sizes"
_DEFINED_BY = {"node": b"fingerprint", "pool": b"pool", "tenant": b"quota"}
_NOT_COUNTED = ("meta", "outbox")


class WrongSize(NamedTuple):
    part: str
    found: int
    expected: int


def is_counted(snapshot: Snapshot) -> bool:
    """False for a cell of an earlier format, and after a repair, until a leader has counted it."""
    return SIZES.encode() in snapshot.hashes["meta"]


def count(snapshot: Snapshot) -> dict[str, int]:
    """The size of each part that the snapshot has read."""
    sizes = Counter(dict.fromkeys([*LEDGER_INDEXES.values(), *(f"{k}:" for k in _DEFINED_BY)], 0))
    for key, fields in snapshot.hashes.items():
        if key not in _NOT_COUNTED and (key != "outcomes" or key in snapshot.others):
            sizes[key] = len(fields)
    for (kind, _), fields in snapshot.ledgers.items():
        if fields or kind == "tenant":
            sizes[LEDGER_INDEXES[kind]] += 1
        if kind in _DEFINED_BY and _DEFINED_BY[kind] in fields:
            sizes[f"{kind}:"] += 1
    if snapshot.has_history:
        for key in HISTORY:
            sizes[key] = len(snapshot.others[key])
        for prefix in DAY_PREFIXES:
            sizes[prefix] = sum(len(v) for k, v in snapshot.others.items() if k.startswith(prefix))
    return dict(sizes)


def wrong_sizes(snapshot: Snapshot) -> list[WrongSize]:
    found = count(snapshot)
    if not snapshot.exists and any(found.values()):
        return [WrongSize("meta", 0, 1)]
    if not is_counted(snapshot):
        return []
    try:
        stored = msgspec.json.decode(snapshot.hashes["meta"][SIZES.encode()], type=dict[str, int])
    except msgspec.DecodeError:
        return [WrongSize(SIZES, 0, 1)]
    # A tenant with no quota has no definition, so the loss of its ledger shows only in this sum.
    stored["instances"] = stored.get("allocations", 0)
    found["instances"] = sum(
        int(number)
        for (kind, _), fields in snapshot.ledgers.items()
        if kind == "tenant" and (number := fields.get(b"instances", b"")).isdigit()
    )
    return [
        WrongSize(part, size, stored.get(part, 0))
        for part, size in found.items()
        if size != stored.get(part, 0)
    ]
