"""What each released format stored must open whole. The dumps are never edited.

format-1.json has each key of a cell named "dump", as a hash's fields or a set's members.
"""

import json
from pathlib import Path

from tests.support.rig import TOKEN


def test_format_1_opens_whole_and_goes_on(rig):
    dump = json.loads(Path(__file__).with_name("format-1.json").read_text())
    for name, value in dump.items():
        key = rig.key(name.removeprefix("allot:{dump}:"))
        rig.redis.hset(key, mapping=value) if isinstance(value, dict) else rig.redis.sadd(
            key, *value
        )
    rig.run(rig.store.acquire(TOKEN, "rig/", "b"))
    rig.now += 3600

    rig.reload()

    cell = rig.cell
    assert rig.send() == []
    rig.check()
    assert {name: node.status for name, node in cell.nodes.items()} == {
        "n1": "ready",
        "n2": "draining",
        "n3": "down",
    }
    assert cell.requests.keys() == {"train", "share", "pinned", "large", "flaky", "service:thumbs"}
    assert (cell.resolves.keys(), cell.ended.keys(), cell.admissions.keys()) == (
        {"q", "lost"},
        {"done"},
        {"n2", "later"},
    )
    assert (len(cell.allocations), len(cell.links.readings), cell.hold.waiter.id) == (6, 2, "large")
    assert cell.requests["flaky"].history.failures == {0: 1}
    assert cell.tenants["ml"].quota.limits == {"gpu": 4000}
    snapshot = rig.run(rig.store.snapshot())
    assert snapshot.positions == {"allot.dump.requests:0": (12, "11:1767607200000")}
    assert [json.loads(lines)["type"] for _, lines in snapshot.outbox] == ["closed"]
    published = rig.send({"type": "release", "id": "train"})
    assert [each["type"] for each in published[:3]] == ["released", "released", "closed"]
    assert published[0]["seq"] == int(dump["allot:{dump}:meta"]["seq"]) + 1
    rig.check()
