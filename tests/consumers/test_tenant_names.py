"""Which topics are tenants', and how they share the inbox."""

from collections import Counter

import pytest

from consumers.inbox import Chunk, Inbox
from scheduler.events.topics import Topics, tenant_of
from tests.simulation.servers import StoredRecord

CELLS = ["a", "a.b", "a.requests", "a.requests.b", "requests", "a.nodes"]


def test_no_topic_belongs_to_two_cells():
    owners = Counter()
    for topics in map(Topics, CELLS):
        own = [*topics.all, topics.by_node]
        assert not any(map(tenant_of, own))
        owners.update(own)
        for tenant in ("b", "team.b", "nodes.b", "nodes", "b.config", "requests.b", "b.requests.b"):
            try:
                topic = topics.of_tenant(tenant)
            except ValueError:
                assert tenant not in ("b", "team.b", "nodes.b")
            else:
                assert tenant_of(topic) == tenant
                owners[topic] += 1

    assert set(owners.values()) == {1}


@pytest.mark.parametrize(
    ("tenant", "cure"),
    [
        ("r&d", "letters, digits"),
        ("x" * 240, "up to 232 letters"),
        ("by-node", "another cell's"),
        ("allot.a.requests.ml", 'only the tenant\'s name, "ml"'),
    ],
)
def test_a_tenant_that_can_have_no_topic_is_told_the_cure(tenant, cure):
    with pytest.raises(ValueError, match=cure):
        Topics("a").of_tenant(tenant)


def test_a_busy_topic_takes_neither_the_others_turns_nor_their_room():
    inbox = Inbox({})
    inbox.probed(1.0, {})
    for end, count in ((".busy", 60_000), (".quiet", 3), ("", 3)):
        topic = f"allot.a.requests{end}"
        records = [StoredRecord(topic, 0, offset, 0, b"{}") for offset in range(count)]
        inbox.add(Chunk(f"{topic}:0", records, count), 1.0)

    assert inbox.wants_more
    assert [inbox.has_room_for(f"allot.a.requests.{t}") for t in ("busy", "quiet")] == [False, True]
    assert Counter(t for _, t, _, _ in inbox.take(100)) == {"busy": 94, "quiet": 3, None: 3}
    assert inbox.moved()["allot.a.requests.busy:0"].offset == 94
    assert len(list(inbox.take(55_000))) == 55_000
    assert inbox.has_room_for("allot.a.requests.busy")
