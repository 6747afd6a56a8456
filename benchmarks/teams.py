"""Whether shares follow the weights throughout a tree, and what a large tree costs in speed."""

import heapq
import random
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import count, product

import uvloop

from allot import Placed
from allot.local.tools import say
from benchmarks import mixes
from benchmarks.bench import Bench, Row, in_turns
from benchmarks.harness import Event
from benchmarks.stalls import Stepped
from scheduler.model.options import EngineOptions

_NODES, _NODE_SIZE, _SECONDS = 16, 8, 7 * 86_400
# Each tenant's parent and weight. Each team has two users.
_TREE = {
    "science": (None, 2),
    "product": (None, 1),
    "nlp": ("science", 3),
    "vision": ("science", 1),
    "search": ("product", 1),
    "ads": ("product", 1),
}
_TEAMS = [name for name, (parent, _) in _TREE.items() if parent]
# The shortest and longest run time of each user's jobs.
_MINUTES = {"short": (10, 60), "long": (240, 720)}
_WAITING = 3  # How many jobs each user always has waiting.
_DIVISIONS, _GROUPS, _TEAMS_PER_GROUP, _USERS_PER_TEAM = 5, 5, 8, 5


def rows(bench: Bench) -> Iterator[Row]:
    for gpus in (1, 4):
        say(f"measuring shares in a tree, with long jobs of {gpus} GPUs")
        off = deviations(gpu_seconds(gpus))
        for level, names in (
            (f"shares, with long jobs of size {gpus}: departments", _TREE.keys() - _TEAMS),
            ("  teams", set(_TEAMS)),
            ("  users", off.keys() - _TREE.keys()),
        ):
            worst = max([abs(off[name]) for name in names])
            yield Row(level, f"{worst:.1%} off at worst", "5%", worst <= 0.05)

    def day(mix: mixes.Mix) -> float:
        return uvloop.run(mixes.rate(bench.servers, mix))["rate"]

    say("measuring the shared day in a tree")
    found = in_turns(day, mixes.shared_day(), organisation_day(), bench.runs)
    yield Row("the shared day: 2,000 teams, 10,000 users", found.result, "0.7x", found.ratio >= 0.7)


def gpu_seconds(long_size: int, seconds: float = _SECONDS, seed: int = 0) -> Counter[str]:
    """What each tenant and each "team/user" gets, while all users always have jobs waiting."""
    sizes = {"short": 1, "long": long_size}
    chance, numbers = random.Random(seed), count()
    engine = Stepped(time.process_time, EngineOptions(publishes_pending=False))
    owners: dict[str, tuple[str, str]] = {}
    ends: list[tuple[float, str]] = []
    used, finish = Counter[str](), engine.now + seconds

    def job(team: str, user: str) -> Event:
        owners[name := f"job-{next(numbers)}"] = team, user
        asks = {"tenant": team, "user": user, "resources": {"gpu": sizes[user]}}
        return {"type": "allocate", "id": name} | asks

    events = _cell() + [job(*each) for each in [*product(_TEAMS, _MINUTES)] * _WAITING]
    while engine.now < finish:
        engine.send(events)
        events = []
        for placed in [each for each in engine.events if isinstance(each, Placed)]:
            team, user = owners.pop(placed.request)
            gpus, minutes = sizes[user], _MINUTES[user]
            end = engine.now + 60 * chance.uniform(*minutes)
            heapq.heappush(ends, (end, placed.request))
            for name in (f"{team}/{user}", team, _TREE[team][0] or ""):
                used[name] += round(gpus * (min(end, finish) - engine.now))
            events.append(job(team, user))
        if not events:
            engine.now = max(min(engine.engine.next_due, ends[0][0]), engine.now + 1)
            while ends and ends[0][0] <= engine.now:
                events.append({"type": "release", "id": heapq.heappop(ends)[1]})
    return used


def _cell() -> list[Event]:
    quotas = [
        {"type": "quota", "tenant": name, "parent": parent, "weight": weight}
        for name, (parent, weight) in _TREE.items()
    ]
    node = {"type": "node", "resources": {"gpu": _NODE_SIZE}}
    return [*quotas, *[node | {"id": f"n{i}"} for i in range(_NODES)]]


def deviations(used: Mapping[str, int]) -> dict[str, float]:
    """The relative error of each tenant's and user's use, against its fair share.

    The fair share is its weight's part of what it and its siblings used together.
    """
    tree = _TREE | {f"{team}/{user}": (team, 1) for team, user in product(_TEAMS, _MINUTES)}
    found = {}
    for name, (parent, weight) in tree.items():
        siblings = [each for each in tree if tree[each][0] == parent]
        part = weight / sum([tree[each][1] for each in siblings])
        found[name] = used[name] / sum([used[each] for each in siblings]) / part - 1
    return found


def organisation_day() -> mixes.Mix:
    """The shared day's jobs and quotas, with each tenant's jobs spread over 40 teams' users.

    The 50 tenants become the second of four levels.
    """
    day, chance = mixes.shared_day(), random.Random(0)
    cell: list[Event] = []
    teams: dict[str, list[str]] = {}
    for number, event in enumerate(day.cell):
        if event["type"] != "quota":
            cell.append(event)
            continue
        name = event["tenant"]
        cell.append(event | {"parent": f"division-{number % _DIVISIONS}"})
        for group, team in product(range(_GROUPS), range(_TEAMS_PER_GROUP)):
            if not team:
                cell.append({"type": "quota", "tenant": f"{name}.{group}", "parent": name})
            teams.setdefault(name, []).append(leaf := f"{name}.{group}.{team}")
            cell.append({"type": "quota", "tenant": leaf, "parent": f"{name}.{group}"})

    def moved(event: Event) -> Event:
        if event["type"] != "allocate":
            return event
        team = chance.choice(teams[event["tenant"]])
        return event | {"tenant": team, "user": f"{team}-{chance.randrange(_USERS_PER_TEAM)}"}

    return mixes.Mix(cell, [*map(moved, day.jobs)], [*map(moved, day.timed)])
