"""Plants one bug at a time in a copy of the engine. The tests in this folder must catch each.

    python -m tests.reference.planted [NAME...]

It fails if a bug goes unnoticed, if the code that a bug changes is gone, or if the tests fail with
no bug planted.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
COPIED = "allot", "consumers", "producers", "scheduler", "tests"
TESTS_FAILED = 1  # The exit code of pytest. Any other but 0 means that it could not run them.


class Bug(NamedTuple):
    what: str
    path: str
    right: str
    wrong: str


BUGS = {
    "order": Bug(
        "Holders do not go before their equals in the queue.",
        "scheduler/policy/order.py",
        "waiter.standing or waiter.rank, waiter.arrival",
        "waiter.rank, waiter.arrival",
    ),
    "cover": Bug(
        "A guarantee takes the newest instances first.",
        "scheduler/model/cover.py",
        "sorted(allocations, key=_serial)",
        "sorted(allocations, key=_serial, reverse=True)",
    ),
    "legality": Bug(
        "Work may evict work of its own priority.",
        "scheduler/policy/eviction.py",
        "is_lower = request.priority < self.priority",
        "is_lower = request.priority <= self.priority",
    ),
    "minimality": Bug(
        "A gang does not spare the victims that its later victims have made needless.",
        "scheduler/search/gang_victims.py",
        "spare(tx, victims, attempt.unsure,",
        "spare(tx, victims, [],",
    ),
    "wake-up": Bug(
        "The end of a pool's holder wakes nobody who waits for that pool.",
        "scheduler/cycle/wakeups.py",
        'room[Source("pool", grant.resource)] = {}',
        "pass",
    ),
    "limit": Bug(
        "A limit is checked for one member of a gang, and not for all.",
        "scheduler/policy/quotas.py",
        "(wanted := asked(requirements, limit) * instances)",
        "(wanted := asked(requirements, limit))",
    ),
    "hold": Bug(
        "A hold binds only work of a lower rank, and not its equals.",
        "scheduler/policy/reservations.py",
        "precedence(reservation) >= self.precedence",
        "precedence(reservation) > self.precedence",
    ),
    "notice": Bug(
        "Work may start so close to a booking or a drain that its notice does not fit.",
        "scheduler/policy/reservations.py",
        "min(requirements.grace, cell.max_grace) + _TO_START",
        "_TO_START",
    ),
    "booking": Bug(
        "A booking keeps its window on a node that is cordoned for that time.",
        "scheduler/search/lost_bookings.py",
        "for each in cell.closures(node.id)",
        "for each in ()",
    ),
    "reload": Bug(
        "A new leader forgets which victims an evictor awaits.",
        "scheduler/engine/recovery.py",
        "reserve.index_victims(ctx, kept)",
        "pass",
    ),
}


def planted(name):
    """The text of the bug's file, with the bug in it."""
    bug = BUGS[name]
    text = (ROOT / bug.path).read_text()
    if (count := text.count(bug.right)) != 1:
        sys.exit(f"{name}: {bug.path} has `{bug.right}` {count} times. Update this bug in BUGS.")
    return text.replace(bug.right, bug.wrong)


def first_failure(changes):
    """Runs the tests on a copy in which these files have this text. Returns the one that fails."""
    with TemporaryDirectory() as folder:
        copy = Path(folder)
        for each in COPIED:
            shutil.copytree(ROOT / each, copy / each, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        for path, text in changes.items():
            (copy / path).write_text(text)
        command = [sys.executable, "-m", "pytest", "-qx", "--tb=no", "tests/reference"]
        result = subprocess.run(command, cwd=copy, capture_output=True, text=True, check=False)
    if result.returncode not in (0, TESTS_FAILED):
        sys.exit(f"The tests could not run:\n{result.stdout}{result.stderr}")
    failed = [line for line in result.stdout.splitlines() if line.startswith("FAILED")]
    return failed[0].split()[1] if failed else None


def main(names):
    if unknown := set(names) - BUGS.keys():
        sys.exit(f"There is no bug {', '.join(sorted(unknown))}. The bugs are {', '.join(BUGS)}.")
    texts, caught = {name: planted(name) for name in names}, 0
    for name, text in texts.items():
        test = first_failure({BUGS[name].path: text})
        print(f"{name}: {BUGS[name].what}\n    {test or 'NOT CAUGHT'}", flush=True)
        caught += bool(test)
    if test := first_failure({}):
        sys.exit(f"{test} fails with no bug planted, so the results above mean nothing.")
    print(f"{caught} of {len(names)} bugs were caught")
    return caught < len(names)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(BUGS)))
