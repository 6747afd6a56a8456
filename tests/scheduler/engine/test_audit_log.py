"""What the audit log records, what it leaves out, and how much of it is kept."""

import json

import pytest

from scheduler.events.durations import timestamp
from scheduler.model import history
from scheduler.model.options import EngineOptions
from tests.support.cell import allocate, node
from tests.support.rig import START, Rig

DAY = 86_400


class Logged(Rig):
    def entries(self):
        return [json.loads(each) for each in self.memory.hashes["audit_log"].values()]

    def change(self, event, user="admin"):
        """The entries that an event leaves, without their times."""
        before = len(self.entries())
        self.now += 1
        self.send(event | {"user": user})
        self.check()
        new = self.entries()[before:]
        assert all(each.pop("at") == self.now for each in new)
        return new


@pytest.fixture
def logged():
    rig = Logged()
    rig.send(node(cpu=4, gpu=["g0", "g1"]))
    rig.send(allocate("job", cpu=1) | {"tenant": "ml", "user": "student1", "token": "t0ken"})
    assert rig.entries() == []
    return rig


def gist(entries):
    return [(each["action"], each.get("fields")) for each in entries]


def quota(**fields):
    return {"type": "quota", "tenant": "ml"} | fields


def update(**fields):
    return {"type": "update", "id": "job", "set": fields}


def test_a_quota_is_created_changed_and_removed(logged):
    assert logged.change(quota(limits={"gpu": 8})) == [
        {"kind": "quota", "name": "ml", "action": "create", "user": "admin", "tenant": "ml"}
        | {"fields": [["limits.gpu", None, "8"]]}
    ]
    assert logged.change(quota(limits={"gpu": "8"}), user="ci") == []
    assert gist(logged.change(quota(update=True, weight=2, clear=["limits"]))) == [
        ("change", [["limits.gpu", "8", None], ["weight", None, "2"]])
    ]
    assert logged.change(quota(update=True, guaranteed={"gpu": 2}, parent="ml")) == []
    removal = {"type": "remove_quota", "tenant": "ml"}
    assert gist(logged.change(removal)) == [("remove", [["weight", "2", None]])]
    assert logged.change(removal) == []
    assert gist(logged.change(quota())) == [("create", None)]


@pytest.mark.parametrize(
    ("kind", "first", "second", "field"),
    [
        ("pool", {"resource": 2}, {"resource": 3}, ["resource", "2", "3"]),
        ("service", {"image": "web:1"}, {"image": "web:2"}, ["image", "web:1", "web:2"]),
    ],
)
def test_pools_and_services(logged, kind, first, second, field):
    named, removal = {"type": kind, "name": "x"}, {"type": f"remove_{kind}", "name": "x"}

    events = named | first, named | first, named | second, removal, removal
    found = [logged.change(each, user=f"u{i}") for i, each in enumerate(events)]

    assert [[(e["action"], e["user"], e["kind"]) for e in each] for each in found] == [
        [("create", "u0", kind)],
        [],
        [("change", "u2", kind)],
        [("remove", "u3", kind)],
        [],
    ]
    assert found[2][0]["fields"] == [field]


def test_cordons_and_drains(logged):
    until, later = timestamp(START + 60), timestamp(START + DAY)
    cordon = {"type": "cordon", "id": "n1", "reason": "fan", "until": until}

    assert gist(logged.change(cordon)) == [
        ("cordon", [["mode", None, "cordoned"], ["reason", None, "fan"], ["until", None, until]])
    ]
    assert logged.change(cordon, user="ci") == []
    logged.wait(60)
    assert len(logged.entries()) == 1  # Nobody ended it.
    assert logged.change({"type": "uncordon", "id": "n1"}) == []
    planned = {"type": "drain", "id": "n1", "start_at": later}
    assert gist(logged.change(planned)) == [
        ("drain", [[f"planned.{later}.mode", None, "draining"]])
    ]
    assert logged.change(planned, user="ci") == []
    (of_item,) = logged.change({"type": "cordon", "id": "n1", "resource": "gpu", "item": "g1"})
    assert (of_item["name"], of_item["item"], of_item["user"]) == ("n1", "gpu:g1", "admin")
    assert logged.change({"type": "uncordon", "id": "n1"})[0]["action"] == "uncordon"
    assert gist(logged.change({"type": "remove_node", "id": "n1"})) == [("remove", None)]
    assert logged.change({"type": "remove_node", "id": "n1"}) == []


def test_updates_of_a_request(logged):
    same = allocate("job", cpu=1) | {"tenant": "ml", "token": "t0ken"}

    assert logged.change(same, user="student1") == []
    assert logged.change(same | {"count": 2}, user="student2") == []  # It is rejected.
    assert logged.change(same | {"count": 2, "force": True}) == [
        {"kind": "request", "name": "job", "action": "update", "user": "admin", "tenant": "ml"}
        | {"owner": "student1", "fields": [["count", None, "2"]]}
    ]
    assert logged.change(update(count=2)) == logged.change(update(suspended=False)) == []
    assert logged.change(update(count=0)) == []
    assert gist(logged.change(update(meta={"a": "b"}))) == [("update", [["meta.a", None, "b"]])]
    assert logged.change(update(suspended=True))[0]["action"] == "suspend"
    assert logged.change(update(suspended=False))[0]["action"] == "resume"
    assert "t0ken" not in str(logged.entries())


@pytest.mark.parametrize(
    ("user", "token", "is_recorded"),
    [
        ("student1", None, False),
        (None, "t0ken", False),
        (None, None, True),
        ("admin", None, True),
        ("admin", "t0ken", True),
    ],
)
def test_only_the_release_of_another_users_request_is_recorded(logged, user, token, is_recorded):
    release = {"type": "release", "id": "job", "token": token}

    found = logged.change(release, user)

    expected = [("release", user, "student1")] if is_recorded else []
    assert [(e["action"], e.get("user"), e["owner"]) for e in found] == expected
    assert logged.change(release, user) == []


def test_a_large_release_that_is_repeated_has_one_entry():
    rig = Logged(EngineOptions(instances_per_step=2))
    rig.send(node(cpu=9), allocate("job", cpu=1) | {"count": 9, "user": "ci"})

    rig.send(*[{"type": "release", "id": "job", "user": "admin"}] * 2)

    assert gist(rig.entries()) == [("release", None)]


def test_an_entry_is_short_and_shows_where_long_values_differ(logged):
    seats = [f"seat-{i}" for i in range(5000)]
    logged.change({"type": "pool", "name": "x", "resource": seats})

    (entry,) = logged.change({"type": "pool", "name": "x", "resource": [*seats, "new"]})
    (wide,) = logged.change(quota(limits={f"r{i}": 1 for i in range(50)}))

    assert entry["fields"][0][2].endswith('"seat-4999","new"]')
    assert (len(wide["fields"]), wide["more"]) == (20, 30)
    assert max(len(json.dumps(each)) for each in logged.entries()) < 1000


def test_the_log_is_bounded_by_count_and_by_age_and_survives_a_reload(rig, monkeypatch):
    monkeypatch.setattr(history, "MOST_AUDIT_ENTRIES", 5)

    def numbers():
        rig.check()
        return sorted(map(int, rig.redis.hkeys(rig.key("audit_log"))))

    rig.send(*[quota(weight=n + 1) for n in range(8)])
    assert numbers() == [4, 5, 6, 7, 8]
    rig.reload()
    rig.now += 6 * DAY
    rig.send(quota(weight=20))
    assert numbers() == [5, 6, 7, 8, 9]
    rig.wait(2 * DAY, tick=DAY)
    assert numbers() == [9]
    rig.options = EngineOptions(keep_history=0)
    rig.reload()
    rig.send(quota(weight=30, user="admin"))
    assert numbers() == []
