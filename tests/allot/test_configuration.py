"""Folders of quotas, pools and services: their diff, their pruning and their warnings."""

import json

import pytest

from allot.cli import config_warnings
from allot.files.events import read_events
from allot.files.text import BadFile
from tests.allot.test_forecasts import rig_with, stored
from tests.allot.test_history import Past
from tests.allot.test_tenants import A100, quota, work
from tests.support.cell import node

POOL = {"type": "pool", "name": "seat", "resource": 2}
SERVICE = {"type": "service", "name": "web", "min_instances": 1}


def folder_with(folder, **files):
    for name, events in files.items():
        (folder / f"{name}.json").write_text(json.dumps(events))
    return str(folder)


def test_a_folder_is_read_with_parents_first_and_without_hidden_files(tmp_path):
    for name in ("teams", ".git"):
        (tmp_path / name).mkdir()
    folder_with(tmp_path, a=[SERVICE, quota("nlp", parent="science")])
    folder_with(tmp_path / "teams", z=[quota("science", parent="org"), quota("org")])
    folder_with(tmp_path / ".git", x=[POOL])

    found = [each.get("tenant") or each["name"] for each in read_events([tmp_path])]

    assert found == ["org", "science", "nlp", "web"]


def test_a_folder_with_no_events_is_an_error(tmp_path):
    (tmp_path / "README.md").write_text("Quotas")

    with pytest.raises(BadFile, match="has no files of events; check the path"):
        read_events([tmp_path])


@pytest.fixture
def live(rig, redis_server, capfd):
    """A command that tried to send would fail, since there is no Kafka."""
    made = Past(rig, redis_server.url, capfd)
    made.send(node(gpu=2), POOL, SERVICE, quota("a", guaranteed={"gpu": "2"}), quota("old"))
    made.send(work("a", 2, gpu=1))
    made.send(work("b", 1, gpu=1))
    rig.redis.set(rig.key("lease"), "held")
    return made


def test_a_diff_shows_the_changes_and_the_evictions(live, tmp_path):
    quotas = [quota(name, guaranteed={"gpu": 1}) for name in "ab"]
    folder = folder_with(tmp_path, quotas=quotas, pools=[POOL])
    (tmp_path / "old.ymal").write_text("")

    out, err = live.allot("apply", "--diff", "--prune", folder)

    assert out.splitlines()[:8] == [
        "- quota old",
        "- service web",
        "    min_instances: 1",
        "~ quota a",
        "    guaranteed.gpu: 2 -> 1",
        "+ quota b",
        "    guaranteed.gpu: 1",
        "Configuration: 2 removed, 1 changed, 1 added.",
    ]
    assert "reclaimed by b-job" in out
    assert "released service:web/0" in out
    assert "old.ymal" in err
    assert "1 of the cell's 1 service, so applying this needs --yes" in err


def test_a_diff_of_what_the_cell_has_is_empty(live, tmp_path):
    folder = folder_with(tmp_path, all=[quota("a", guaranteed={"gpu": 2}), POOL, SERVICE])

    said = live.allot("apply", "--diff", folder)

    assert said == ("Configuration: no changes.\nPlan: no effect now. Nothing was changed.\n", "")


def test_a_diff_fails_if_an_event_would_be_rejected(live, tmp_path):
    folder = folder_with(tmp_path, all=[quota("x", parent="y"), quota("y", parent="x")])

    assert "would make the cycle" in live.allot("apply", "--diff", folder, code=4).out


def test_nothing_is_pruned_if_an_event_would_be_rejected(live, tmp_path):
    folder = folder_with(
        tmp_path, all=[quota("a", parent="y"), quota("y", parent="a"), POOL, SERVICE]
    )

    assert "nothing was sent, since" in live.allot("apply", "--prune", folder, code=4).err


def test_pruning_a_team_with_open_work_and_updating_a_mistyped_one_are_warned_of(live, tmp_path):
    folder = folder_with(tmp_path, all=[quota("old"), quota("oldd", update=True), POOL, SERVICE])

    said = live.allot("apply", "--diff", "--prune", folder).err

    assert 'tenant "a" has open requests (1) with no quota' in said
    assert 'made a new one; did you mean "old"?' in said


def test_a_plan_has_the_senders_user_unless_the_file_names_one(live, tmp_path):
    live.send(work("c", 1) | {"user": "ci"})
    for own, flag, is_rejected in [
        ({}, "ci", False),
        ({}, "x", True),
        ({"user": "ci"}, "x", False),
    ]:
        folder = folder_with(tmp_path, job=[work("c", 1) | own])

        assert ("rejected" in live.allot("plan", folder, "--user", flag).out) == is_rejected


@pytest.mark.parametrize(
    ("events", "flags", "message"),
    [
        ([node()], ["--yes"], "the files have no quota, pool or service"),
        ([quota("a"), quota("old"), SERVICE], [], "1 of the cell's 1 pool (pool seat)"),
        ([quota("other"), POOL, SERVICE], [], "2 of the cell's 2 quotas (quota a, quota old)"),
    ],
)
def test_pruning_by_the_wrong_folder_sends_nothing(live, tmp_path, events, flags, message):
    folder = folder_with(tmp_path, all=events)

    assert message in live.allot("apply", "--prune", folder, *flags, code=2).err


@pytest.fixture(scope="module")
def department():
    bounds = {"limits": {"gpu": 8}, "user_limits": {"gpu": 4}, "max_instances": 10}
    return rig_with(
        node(gpu=16) | {"labels": {"model": "A100"}},
        quota("science", **bounds, max_run_for="8h", max_priority=5),
        quota("vision", parent="science", limits={"gpu": 6}),
    )


def nlp(**fields):
    return [quota("nlp", parent="science", **fields)]


@pytest.mark.parametrize(
    ("events", "warning"),
    [
        (nlp(limits={"gpu": 8}, user_limits={"gpu": 4}, defaults={"run_for": "8h"}), None),
        ([quota(guaranteed={"tpu": 4}, parent="new"), quota("new"), node("n2", tpu=4)], None),
        ([quota(guaranteed={"gpu": 17})], "add up to 17, and the cell has 16"),
        ([quota(limits={"gpu": 17})], "the limit of 17 gpu is more than the cell's 16"),
        ([quota(user_limits={"gpus": 1})], 'offers "gpus"; did you mean "gpu"?'),
        ([quota(limits={"gpu": 2}, user_limits={"gpu": 3})], 'under the limit of 2 gpu of "ml"'),
        ([quota(limits={"gpu": 0}, scoped_limits=[A100])], "1 gpu with model == A100 cannot be"),
        (nlp(limits={"gpu": 9}), 'cannot be reached under the limit of 8 gpu of "science"'),
        (nlp(guaranteed={"gpu": 9}), "the guarantee of 9 gpu cannot be reached"),
        (nlp(user_limits={"gpu": 5}), 'under the user limit of 4 gpu of "science"'),
        (nlp(max_instances=11), "the limit of 11 instances cannot be reached"),
        (nlp(defaults={"run_for": "9h"}), "the default run_for of 9h counts as 8h"),
        (nlp(max_run_for="9h"), "max_run_for of 9h counts as 8h"),
        (nlp(max_priority=6), "max_priority of 6 counts as 5"),
        (nlp(defaults={"grace": "1h"}), "the default grace of 1h counts as 10m"),
        ([quota("science", update=True, limits={"gpu": 5})], 'quota "vision": the limit of 6'),
        ([quota("*", admit=False, limits={"gpu": 1})], "admit is false, so limits can bind only"),
        ([SERVICE | {"allocation": {"grace": "1h"}}], 'service "web": the grace of 1h counts as'),
        ([SERVICE | {"allocation": {"pools": {"seats": 1}}}, POOL], 'did you mean "seat"?'),
        ([quota(weight=1), quota(weight=2)], 'the quota "ml" is given 2 times'),
        ([{"type": "remove_quota", "tenant": "visoin"}], 'removed; did you mean "vision"?'),
        ([{"type": "remove_pool", "name": "seat"}], 'there is no pool "seat"'),
        ([quota("science", parent="vision", limits={"tpu": 1})], None),  # It is rejected.
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_setting_with_no_effect_gets_a_warning(department, events, warning):
    found = config_warnings.on_a_copy(stored(department), events)

    assert [warning in each for each in found] == [True] * bool(warning), found


def test_the_warnings_are_bounded(department):
    events = [quota(f"t{i}", limits={"tpu": 1}) for i in range(30)]

    found = config_warnings.on_a_copy(stored(department), events)

    assert found[20:] == ["there are more warnings than these 20"]
