"""The use of each day, in two hashes. Later versions must go on reading them.

`day:<date>` has the total of each tenant and resource. `day_parts:<date>` has the parts of those
totals that have a user or a model. The rest of a total has neither. It includes use that was
stored before there were users, and use that came after the day had reached `MOST_PARTS`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime

from msgspec import DecodeError, json

from scheduler.events.durations import milliseconds
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.model.history import DAY, USAGE_DAYS, EndedAllocation, Span
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Grant
from scheduler.store.documents import text
from scheduler.store.keys import DAY_PARTS, DAY_TOTALS, Ledger, ledger_key

MOST_PARTS = 100_000  # Of one day. commit.lua has the same number.
NO_MODEL = ""

Use = tuple[str, str, str, str]  # A tenant, a resource, a user and a model.
Fields = Mapping[bytes, bytes]
_decode_total = json.Decoder(tuple[str, str]).decode
_decode_part = json.Decoder(Use).decode


def to_add(cell: Cell, ended: list[EndedAllocation]) -> Iterator[tuple[Ledger, str, int]]:
    """What ended allocations add to each field, in thousandths of a resource times seconds."""
    by_day = dict[int, Counter[Use]]()
    for each in ended:
        held = held_by(cell, each.allocation)
        for day, length in days_held(each.allocation, each.at):
            used = by_day.get(day) or by_day.setdefault(day, Counter())
            for use, amount in held:
                used[use] += round(amount * length)
    for day, used in by_day.items():
        of_totals, of_parts = day_ledgers(day)
        totals = Counter[tuple[str, str]]()
        for use, amount in used.items():
            before = totals[use[:2]]
            totals[use[:2]] += amount
            if any(use[2:]):  # Rounding the running sum makes the parts add up to the total.
                yield of_parts, text(use), _in_seconds(before + amount) - _in_seconds(before)
        for subject, amount in totals.items():
            yield of_totals, text(subject), _in_seconds(amount)


def summed(totals: Iterable[Fields], parts: Iterable[Fields]) -> dict[Use, int]:
    """The use in some days' hashes, in thousandths of a resource times milliseconds."""
    rest = {_decode_total(field): amount for field, amount in _sums(totals).items()}
    found = {_decode_part(field): amount for field, amount in _sums(parts).items()}
    for use, amount in found.items():
        rest[use[:2]] = rest.get(use[:2], 0) - amount
    return found | {(*subject, "", NO_MODEL): n for subject, n in rest.items() if n > 0}


def held_by(cell: Cell, allocation: Allocation) -> list[tuple[Use, int]]:
    """What an allocation holds, in thousandths. A grant of several models has several entries."""
    requirements, label = allocation.request.body.spec.requirements, cell.history.usage_label
    tenant, user, node = requirements.tenant, requirements.user, allocation.node
    found: list[tuple[Use, int]] = []
    for grants, resources, otherwise in (
        (allocation.grants, node.resources, node.fingerprint.labels.get(label, NO_MODEL)),
        (allocation.pools, cell.pools.resources, NO_MODEL),
    ):
        for grant in grants:
            name = grant.resource
            if grant.items and (models := _models(grant, resources.get(name), label)):
                counts = Counter([models.get(item, otherwise) for item in grant.items])
                found += [((tenant, name, user, m), n * grant.share) for m, n in counts.items()]
            else:
                found.append(((tenant, name, user, otherwise), grant.amount))
    return found


def days_held(allocation: Allocation, until: float) -> Iterator[tuple[int, int]]:
    """Each day that is kept, with the milliseconds for which the allocation held its grants."""
    start = milliseconds(allocation.resized_at or allocation.placed_at or until)
    end, length = milliseconds(until), DAY * 1000
    for day in range(max(start // length, int(until // DAY) - USAGE_DAYS), end // length + 1):
        yield day, max(min(end, (day + 1) * length) - max(start, day * length), 0)


def day_ledgers(day: int) -> tuple[Ledger, Ledger]:
    """The ledger of a day's totals, and the ledger of its parts."""
    date = datetime.fromtimestamp(day * DAY, UTC).date().isoformat()
    return (DAY_TOTALS, date), (DAY_PARTS, date)


def day_keys(span: bytes | None) -> list[str]:
    """The keys of the days that are kept, by the field `history` of `meta`."""
    try:
        first, last = json.decode(span or b"{}", type=Span).days or (0, -1)
    except DecodeError:  # Loading the cell reports the damage.
        return []
    return [ledger_key(each) for day in range(first, last + 1) for each in day_ledgers(day)]


def _models(grant: Grant, resource: ResourceState | None, label: str) -> dict[str, str]:
    """The model of each of a grant's items that has the label itself."""
    labels = grant.published.labels
    # A grant leaves out the labels of its items if they are large.
    if not labels and resource and (items := resource.offer.items) and label in items.label_names:
        positions = {item: items.position(item) for item in grant.items}
        labels = {item: items.labels(at) for item, at in positions.items() if at is not None}
    return {item: own[label] for item, own in labels.items() if label in own} if labels else {}


def _in_seconds(amount: int) -> int:
    return (amount + 500) // 1000


def _sums(days: Iterable[Fields]) -> dict[bytes, int]:
    found: dict[bytes, int] = {}
    for fields in days:
        for field, value in fields.items():
            whole, _, fraction = value.partition(b".")  # Lua writes at most three decimals.
            found[field] = found.get(field, 0) + int(whole + fraction.ljust(6, b"0"))
    return found
