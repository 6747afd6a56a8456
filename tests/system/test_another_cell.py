"""A scheduler whose Redis has another cell of the same name, as after a wrong --redis."""

from tests.support.cell import allocate, node
from tests.support.dumps import write_keys
from tests.support.losses import empty_redis, keys_of


def test_it_neither_leads_nor_changes_that_cell_until_an_operator_recovers(cell):
    scheduler = cell.serve()
    cell.apply(node(), allocate("a"))
    cell.expect("placed", "a")
    scheduler.stop()
    own, published = keys_of(cell), len(cell.read(cell.topics.placements))
    empty_redis(cell)
    write_keys(cell.redis, cell.prefix, 3)
    other = keys_of(cell)
    # The other cell is further on, so only its identity shows that it is the wrong one.
    assert all(int(other["meta"][name]) > int(own["meta"][name]) for name in ("batch", "seq"))

    said = cell.run("serve", code=1)

    assert "belongs to another cell" in said
    assert "Run allot recover" in said
    assert keys_of(cell) == other
    assert len(cell.read(cell.topics.placements)) == published

    cell.run("recover")

    assert keys_of(cell) == own
