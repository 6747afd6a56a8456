"""Usage and the audit log on real servers: from Redis, from the replica, and after a recovery."""

from tests.integration.test_http import get
from tests.support import openapi
from tests.support.cell import allocate, eventually, node


def test_accounts_are_the_same_from_every_source(cell, apache_kafka):
    scheduler = cell.serve("--http", "0", "--usage-label", "product")
    quota = {"type": "quota", "tenant": "ml", "limits": {"gpu": 2}, "user": "admin"}
    cell.apply(node(gpu=2) | {"labels": {"product": "L4"}}, quota)
    cell.apply(allocate("a", gpu=2) | {"tenant": "ml", "user": "ci"})
    eventually(lambda: any(each["hours"] for each in get(scheduler, "api/usage")[1]["items"]))
    cell.apply({"type": "release", "id": "a", "user": "admin"})
    cell.expect("closed", "a")

    def from_redis():
        return cell.json("usage", "--by", "user,model")["items"], cell.json("audit")["items"]

    used, changes = from_redis()
    assert [(each["user"], each["model"], each["hours"] > 0) for each in used] == [
        ("ci", "L4", True)
    ]
    assert [(each["user"], each["action"]) for each in changes] == [
        ("admin", "release"),
        ("admin", "create"),
    ]
    for route, query, expected in (
        ("usage", "by=user,model", used),
        ("audit", "user=admin", changes),
    ):
        answer = get(scheduler, f"api/{route}?{query}")[1]
        assert (answer["items"], openapi.mismatches(f"/api/{route}", answer)) == (expected, [])
    assert get(scheduler, "api/audit?after=2")[1]["items"] == changes[1:]
    assert get(scheduler, "api/usage?by=team")[0] == get(scheduler, "api/audit?kind=x")[0] == 400
    assert get(scheduler, "api/why?id=a")[1]["user"] == "ci"

    scheduler.stop()
    cell.redis.delete(*cell.redis.keys(cell.prefix + "*"))
    cell.run("recover")

    assert from_redis() == (used, changes)
