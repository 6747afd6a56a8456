"""Comparing every stored total with what the allocations add up to."""

import re
from collections.abc import Iterator
from fractions import Fraction

from msgspec import Struct

from scheduler.events.quantities import ONE, to_decimal, to_finest
from scheduler.model.cell import Cell
from scheduler.store import ledgers
from scheduler.store.keys import Ledger, holder_field, ledger_key
from scheduler.store.restore import restore
from scheduler.store.sizes import wrong_sizes
from scheduler.store.snapshot import Snapshot
from scheduler.store.store import Store

_ROUNDS = 6
_TRIES = 50
_TOTALS = ("used:", "scoped_used:", "instances")
_AMOUNT = re.compile(r"-?[0-9]{1,24}(\.[0-9]{1,27})?")


class Difference(Struct, frozen=True):
    key: str  # Without the cell's prefix.
    field: str | None
    problem: str  # "differs", "damaged", "given twice" or "incomplete"
    stored: str | None = None
    expected: str | None = None

    @property
    def is_loss(self) -> bool:
        """Whether an entry is missing or unreadable, so that only the commit log has it."""
        return self.problem in ("incomplete", "damaged")


def audit(snapshot: Snapshot) -> tuple[Cell, list[Difference]]:
    cell, damage = restore(snapshot)
    differences = [
        Difference(each.part, None, "incomplete", str(each.found), str(each.expected))
        for each in wrong_sizes(snapshot)
    ]
    differences += [Difference(each.key, each.field, "damaged") for each in damage]
    damaged = {each.key for each in damage}
    known = [("tenant", name) for name in cell.tenants]
    known += [("pool", name) for name in cell.pools.resources]
    known += map(ledgers.of_link, cell.bandwidth.resources)
    for ledger in dict.fromkeys([*snapshot.ledgers, *known]):
        if ledger_key(ledger) not in damaged:
            differences += _compare(cell, ledger, snapshot)
    return cell, [*differences, *_given_twice(cell)]


async def mend(store: Store) -> list[Difference]:
    """Repairs the cell, and returns the differences that remain. The leader then logs the cell."""
    await store.forget_sizes()
    differences = await _mend(store)
    await store.depose()
    return differences


async def _mend(store: Store) -> list[Difference]:
    """Repairs in rounds, since dropping a damaged entry can orphan others."""
    errors: dict[tuple[str, str], int] = {}
    for _ in range(_ROUNDS):
        if not (differences := audit(await store.snapshot(outbox=False))[1]):
            break
        earlier, errors = errors, _errors_in_totals(differences)
        # If a total still has the last round's error, commits change it too often for it to be set
        # to the expected value. So the error is subtracted from it instead.
        moving = {total: error for total, error in errors.items() if earlier.get(total) == error}
        corrections: dict[str, list[str]] = {}
        for each in differences:
            if each.problem == "damaged":
                await store.drop(each.key, each.field)
            elif (each.key, each.field) in moving:
                continue
            elif each.problem == "differs" and each.field is not None:
                change = [each.field, each.stored or "", each.expected or ""]
                corrections.setdefault(each.key, []).extend(change)
        for key, changes in corrections.items():
            await store.correct(key, changes)
        for (key, field), error in moving.items():
            await _subtract_error(store, key, field, error)
            del errors[key, field]
    return differences


def _errors_in_totals(differences: list[Difference]) -> dict[tuple[str, str], int]:
    """By how much each total is too high. A commit adds to a total, so the error stays the same."""
    errors = {}
    for each in differences:
        if each.problem == "differs" and each.field and each.field.startswith(_TOTALS):
            stored, expected = _amount(each.stored), _amount(each.expected)
            if stored is not None and expected is not None and stored != expected:
                errors[each.key, each.field] = stored - expected
    return errors


async def _subtract_error(store: Store, key: str, field: str, error: int) -> None:
    for _ in range(_TRIES):
        stored = (await store.field(key, field) or b"").decode(errors="replace")
        amount = _amount(stored)
        if not stored or amount is None or amount < error:
            return  # The ledger may have gone, and the error with it. The next round tells.
        right = to_decimal(amount - error) if amount > error else ""
        if await store.correct(key, [field, stored, right]):
            return


def _amount(text: str | None) -> int | None:
    """A total in thousandths, or None if it is not a number."""
    return to_finest(Fraction(text or 0) * ONE) if _AMOUNT.fullmatch(text or "0") else None


def _compare(cell: Cell, ledger: Ledger, snapshot: Snapshot) -> Iterator[Difference]:
    definition = ledgers.definition(cell, ledger)
    expected = {} if definition is None else definition | ledgers.totals(cell, ledger)
    raw = snapshot.ledgers.get(ledger, {})
    stored = {k.decode(errors="replace"): v.decode(errors="replace") for k, v in raw.items()}
    for field in sorted(expected.keys() | stored.keys()):
        have, want = stored.get(field), expected.get(field)
        if have is not None and field.startswith("holder:"):
            same = "\n".join(sorted(have.split("\n"))) == want
        else:
            same = have == want or field in ("fingerprint", "pool", "quota")
        if not same:
            yield Difference(ledger_key(ledger), field, "differs", have, want)


def _given_twice(cell: Cell) -> Iterator[Difference]:
    owned = [(("node", n.id), each) for n in cell.nodes.values() for each in n.resources.values()]
    owned += [(("pool", name), each) for name, each in cell.pools.resources.items()]
    for ledger, resource in owned:
        for item, share in resource.held.items():
            if share > ONE:
                yield Difference(
                    ledger_key(ledger), holder_field(resource.name, item), "given twice"
                )
