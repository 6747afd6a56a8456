"""Each piece of advice, followed as it is printed, places the request."""

from itertools import combinations, product
from random import Random

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from allot.cli import why_report
from allot.views.why import why
from scheduler.model.options import EngineOptions
from scheduler.model.timeline import EVICTION
from tests.support.advice import Follower, fixes_in, offers_in
from tests.support.cell import allocate, node
from tests.support.chance import NODES, Chance, DeviceChance, FairChance, ServiceChance
from tests.support.rig import Rig

CHANCES = [Chance, Chance, DeviceChance, FairChance, ServiceChance]


class Story:
    """Random events, which can be played again up to the same point."""

    def __init__(self, seed):
        random, self.steps, self.sent = Random(seed), [], {}
        self.options = EngineOptions(hold_after=random.choice([0, 5, 1000]), max_grace=10)
        self.rig, self.told = Rig(self.options), []
        kind, is_timed = CHANCES[seed % len(CHANCES)], random.random() < 0.5
        rare = random.choice([0.3, 1, 2.5])
        for number in range(random.randint(10, 30)):
            chance = kind(random, rare, self.rig.now if is_timed else None)
            if number < 6:
                event = chance.node(NODES[number]) if number < 3 else chance.rule()
            else:
                event = chance.pick(
                    [chance.allocate(), chance.event(sorted(self.rig.cell.allocations))]
                )
            self.send(event, random.choice([0, 1, 4]))

    def send(self, event, seconds):
        self.rig.now += seconds
        self.steps.append((self.rig.now, event))
        self.told = self.rig.send(event)
        if not any(each["type"] == "rejected" for each in self.told):
            self.sent[
                event["type"], event.get("id") or event.get("name") or event.get("tenant")
            ] = event

    def again(self):
        rig = Rig(self.options)
        for rig.now, event in self.steps:
            rig.send(event)
        return rig

    def advice(self):
        """For each waiter, what the terminal shows, and what a `pending` has just said."""
        cell = self.rig.cell
        for waiter in [*cell.requests.values(), *cell.resolves.values()]:
            if waiter.unplaced:
                view = why(cell, waiter, self.rig.now)
                messages = [view.waiting.message]
                messages += [
                    e["message"]
                    for e in self.told
                    if e["type"] == "pending" and e["request"] == waiter.id
                ]
                found = fixes_in(why_report.why(view)) + [o for m in messages for o in offers_in(m)]
                yield from [(waiter, *each) for each in dict.fromkeys(found)]


def follow(rig, sent, waiter, text, count):
    before, gang = waiter.placeable, getattr(waiter, "is_gang", False)
    running = len(getattr(waiter, "allocations", ()))
    published = rig.send(*Follower(sent, waiter.id).follow(text))
    assert [each for each in published if each["type"] == "rejected"] == [], text
    after = rig.cell.waiter(waiter.id)
    if after is None:  # An update was placed, and had used up its new limit already.
        assert [e for e in published if e["type"] == "placed" and e["request"] == waiter.id]
        return
    if getattr(after, "instance", None) or rig.cell.timelines.kept_for(after, EVICTION):
        return  # It awaits only its instance's start, or an update's cleanup.
    if not gang and len(getattr(after, "allocations", ())) >= running + (count or before):
        return  # An update also gives instances that had timed out another go.
    assert after.placeable <= (0 if count is None or gang else before - count), (waiter.id, text)


@given(st.integers(0, 2**32))
@example(9774)  # A later request would get the first hold on a node that comes back.
def test_whatever_is_offered_places_the_request(seed):
    story = Story(seed)
    for waiter, text, count in story.advice():
        follow(story.again(), story.sent, waiter, text, count)


def explained(*events):
    rig = Rig()
    for event in events:
        rig.send(event)
    view = why(rig.cell, rig.cell.waiter(events[-1]["id"]), rig.now)
    return view.waiting, why_report.why(view)


FPGAS = [node(f"n{i}", fpga=3 if i == 0 else 1) for i in range(19)]


def test_a_fix_counts_the_nodes_that_it_really_opens():
    waiting, lines = explained(*FPGAS, allocate("a", fpga=4))

    assert [(each.nodes, each.fit) for each in waiting.fixes] == [(19, 1)]
    assert "  ask for fpga 3  opens 1 node" in lines


def test_a_gang_is_told_only_what_places_all_of_it():
    waiting, lines = explained(*FPGAS, allocate("a", fpga=4) | {"count": 2, "gang": True})

    assert (waiting.fixes[0].fit, fixes_in(lines)) == (0, [("ask for fpga 1", None)])


def test_a_limit_is_never_rounded_below_what_is_needed():
    quota = {"type": "quota", "tenant": "default", "limits": {"memory": "1GiB"}}

    waiting, _ = explained(node(memory="64GiB"), quota, allocate("a", memory=2**33 + 1))

    assert waiting.advice[0].text.endswith(f"to {2**33 + 1}")


def pinned(name, cpu, at):
    """Work that starts on one node, and may then run anywhere."""
    there = {"prefer": [{"label": "node.id", "op": "==", "value": at, "weight": 100}]}
    return allocate(name, cpu=cpu) | there


@pytest.mark.parametrize("seed", range(25))
def test_the_moves_are_the_fewest_that_leave_nobody_waiting(seed):
    random, names, work = Random(seed), ["n0", "n1", "n2"], []
    for name in names:
        sizes = random.choice([[1, 1, 3], [2, 2], [4], [1, 2, 3], [1, 1, 1, 2], [5]])
        work += [(f"{name}-{i}", size, name) for i, size in enumerate(sizes)]
    wanted = random.randint(5, 8)

    def admits(moves):
        loads = dict.fromkeys(names, 0)
        for name, size, home in work:
            loads[moves.get(name, home)] += size
        return max(loads.values()) <= 8 and min(loads.values()) + wanted <= 8

    def fewest():
        for size in range(1, 5):
            for home in names:
                for chosen in combinations([name for name, _, at in work if at == home], size):
                    if any(
                        admits(dict(zip(chosen, to, strict=True)))
                        for to in product(names, repeat=size)
                    ):
                        return size
        return 0

    events = [*(node(name, cpu=8) for name in names), *(pinned(*each) for each in work)]
    waiting, _ = explained(*events, allocate("big", cpu=wanted))

    moves = {each.request: each.to for each in waiting.moves}
    assert len(moves) == fewest()
    assert not moves or admits(moves)


def test_no_move_is_named_of_work_that_is_not_preemptible():
    nodes, firm = [node(f"n{i}", cpu=4) for i in range(2)], {"preemptible": False}
    work = [pinned("a", 2, "n0") | firm, pinned("b", 2, "n1")]

    _, lines = explained(*nodes, *work, allocate("big", cpu=4))
    waiting, _ = explained(*nodes, work[0], work[1] | firm, allocate("big", cpu=4))

    assert ("  b/0 from n1 to n0" in lines, waiting.moves) == (True, [])


def test_several_claims_on_one_resource_are_promised_no_more_than_fits():
    gpus = {"kind": "dynamic", "shareable": True, "items": ["g0", "g1"]}
    halves = allocate("a", gpu=[{"count": 0.5}] * 2) | {"count": 3}
    quota = {"type": "quota", "tenant": "default", "limits": {"gpu": 0.5}}

    _, lines = explained(node(gpu=gpus), quota, halves)

    assert [count for _, count in fixes_in(lines)] == [1]


def test_a_change_that_would_first_move_an_instance_with_a_lost_item_is_no_fix():
    def phones(*slots):
        return [{"id": f"p{i}", "labels": {"slot": slot}} for i, slot in enumerate(slots)]

    job = allocate("a", phone=2) | {
        "count": 2,
        "match": [{"resources": ["phone"], "label": "slot"}],
    }
    rig = Rig()
    rig.send(node("n1", phone=phones("1", "1")), node("n2", phone=phones("1", "2")), job)
    rig.send(node("n1", phone=phones("1")))

    assert fixes_in(why_report.why(why(rig.cell, rig.cell.waiter("a"), rig.now))) == []
