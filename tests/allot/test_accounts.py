"""Usage by tenant, user and model, the audit log, and the metrics of waits and idle GPUs."""

import csv
import io
import json
from collections import Counter
from decimal import Decimal
from itertools import combinations
from random import Random

import pytest

from allot import InvalidEvent
from allot.web import metrics
from scheduler.events.durations import timestamp
from scheduler.model import history
from scheduler.model.options import EngineOptions
from scheduler.store.usage import MOST_PARTS
from tests.allot.test_history import DAY, HOUR, Past, release
from tests.support.cell import allocate, node
from tests.support.rig import Rig

GROUPS = ("tenant", "user", "model")


@pytest.fixture
def past(rig, redis_server, capfd):
    return Past(rig, redis_server.url, capfd)


def gpus(**models):
    return [{"id": name, "labels": {"model": m} if m else {}} for name, m in models.items()]


def work(name, tenant, user, **resources):
    return allocate(name, **resources) | {"tenant": tenant, "user": user}


def child(name, parent):
    return {"type": "quota", "tenant": name, "parent": parent}


def in_csv(past, *flags):
    return list(csv.DictReader(io.StringIO(past.allot("usage", "--csv", *flags).out)))


def test_the_model_is_the_items_label_or_else_the_nodes(past):
    box = node("box", cores=4, gpu=gpus(g0="H100", g1="H100", g2=None))
    seat = {"type": "pool", "name": "seat", "resource": 1}
    past.send(box | {"labels": {"model": "A100"}}, seat)
    past.send(work("a", "ml", "ci", cores=2, gpu=3) | {"pools": {"seat": 1}})
    past.send(release("a"), after=HOUR)

    found = past.ask("usage", by="model").items

    assert [(e.tenant, e.model, e.resource, e.hours) for e in found] == [
        (None, None, "seat", 1),
        (None, "A100", "cores", 2),
        (None, "A100", "gpu", 1),
        (None, "H100", "gpu", 2),
    ]
    assert past.ask("usage", user="ci", by=["user"]).items[1].hours == 3
    assert past.ask("usage", user="student1").items == []
    past.rig.check()


def test_the_scheduler_names_the_label(past):
    past.send(node("box", gpu=1) | {"labels": {"product": "L4"}}, allocate("a", gpu=1))
    assert 'has the label "model"' in past.allot("usage", "--by", "model").err
    past.rig.options = EngineOptions(usage_label="product")
    past.rig.reload()
    past.send(allocate("b"))

    found = past.ask("usage", by="model")

    assert (found.usage_label, found.items[0].model) == ("product", "L4")
    assert found.items[0].running_hours == found.items[0].hours > 0


def test_every_grouping_and_every_subtree_adds_up_exactly(past):
    random = Random(3)
    cards = {"kind": "dynamic", "shareable": True, "items": gpus(g0="H100", g1="L4", g2=None)}
    past.send(node("box", cpu=64, memory="64GiB", gpu=cards), child("nlp", "science"))
    past.send(child("bio", "science"), child("rna", "bio"))
    for i in range(40):
        tenant = random.choice(["science", "nlp", "rna", "web"])
        user = random.choice([None, "ci", "student1"])
        asked = {"cpu": random.choice([0.333, 1.7]), "gpu": 0.143, "memory": "1001MiB"}
        past.send(work(f"r{i}", tenant, user, **asked), after=random.uniform(0, HOUR))
        past.send(release(f"r{i - 3}"), after=random.uniform(0, HOUR))
    past.send(*[release(f"r{i}") for i in range(40)])

    def sums(rows, column="hours"):
        found = Counter()
        for row in rows:
            found[row["resource"]] += Decimal(row[column])
        return found

    by_tenant = in_csv(past)
    for by in [each for size in (1, 2, 3) for each in combinations(GROUPS, size)]:
        assert sums(in_csv(past, "--by", ",".join(by))) == sums(by_tenant)
    of_science = sums([e for e in by_tenant if e["tenant"] == "science"], "subtree_hours")
    assert of_science == sums([each for each in by_tenant if each["tenant"] != "web"])
    assert of_science == sums(in_csv(past, "--tenant", "science", "--by", "user", "--by", "model"))
    lines = past.allot("usage").out.splitlines()[2::3]
    assert [each[:9].rstrip() for each in lines] == ["science", "  bio", "    rna", "  nlp", "web"]
    assert {each["tenant"] for each in in_csv(past, "--tenant", "bio")} == {"bio", "rna"}


def test_users_and_models_are_no_formulas_and_history_names_the_user(past):
    past.send(node("box", gpu=gpus(g0="+1")), work("a", "ml", '=cmd|"x"', gpu=1))
    past.send(release("a"), work("b", "ml", "ci", cpu=1), after=HOUR)

    row = in_csv(past, "--by", "model,user")[0]

    assert list(row.items())[:3] == [("user", '\'=cmd|"x"'), ("model", "'+1"), ("resource", "gpu")]
    found = past.ask("history", user='=cmd|"x"')
    assert [(e.request, e.user) for e in found.requests + found.allocations] == [
        ("a", '=cmd|"x"')
    ] * 2
    assert "b/0       ml      ci " in past.allot("history").out
    assert "a/0" not in past.allot("history", "--user", "ci").out
    assert 'did you mean "user"' in past.allot("usage", "--by", "users", code=2).err


def test_use_that_an_earlier_format_stored_has_no_user_and_no_model(past):
    past.start = past.rig.now = past.start // DAY * DAY + DAY
    today = timestamp(past.start)[:10]
    past.rig.redis.hset(past.rig.key(f"day:{today}"), '["ml","cpu"]', "5400.036")
    past.send(work("a", "ml", "ci", cpu=1))
    past.send(release("a"), after=HOUR)

    found = past.ask("usage", by=GROUPS).items

    assert [(e.user, e.model, e.hours) for e in found] == [(None, None, 1.50001), ("ci", None, 1)]
    assert past.rig.field(f"day:{today}", '["ml","cpu"]') == "9000.036"


def test_a_full_day_takes_no_more_parts_and_loses_no_use(past, monkeypatch):
    past.start = past.rig.now = past.start // DAY * DAY + DAY
    past.send(work("a", "ml", "ci", cpu=1))
    past.send(release("a"), after=HOUR)
    (key,) = past.rig.redis.keys(past.rig.key("day_parts:*"))
    fill = "for i = 2, ARGV[1] do redis.call('HSET', KEYS[1], i, 0) end"
    past.rig.redis.eval(fill, 1, key, MOST_PARTS)
    past.send(work("a", "ml", "ci", cpu=1), work("b", "ml", "student1", cpu=3))
    past.send(release("a"), release("b"), after=HOUR)
    assert past.rig.redis.hlen(key) == MOST_PARTS
    empty = "for i = 2, ARGV[1] do redis.call('HDEL', KEYS[1], i) end"
    past.rig.redis.eval(empty, 1, key, MOST_PARTS)  # So that it is quick to read.
    monkeypatch.setattr("scheduler.store.usage.MOST_PARTS", 1)

    said = past.allot("usage", "--by", "user", "--json")

    items = json.loads(said.out)["items"]
    assert [(each.get("user"), each["hours"]) for each in items] == [(None, 3), ("ci", 2)]
    assert "counts for no user and no model" in said.err


def test_parts_expire_with_their_days(rig):
    rig.send(node(cpu=1), work("a", "ml", "ci", cpu=1))
    rig.now += HOUR
    rig.send(release("a"))
    assert len(rig.redis.keys(rig.key("day*"))) == 2

    rig.wait(402 * DAY, tick=100 * DAY)

    assert rig.redis.keys(rig.key("day*")) == []
    rig.check()


def test_audit_lists_and_filters(past, monkeypatch):
    monkeypatch.setattr(history, "MOST_AUDIT_ENTRIES", 4)
    quota = {"type": "quota", "tenant": "ml", "user": "admin"}
    past.send(quota | {"limits": {"gpu": 8}}, work("job", "ml", "student1", cpu=1))
    past.send(quota | {"limits": {"gpu": 4}}, after=DAY)
    past.send({"type": "cordon", "id": "lab", "user": "ci"}, after=HOUR)
    past.send({"type": "update", "id": "job", "set": {"meta": {"a": "\x1b[2J"}}, "user": "ci"})

    def found(*name, **filters):
        return [each.number for each in past.ask("audit", *name, **filters).items]

    said = past.allot("audit")
    assert "admin  change  quota ml     limits.gpu: 8 -> 4" in said.out
    assert "(the request of student1)" in said.out
    assert ("\x1b" not in said.out, said.err) == (True, "")
    assert found("ml") == found(kind="quota") == found(user="admin") == [2, 1]
    assert (found(tenant="ml"), found(since="60h"), found(until="60h")) == (
        [4, 2, 1],
        [4, 3, 2],
        [1],
    )
    assert "only the latest 1" in past.allot("audit", "--limit", "1").err
    with pytest.raises(InvalidEvent, match=r'kind: .* did you mean "quota"'):
        found(kind="quotas")
    past.send(release("job") | {"user": "ci"})
    assert "older entries have been dropped" in past.allot("audit").err
    assert not past.ask("audit", since="1d").dropped
    past.keep(0)
    past.send(quota)
    assert "no change is recorded" in past.allot("audit").err


def series(cell, name):
    lines = metrics.of_cell("c", cell).decode().replace('cell="c",', "").splitlines()
    found = [each.rpartition(" ") for each in lines if each.startswith(f"allot_{name}{{")]
    return {labels.partition("{")[2][:-1]: float(value) for labels, _, value in found}


def test_metrics_of_waits_keep_the_tenants_that_have_waited_longest(monkeypatch):
    rig = Rig()
    rig.send(node(cpu=1), allocate("runs", cpu=1))
    for name, tenant in (("a", "ml"), ("b", "ml"), ("c", "web"), ("d", "bio")):
        rig.send(work(name, tenant, None, cpu=1))
        rig.now += 5
    monkeypatch.setattr(metrics, "_MOST_SERIES", 2)
    monkeypatch.setattr(metrics.time, "time", lambda: rig.now)
    ml, web = (f'cause="no_fit",tenant="{name}"' for name in ("ml", "web"))

    assert series(rig.cell, "tenant_waiting_requests") == {ml: 2, web: 1}
    assert series(rig.cell, "tenant_waiting_seconds") == {ml: 35, web: 10}
    assert series(rig.cell, "tenant_waiting_oldest_seconds") == {ml: 20, web: 10}


@pytest.mark.parametrize("offered", [4, ["g0", "g1", "g2", "g3"]])
@pytest.mark.parametrize(
    ("asked", "idle", "for_cpu", "for_memory"),
    [
        ({"cpu": 1}, 4, 0, 0),
        ({"cpu": 8, "gpu": 2}, 2, 0, 0),
        ({"cpu": 16, "gpu": 1}, 3, 3, 0),
        ({"cpu": 4, "memory": "48GiB"}, 4, 0, 3),
    ],
)
def test_metrics_of_stranded_gpus(offered, asked, idle, for_cpu, for_memory):
    rig = Rig()
    rig.send(node(cpu=16, memory="64GiB", gpu=offered), allocate("a", **asked))
    rig.send(node("closed", cpu=0, gpu=8), {"type": "cordon", "id": "closed"})

    assert [*series(rig.cell, "idle_gpus").values()] == [idle]
    assert series(rig.cell, "stranded_gpus") == {'lack="cpu"': for_cpu, 'lack="memory"': for_memory}
