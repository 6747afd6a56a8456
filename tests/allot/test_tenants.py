"""What `quotas`, the API, the metrics and `plan` say of fair share, and how a quota is changed."""

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from allot import InvalidEvent, Rejected
from allot.cli import config_warnings, flags, listings, quota_report, quota_warnings, why_report
from allot.files.events import read_events
from allot.simulation.plan import plan
from allot.views import state
from allot.views.tenants import Tenants
from allot.views.types.tenants import GuaranteeTotals
from allot.views.why import why
from allot.web import api, metrics
from producers.encoding import encode
from tests.allot.test_forecasts import rig_with, stored
from tests.support.cell import ROOT, allocate, node

A100 = flags.scoped("gpu=1 where model==A100", "--scoped-limit", "limit")
H100 = flags.scoped("gpu=2 where model==H100", "--scoped-limit", "limit")


def quota(tenant="ml", **fields):
    return {"type": "quota", "tenant": tenant} | fields


def work(tenant, count, **resources):
    return allocate(f"{tenant}-job", **resources) | {"tenant": tenant, "count": count}


def views(rig, later=0):
    tenants = Tenants(stored(rig), rig.now + later)
    return {name: tenants.view(name) for name in sorted(tenants.names)}


def table(rig):
    return [" ".join(line.split()) for line in quota_report.quotas(list(views(rig).values()))]


def samples(cell):
    return {
        (each.name.removeprefix("allot_"), *(v for k, v in each.labels.items() if k != "cell")): (
            each.value
        )
        for family in text_string_to_metric_families(metrics.of_cell("c", cell).decode())
        for each in family.samples
    }


@pytest.mark.parametrize(
    ("borrowed", "lent"), [(4, [{}, {}]), (8, [{"x": 3}, {"x": 1}]), (12, [{"x": 6}, {"x": 2}])]
)
@pytest.mark.parametrize("kind", ["resources", "pools"])
def test_what_nobody_is_guaranteed_is_borrowed_first_and_the_rest_pro_rata(kind, borrowed, lent):
    rig = rig_with(
        node(cpu=99, **({"x": 13} if kind == "resources" else {})),
        *[{"type": "pool", "name": "x", "resource": 13}] * (kind == "pools"),
        quota("a", guaranteed={"x": 6}),
        quota("b", guaranteed={"x": 3}),
        work("b", 1, cpu=1) | {kind: {"x": 1}},
        work("guest", borrowed, cpu=1) | {kind: {"x": 1}},
    )

    found = views(rig)

    assert [found[name].lent for name in "ab"] == lent
    assert [each.borrowed for each in found.values()] == [{}, {}, {"x": borrowed}]


def test_the_table_the_api_and_the_metrics_agree():
    odd = '\x20<b>"\\\u202e'
    rig = rig_with(
        node(gpu=8) | {"labels": {"model": "H100"}},
        quota("a", guaranteed={"gpu": 6}, weight=2, max_priority=5),
        quota("b", guaranteed={"gpu": 6}, limits={"gpu": 9}, scoped_limits=[H100 | {"limit": 8}]),
        work("b", 8, gpu=1),
        work(odd, 1, fpga=1),
        half_life=0,
    )

    assert table(rig) == [
        "TENANT RESOURCE GUARANTEED USED BORROWED LENT LIMIT",
        '<b>"\\\\u202e (instances) 0',
        "a (instances) 0",
        "a (priority) 5",
        "a gpu 6 0 2",
        "b (instances) 8",
        "b gpu 6 8 2 9",
        "b gpu with model == H100 8 8",
        "",
        "TENANT WEIGHT SHARE WAITING",
        '<b>"\\\\u202e 1 0.0000 1',
        "a 2 0.0000 0",
        "b 1 1.0000 0",
        "",
        "gpu is overcommitted: its guarantees add up to 12, and the cell has 8",
    ]
    page = api.quotas(rig.cell, {})
    assert page.items == list(views(rig).values())
    assert page.guarantees == {
        "gpu": GuaranteeTotals(capacity=8, guaranteed=12, borrowed=2, lent=2)
    }
    expected = {
        ("cell_guaranteed", "gpu"): 12,
        ("cell_capacity", "gpu"): 8,
        ("tenant_lent", "gpu", "a"): 2,
        ("tenant_borrowed", "gpu", "b"): 2,
        ("tenant_weight", "a"): 2,
        ("tenant_share", odd): 0,
        ("quota_used", "gpu", "b"): 8,
        ("quota_max_priority", "a"): 5,
        ("quota_scoped_used", "0", "gpu", "gpu with model == H100", "b"): 8,
    }
    assert expected.items() <= samples(rig.cell).items()


def test_a_cell_with_only_limits_is_shown_as_before():
    rig = rig_with(node(cpu=4), quota(limits={"cpu": 2}), work("ml", 1, cpu=1), work("x", 1, gpu=1))

    assert table(rig) == ["TENANT RESOURCE USED LIMIT", "ml (instances) 1", "ml cpu 1 2"]
    assert {name for name, *_ in samples(rig.cell) if name.startswith(("tenant", "cell"))} == {
        f"tenant_waiting_{figure}" for figure in ("requests", "seconds", "oldest_seconds")
    }


def test_a_share_is_as_of_the_question_and_asking_leaves_the_clock_alone():
    rig = rig_with(node(cpu=4), quota(weight=2), work("ml", 4, cpu=1), half_life=60)

    shares = [views(rig, later)["ml"].share for later in (0, 60, 6000)]

    assert shares[0] < shares[2] == 0.5
    assert shares[1] == pytest.approx((shares[0] + shares[2]) / 2, abs=1e-3)
    assert Tenants(rig.cell, rig.now + 60).view("ml").share == shares[1]
    assert rig.cell.now == rig.now


def test_metrics_are_bounded_and_keep_the_tenants_that_have_quotas(monkeypatch):
    monkeypatch.setattr(metrics, "_MOST_SERIES", 2)
    rig = rig_with(node(cpu=4), quota("z", weight=2), *[work(name, 1, cpu=1) for name in "abc"])

    found = samples(rig.cell)

    assert [key[1] for key in found if key[0] == "tenant_share"] == ["z", "a"]
    assert found["tenants",] == 4


@pytest.mark.parametrize(("min_run", "summary"), [(0, "1 reclaimed, 1 placed"), (60, "1 pending.")])
def test_plan_counts_what_is_reclaimed_by_the_cells_own_settings(min_run, summary):
    rig = rig_with(node(gpu=1), quota(guaranteed={"gpu": 1}), work("x", 1, gpu=1), min_run=min_run)

    lines = listings.plan(plan(stored(rig), [work("ml", 1, gpu=1)], rig.now))

    assert lines[-1].startswith(f"Plan: {summary}")


def test_borrowed_work_and_its_notice_show_wherever_it_is_listed():
    rig = rig_with(node(gpu=1), quota(guaranteed={"gpu": 1}), work("x", 1, gpu=1) | {"grace": 60})
    rig.send(work("ml", 1, gpu=1))
    cell = stored(rig)
    request = cell.requests["x-job"]

    explained = "\n".join(why_report.why(why(cell, request, rig.now)))

    assert "x-job/0 on n1  gpu=1  borrowed" in explained
    assert "has notice: reclaimed by ml-job" in explained
    assert "n1 (1 borrowed, 1 with notice)" in listings.requests([state.waiter(cell, request)])[1]
    assert "x-job/0 (1, borrowed)" in "".join(listings.node(api.node(cell, {"id": "n1"})))
    assert api.allocations(cell, {}).items[0].borrowed is True


def test_the_preemption_example():
    files = [ROOT / f"examples/preemption/{name}.yaml" for name in ("cluster", "research")]
    rig = rig_with(*read_events(files))

    events = rig.send(*read_events([ROOT / "examples/preemption/product.yaml"]))

    assert [e["by"] for e in events if e.get("reason") == "preempted"] == ["train"] * 8
    assert {e["node"] for e in events if e.get("gang")} == {"a1", "a2"}
    assert rig.cell.requests["notebook"].last_pending.cause == "quota"


WHOLE = quota(limits={"gpu": 8, "cpu": 9}, weight=2, max_priority=0, scoped_limits=[A100, H100])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([{"weight": 3}, {"limits": {"gpu": 7}}], {"weight": 3, "limits": {"gpu": 7, "cpu": 9}}),
        ([{"clear": ["weight", "limits.cpu"]}], {"weight": 1, "limits": {"gpu": 8}}),
        ([{"clear": ["limits"], "limits": {"x": 1}}], {"limits": {"x": 1}}),
        ([{"scoped_limits": [A100 | {"limit": 5}]}], {"scoped_limits": [5, 2]}),
        ([{"clear": ["scoped_limits.gpu"]}], {"scoped_limits": []}),
    ],
)
def test_updates_in_one_step_change_only_what_they_name(changes, expected):
    def shown():
        view = msgspec.to_builtins(views(rig)["ml"])
        return view | {"scoped_limits": [each["limit"] for each in view["scoped_limits"]]}

    rig = rig_with(WHOLE)
    before = shown()

    rig.send(*[quota(update=True, **each) for each in changes])

    assert shown() == before | expected | ({"share": None} if expected.get("weight") == 1 else {})
    rig.check()


def test_an_update_that_makes_the_whole_invalid_changes_nothing():
    rig = rig_with(WHOLE)

    (rejected,) = rig.send(quota(update=True, guaranteed={"gpu": 9}, weight=5))

    assert rejected["error"].startswith("guaranteed.gpu: 9 is over the limit of 8")
    assert views(rig)["ml"].weight == 2


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"clear": ["weight"]}, 'add "update": true'),
        ({"clear": ["max-priority"], "update": True}, 'did you mean "max_priority"'),
        ({"clear": ["weight.gpu"], "update": True}, 'write "weight"'),
    ],
)
def test_a_bad_clear_is_explained(fields, error):
    with pytest.raises(InvalidEvent, match=error):
        encode(quota(**fields))


def scoped(resource, label, value):
    where = [{"label": label, "op": "==", "value": value}]
    return {"update": True, "scoped_limits": [{"resource": resource, "where": where, "limit": 1}]}


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"limits": {"gpu": 1, "cpu": 1}, "weight": 1}, "dropped scoped_limits.gpu=1 where model"),
        ({"update": True, "guaranteed": {"gpus": 1}}, 'offers "gpus"; did you mean "gpu"?'),
        ({"update": True, "guaranteed": {"gpu": 5}}, "add up to 5, and the cell has 4"),
        ({"update": True, "clear": ["limits.gpus"]}, '"limits.gpus" was not set'),
        ({"update": True, "limits": {"seat": 1}, "clear": ["weight"]}, None),
        (scoped("gpu", "modle", "A100"), "offers gpu with modle == A100, so its scoped limit"),
        (scoped("cpu", "zone", "b"), "offers cpu with zone == b"),
        (scoped("seat", "zone", "a"), "offers seat with zone == a"),
        (scoped("gpu", "zone", "a"), None),
        (scoped("cpu", "zone", "a"), None),
    ],
)
def test_warnings(fields, warning):
    gpus = {"kind": "dynamic", "items": ["g0", "g1", "g2", "g3"]}
    seats = {"type": "pool", "name": "seat", "resource": 1}
    rig = rig_with(node(gpu=gpus, cpu=1) | {"labels": {"zone": "a"}}, seats, WHOLE)
    cell, sent = stored(rig), quota(**fields)

    found = [*quota_warnings.dropped(cell, sent), *config_warnings.on_a_copy(cell, [sent])]

    assert [warning in each for each in found] == [True] * bool(warning)


def test_a_plan_for_a_tenant_topic_has_that_tenant_and_its_rights():
    rig = rig_with(node(cpu=4), allocate("theirs", cpu=1) | {"tenant": "web"})

    found = plan(
        rig.cell, [allocate("a", cpu=1), {"type": "release", "id": "theirs"}], rig.now, "ml"
    )

    answers = {each.request: each for each in found.events}
    assert (answers["a"].tenant, type(answers["theirs"])) == ("ml", Rejected)


def department():
    four = flags.scoped("gpu=4 where model==H100", "--scoped-guarantee", "amount")
    return rig_with(
        node(gpu=12) | {"labels": {"model": "H100"}},
        quota("science", guaranteed={"gpu": 8}),
        quota("nlp", parent="science", scoped_guarantees=[four]),
        quota("vision", parent="science"),
        work("nlp", 1, gpu=1),
        work("vision", 5, gpu=1),
        work("web", 5, gpu=1),
    )


def test_a_parents_figures_include_its_children_who_borrow_from_each_other():
    rig = department()

    found = views(rig)

    assert {k: (v.parent, v.used, v.borrowed, v.lent) for k, v in found.items()} == {
        "science": (None, {"gpu": 6}, {}, {"gpu": 1}),
        "nlp": ("science", {"gpu": 1}, {}, {"gpu": 2}),
        "vision": ("science", {"gpu": 5}, {"gpu": 5}, {}),
        "web": (None, {"gpu": 5}, {"gpu": 5}, {}),
    }
    assert "nlp gpu with model == H100 4 1" in table(rig)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"parent": "sceince"},
            'quota "audio": the parent "sceince" has no quota; did you mean "science"?',
        ),
        (
            {"parent": "science", "guaranteed": {"gpu": 5}},
            'the guarantees of gpu below "science" add up to 9, and its own is 8',
        ),
        (
            {"guaranteed": {"gpu": 5}},
            "gpu is overcommitted: its guarantees add up to 13, and the cell has 12",
        ),
    ],
)
def test_a_quota_is_warned_of_what_the_tree_makes_of_it(fields, expected):
    assert config_warnings.on_a_copy(stored(department()), [quota("audio", **fields)]) == [expected]
