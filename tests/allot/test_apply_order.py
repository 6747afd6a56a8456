"""The order and the tokens with which `apply` and `plan` send a file's requests."""

from hypothesis import given
from hypothesis import strategies as st

from allot.client.apply_order import as_new_runs, by_dependency
from scheduler.events.inbound import After
from tests.support.cell import allocate, node


def job(name, *after):
    return allocate(name) | {"after": [{"request": each} for each in after]}


def order(*events):
    return [index for wave in by_dependency(events) for index in wave]


def test_a_dependency_moves_ahead_and_the_rest_keeps_its_order():
    events = [job("x"), job("sum", "prep", "absent"), node("prep"), job("y"), job("prep")]

    assert by_dependency(events) == [[0, 4], [1, 2, 3]]


def test_other_spellings_of_a_dependency():
    update = {"type": "update", "id": "u", "set": {"after": [{"request": 7}]}}

    assert order(allocate("a") | {"after": [After("b")]}, allocate("b")) == [1, 0]
    assert order(update, allocate(7)) == [1, 0]
    assert order(update | {"set": {"after": 3}}, allocate(7)) == [0, 1]


def test_what_depends_on_a_cycle_comes_after_all_of_it():
    assert order(job("report", "a"), job("a", "b"), job("b", "a")) == [2, 1, 0]


def test_a_long_chain():
    chain = [job(f"j{i}", f"j{i + 1}") for i in range(5000)]

    assert order(*chain) == list(reversed(range(5000)))


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sets(st.sampled_from("abcd")))))
def test_every_event_is_sent_once_and_those_of_one_id_in_order(entries):
    found = order(*[job(name, *after) for name, after in entries])

    for name in "abcd":
        own = [index for index, entry in enumerate(entries) if entry[0] == name]
        assert [index for index in found if index in own] == own


def test_only_a_job_without_a_token_gets_one():
    kept = [allocate("a") | each for each in ({"token": "t"}, {"create_only": True})]
    kept += [allocate("a") | {"holder": "client"}, {"type": "release", "id": "a"}]

    *others, first, second = as_new_runs([*kept, allocate("a"), allocate("a")])

    assert others == kept
    assert first["token"] != second["token"]
