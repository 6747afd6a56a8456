"""What `why`, `plan` and `bookings` say about time, on a cell that is read back from its store."""

from allot.cli import listings, times, why_report
from allot.simulation.plan import plan
from allot.views import state
from allot.views.why import why
from allot.web import api
from scheduler.events.durations import timestamp
from scheduler.events.outbound import Evicting, Pending, Placed
from scheduler.model.options import EngineOptions
from scheduler.store.restore import restore_to_read
from tests.support.cell import allocate, node
from tests.support.rig import START, Rig


def at(minutes):
    return timestamp(START + 60 * minutes)


def rig_with(*events, **options):
    rig = Rig(EngineOptions(**options))
    for event in events:
        rig.send(event)
    return rig


def stored(rig):
    return restore_to_read(rig.snapshot())[0]


def explained(rig, name):
    cell = stored(rig)
    view = why(cell, cell.waiter(name), rig.now)
    return view, "\n".join(why_report.why(view))


def test_a_holder_has_a_promise_and_the_next_an_estimate():
    rig = rig_with(
        node(cpu=4, gpu=1),
        allocate("a", cpu=3, gpu=1) | {"run_for": "1h"},
        allocate("unrelated", gpu=1),
        allocate("holder", cpu=4) | {"run_for": "30m"},
        allocate("next", cpu=4),
        hold_after=0,
    )

    (holder, promise), (following, estimate) = explained(rig, "holder"), explained(rig, "next")

    assert f"holder starts by {times.show(at(60))}\n  It waits for a (on n1, until" in promise
    assert "Kept for it\n  n1  cpu=4" in promise
    assert (holder.waiting.expected_start, holder.waiting.promised) == (at(60), True)
    assert f"next may start at {times.show(at(90))} (an estimate)" in estimate
    assert following.waiting.behind == ["holder"]


def test_work_with_no_limit_is_named_whether_it_runs_or_waits_ahead():
    jobs = [allocate(name, cpu=1) for name in ("endless", "first", "second")]
    rig = rig_with(node(cpu=1), *jobs, allocate("huge", cpu=2), hold_after=0)

    first, second, huge = (explained(rig, name)[1] for name in ("first", "second", "huge"))

    assert "depends on work with no limit\n  It waits for endless (on n1, no limit)" in first
    assert "second has no expected start" in second
    assert "It comes after first" in second
    assert "expected start" not in huge


def test_an_estimate_over_http_says_what_it_leaves_out(monkeypatch):
    jobs = [allocate(name, cpu=1) | {"run_for": "1h"} for name in "abcd"]
    rig = rig_with(node(cpu=1), *jobs)
    monkeypatch.setattr("allot.views.forecast._QUICK_WORK", 1)

    assert api.explanation(stored(rig), {"id": "d"}).waiting.left_out == 1
    assert explained(rig, "d")[0].waiting.expected_start == at(180)


def test_a_victim_shows_its_limit_and_its_notice():
    low = allocate("low", cpu=1) | {"run_for": "1h", "grace": "2m"}
    rig = rig_with(node(cpu=1), low, allocate("high", cpu=1) | {"priority": 1})

    text = explained(rig, "low")[1]

    assert f"cpu=1  until {times.show(at(60))}" in text
    assert f"has notice: preempted by high, leaves by {times.show(at(2))}" in text
    assert f"high starts by {times.show(at(2))}" in explained(rig, "high")[1]


def test_bookings_and_cordons_show_in_every_view():
    window = {"start_at": at(60), "run_for": "1h"}
    rig = rig_with(
        node(cpu=3),
        node("n2"),
        {"type": "cordon", "id": "n2", "until": at(30), "reason": "fan"},
        {"type": "drain", "id": "n1", "start_at": at(180), "reason": "firmware"},
        allocate("whole", cpu=2) | window,
        allocate("part", cpu=1) | window | {"count": 2},
        allocate("refused", cpu=3) | window,
    )
    cell = stored(rig)

    calendar = api.calendar(cell, {}).items
    nodes = listings.nodes(api.nodes(cell, {}).items)

    assert [(each.type, each.id) for each in calendar] == [
        ("cordon", "n2"),
        ("booking", "part"),
        ("booking", "whole"),
        ("drain", "n1"),
    ]
    names = ("whole", "part", "refused")
    statuses = [state.waiter(cell, each).status for each in map(cell.waiter, names)]
    assert statuses == ["booked", "partly booked", "pending"]
    assert nodes[2].endswith(f"until {times.show(at(30))} (fan)")
    assert "(firmware)" in "".join(listings.node(api.node(cell, {"id": "n1"})))
    assert api.heatmap(cell, {}).cordons[0].reason == "fan"
    assert explained(rig, "whole")[1].startswith(f"whole is booked {times.window(at(60), at(120))}")
    assert f"set start_at to {at(120)}" in explained(rig, "refused")[1]


def test_a_plan_keeps_to_the_cells_queue_order_and_max_grace():
    rig = rig_with(
        node(cpu=1),
        allocate("a", cpu=1) | {"run_for": "1h", "grace": "9m"},
        allocate("long", cpu=1) | {"run_for": "5h"},
        queue_order="shortest",
        max_grace=60,
    )

    short = plan(stored(rig), [allocate("short", cpu=1) | {"run_for": "10m"}], rig.now)
    urgent = plan(stored(rig), [allocate("urgent", cpu=1) | {"priority": 1}], rig.now)

    assert short.events[0].expected_start is None
    assert f"short may start at {times.show(at(60))} (an estimate)" in listings.plan(short)
    assert (type(urgent.events[0]), urgent.events[0].deadline) == (Evicting, at(1))


def test_a_plan_fires_no_timer_and_gives_no_hold():
    rig = rig_with(
        node(cpu=2),
        allocate("a", cpu=1) | {"run_for": "10m"},
        allocate("big", cpu=2),
        hold_after=86_400,
    )

    small = plan(stored(rig), [allocate("small", cpu=1) | {"run_for": "1h"}], START + 599.5)
    gentle = plan(stored(rig), [{"type": "drain", "id": "n1", "let_finish": True}], rig.now)

    others = [each for each in small.events if not isinstance(each, Pending)]
    assert [(type(each), each.ends_at) for each in others] == [
        (Placed, timestamp(START + 599.5 + 3600))
    ]
    assert gentle.cannot_move == []
    assert gentle.nodes[0].cordon.let_finish
