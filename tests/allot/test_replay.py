import json
import re
from itertools import accumulate

import pytest
from typer.testing import CliRunner

from allot.cli import app
from allot.files.jobs import Job, Workload
from allot.files.swf import read_swf
from allot.simulation.machine import Machine
from allot.simulation.replay import replay
from allot.simulation.simulator import Simulator
from benchmarks.easy import easy
from benchmarks.traces import generate_log
from scheduler.events.outbound import Closed, Placed
from scheduler.model.cell import Cell
from scheduler.model.options import EngineOptions
from tests.support.swf import log, row

NODE = {"type": "node", "id": "n", "resources": {"cpu": 1}}


def allocate(name, **more):
    return {"type": "allocate", "id": name, "resources": {"cpu": 1}, **more}


def simulate(*arguments):
    return CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False)


def starts(schedule):
    return {each.job.number: each.started for each in schedule}


@pytest.fixture
def swf(tmp_path):
    rows = (row(11, 100, 60, 8), row(12, 110, 500, 8, 40), row(13, 200, 2.5, 1), row(14, 0, 0, 1))
    (tmp_path / "log.swf").write_text(log(*rows))
    return tmp_path / "log.swf"


def test_a_replay_writes_its_schedule_and_figures(swf, tmp_path):
    result = simulate("--swf", swf, "--hold-after", 0, "--json", "--schedule", tmp_path / "o.csv")

    assert (tmp_path / "o.csv").read_text().split() == [
        "request,submitted,started,ended",
        "11,100,100,160",
        "12,110,160,200",
        "13,200,200,202.5",
    ]
    view = json.loads(result.stdout)
    assert (view["jobs"], view["dropped"], view["hold_after"]) == (3, {"no run time": 1}, 0)
    assert (view["median_wait"], view["longest_wait"], view["makespan"]) == (0, 50, 102.5)
    assert view["mean_bounded_slowdown"] == pytest.approx((1 + 90 / 40 + 1) / 3)
    assert view["utilisation"] == pytest.approx(100 * 802.5 / (8 * 102.5))
    assert {size: each["jobs"] for size, each in view["by_size"].items()} == {"1": 1, "5-16": 2}
    assert "3 of 3 jobs" in result.stderr


def test_a_replay_shows_a_table_and_a_plot(swf, tmp_path):
    result = simulate("--swf", swf, "--node-size", 3, "--plot", tmp_path / "plot.svg")

    assert "3 jobs on 3 nodes of 3 cpu, arrival order, holds after 30s" in result.stdout
    assert "dropped 1: no run time (1)" in result.stdout
    assert re.search(r"all +3 +17s +0s +50s +50s +1.42", result.stdout)
    assert "8 processors are rounded up to 9" in result.stderr
    assert "Utilisation: 87.0%" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--swf LOG e.json", "not both"),
        ("--swf LOG --seeds 1", "--seeds does not go with --swf"),
        ("--swf LOG --elapse 1h", "--elapse does not go with --swf"),
        ("--swf LOG --strategy pack", "needs --node-size"),
        ("--swf LOG --node-size 2 --strategy pack --strategy tight", "given once"),
        ("--swf LOG --node-size 9", "more than the machine's 8"),
        ("--swf LOG --hold-after soon", "--hold-after: "),
        ("--swf LOG --schedule LOG", "would overwrite the log"),
        ("--swf LOG --schedule LOG/out.csv", "a folder that exists"),
        ("e.json --node-size 2", "--node-size needs --swf"),
        ("e.json --schedule out.csv", "--schedule needs --swf"),
        ("e.json --hold-after 0", "--hold-after needs --swf or --elapse"),
    ],
)
def test_flags_that_cannot_apply_are_refused(swf, arguments, message):
    result = simulate(*(each.replace("LOG", str(swf)) for each in arguments.split()))

    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(("size", "count", "cpu"), [(8, 1, 8), (9, 2, 4.5), (20, 3, 6.667)])
def test_a_job_is_split_evenly_over_the_fewest_nodes(size, count, cpu):
    event = Machine(3, 8).allocate_event("a", Job(1, 0, 5, 60, size))

    assert (event["count"], event["gang"], event["resources"]) == (count, count > 1, {"cpu": cpu})
    assert event["run_for"] == 60


def test_a_node_size_that_makes_too_large_a_gang_is_refused():
    workload = Workload(40_000, [Job(1, 0, 5, 60, 30_001)], {}, [])

    with pytest.raises(ValueError, match="give at least 4"):
        Machine.of(workload, 3)
    assert Machine.of(workload, 4) == (10_000, 4)


def test_an_end_frees_its_room_before_an_arrival_at_that_moment():
    jobs = [Job(1, 0.1, 0.2, 9, 6), Job(2, 0.1, 5, 9, 8), Job(3, 0.3, 5, 9, 2)]

    assert starts(replay(jobs, Machine(1, 8))) == {1: 0.1, 2: 0.3, 3: 5.3}


@pytest.mark.parametrize(
    ("node_size", "options"),
    [
        (None, EngineOptions(hold_after=0)),
        (None, EngineOptions(queue_order="shortest", hold_after=3600)),
        (24, EngineOptions()),
    ],
)
def test_every_job_runs_and_the_machine_is_never_overfull(tmp_path, node_size, options):
    workload = read_swf(generate_log(tmp_path, 150))
    machine = Machine.of(workload, node_size)

    schedule = replay(workload.jobs, machine, options)

    changes = [(each.started, each.job.size) for each in schedule]
    changes += [(each.ended, -each.job.size) for each in schedule]
    assert max(accumulate(size for _, size in sorted(changes))) <= machine.cpu
    assert [each.job for each in schedule] == workload.jobs
    assert min(each.wait for each in schedule) == 0 < max(each.wait for each in schedule)


def test_the_easy_reference_backfills_only_what_cannot_delay_the_first():
    jobs = [Job(1, 0, 100, 100, 4), Job(2, 1, 50, 50, 7)]
    too_long, spare, short = Job(3, 2, 10, 200, 2), Job(4, 3, 500, 500, 1), Job(5, 4, 96, 96, 3)

    assert starts(easy([*jobs, too_long, spare, short], 8)) == {1: 0, 2: 100, 3: 150, 4: 3, 5: 4}


def test_timers_fire_only_when_the_clock_is_run():
    simulator = Simulator(Cell(), 100.0)
    simulator.send([NODE, allocate("a", ttl=10), allocate("b")])
    assert not [each for each in simulator.wait(5) if isinstance(each, Closed | Placed)]

    published = simulator.run_until(200)

    [placed] = [each for each in published if isinstance(each, Placed)]
    assert (placed.request, placed.time, simulator.now) == ("b", "1970-01-01T00:01:50.000Z", 200)


def test_time_passes_for_files_of_events_only_with_elapse(tmp_path):
    events = [NODE | {"ttl": "10s"}, allocate("a", ttl="1m"), allocate("b", run_for="2h")]
    (tmp_path / "e.json").write_text(json.dumps(events))

    still = simulate(tmp_path / "e.json", "--json")
    later = simulate(tmp_path / "e.json", "--json", "--elapse", "1h", "--hold-after", "0")

    figures = [json.loads(result.stdout)[0] for result in (still, later)]
    assert [(each["placed"], each["pending"]) for each in figures] == [(1, 1), (1, 0)]
    assert "--elapse" in still.stderr
    assert later.stderr == ""
