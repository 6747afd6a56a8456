"""What the flag, `why` and `plan` make of a request's alternatives."""

import pytest
from typer.testing import CliRunner

from allot.cli import alternatives, app, listings
from allot.simulation.plan import plan
from tests.allot.test_forecasts import explained, rig_with, stored
from tests.support.cell import allocate, node

FALLING_BACK = allocate("train", cpu=1) | {
    "alternatives": [{"resources": {"gpu": 4}}, {"resources": {"gpu": 1}, "after_waiting": "10m"}]
}


def test_the_flag_takes_a_requests_own_flags():
    found = alternatives.read("-r gpu=8 --constraint=model==A100 --run-for 2h --after-waiting 10m")

    assert found == {
        "resources": {"gpu": 8},
        "constraints": [{"label": "model", "op": "==", "value": "A100"}],
        "run_for": "2h",
        "after_waiting": "10m",
    }


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("--priority 3", '"--priority" is no flag of an alternative'),
        ("-r", "-r has no value"),
        ("-c 'model==A100", "has an unfinished quote"),
    ],
)
def test_a_bad_flag_is_named(text, problem):
    result = CliRunner().invoke(app, ["submit", "a", "--alternative", text])

    assert result.exit_code == 2
    assert problem in result.output


def test_why_says_which_alternatives_count_and_which_was_taken():
    rig = rig_with(node(cpu=4, gpu=2), FALLING_BACK)

    view, text = explained(rig, "train")
    assert [each.counts for each in view.alternatives] == [True, False]
    assert "alternative 0: no node is large enough" in text
    assert "Alternative 1 counts after a wait of 10m" in text

    rig.wait(601)
    view, text = explained(rig, "train")
    assert [each.placed for each in view.alternatives] == [0, 1]
    assert "gpu=1  (alternative 1)" in text


def test_plan_names_the_alternative():
    rig = rig_with(node(cpu=4, gpu=2))
    at_once = allocate("a") | {"alternatives": [{"resources": {"gpu": n}} for n in (4, 2)]}

    lines = listings.plan(plan(stored(rig), [at_once], rig.now))

    assert "gpu=2  (alternative 1)" in lines[0]
