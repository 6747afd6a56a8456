import json
import resource
import subprocess
import sys
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.engine.engine import Engine
from scheduler.events import outbound
from scheduler.events.inbound import STREAM_OF, TYPES
from scheduler.model.cell import Cell
from scheduler.specs.commands import Invalid, decode
from scheduler.store.commits import commit_of
from tests.support.cell import ROOT, allocate, node
from tests.support.chance import Chance, DeviceChance, FairChance, JobChance, ServiceChance
from tests.support.rig import Origin, inputs_of

EXISTS = {"label": "a", "op": "exists"}
PAST_A_LIMIT = {
    "the event is": allocate("a") | {"tolerations": ["x" * 600_000]},
    "meta: is": allocate("a") | {"meta": {"k": "x" * 4096}},
    "command: is 8,196 bytes": allocate("a") | {"command": ["x" * 8192]},
    "command[0]: is empty": allocate("a") | {"command": ["", "x"]},
    "command[1]: has a NUL": allocate("a") | {"command": ["x", "\0"]},
    "command: no agent runs it": allocate("a") | {"command": ["x"], "holder": "client"},
    "logs: is not an absolute path": node() | {"logs": "logs"},
    "id: is 256 bytes": allocate("é" * 128),
    "has a control character": allocate("a\x1b"),
    "count: is 100001": allocate("a") | {"count": 100_001},
    "count: is 10001": allocate("a") | {"count": 10_001, "gang": True},
    "count: is 1000000000000": allocate("a") | {"count": 10**30},
    "resources: has 65": allocate("a", **{f"r{i}": 1 for i in range(65)}),
    "constraints: has 65": allocate("a") | {"constraints": [EXISTS] * 65},
    "at most 1,024 items": allocate("a", gpu={"count": 10**12}),
    "resources.gpu: has 1,025": allocate("a", gpu=list(range(1025))),
    "has 131,073 items": node(p={"kind": "dynamic", "ranges": [[0, 131_072]]}),
    "has 100,000,000,000,000 items": node(p={"kind": "dynamic", "ranges": [[1, 10**14]]}),
    "resources: has 1,025": node(**{f"r{i}": 1 for i in range(1025)}),
    "over the limit": node(cpu="1e999"),
    "not an RE2 pattern": allocate("a")
    | {"constraints": [{"label": "a", "op": "matches", "value": "((a{1000}){1000}){1000}"}]},
}
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
scalars |= st.sampled_from(
    ["", "1", "0.5", "8PiB", "never", "n0", "a", 0, 1, 10**9, 10**40]
) | st.text(max_size=4)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


def refuse_all():
    resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    for words, event in PAST_A_LIMIT.items():
        ((command, _),) = inputs_of([event])
        assert words in command.error, command


def test_every_limit_is_refused_under_a_memory_cap():
    code = f"from {__name__} import refuse_all; refuse_all()"
    env = {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}

    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


def test_a_cell_has_a_limit_on_resource_names(rig):
    first, second = (node(name, **{f"{name}{i}": 1 for i in range(600)}) for name in "ab")

    (rejected,) = rig.send(first, second)

    assert (rejected["node"], list(rig.cell.nodes)) == ("b", ["a"])


@pytest.mark.parametrize(
    ("event", "error"),
    [
        ({"type": "alocate"}, 'type: "alocate" is unknown; did you mean "allocate"?'),
        (node(), 'type: "node" belongs on the nodes topic, not on requests'),
        ({"type": "allocate"}, "id: is required; add it"),
        (
            allocate("a", gpu={"cont": 1}),
            'resources.gpu.cont: unknown field; did you mean "count"?',
        ),
        (allocate("a") | {"strategy": "pak"}, 'strategy: "pak" is unknown; did you mean "pack"?'),
        (allocate("a") | {"count": "two"}, 'count: is "two"; give a whole number'),
        (
            allocate("a", usb="tty0"),
            'resources.usb: "tty0" is not a quantity; give a number, or for the item of that name '
            'write ["tty0"]',
        ),
        (
            allocate("a") | {"constraints": [{"label": "a", "op": "="}]},
            'constraints[0].op: "=" is unknown; did you mean "=="?',
        ),
        ([], 'an event is one object with a "type", not a list'),
    ],
)
def test_an_error_names_the_field_and_the_cure(event, error):
    assert decode(json.dumps(event).encode(), "requests").error == error


def test_an_odd_space_in_a_record_is_named():
    error = decode('{"type":\u00a0"release", "id": "a"}'.encode(), "requests").error

    assert "has a no-break space (U+00A0) at byte 8" in error


@given(st.binary() | values.map(lambda value: json.dumps(value).encode()))
def test_junk_is_rejected(value):
    assert isinstance(decode(value, "requests"), Invalid)


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


@settings(max_examples=4 * settings().max_examples)
@given(st.integers(0, 2**32), st.lists(values, min_size=4, max_size=4))
def test_no_mangled_event_stops_the_engine(seed, replacements):
    kind = (Chance, DeviceChance, FairChance, JobChance, ServiceChance)[seed % 5]
    chance, engine = kind(Random(seed), 5, 1.0 if seed % 2 else None), Engine(Cell(), 1.0)
    engine.step(inputs_of([chance.node("n0"), chance.node("n1"), chance.rule()]), 1.0)
    for second, replacement in enumerate(replacements, 2):
        event = json.loads(json.dumps(chance.event([])))
        stream = STREAM_OF[TYPES[event["type"]]]
        holder, key = chance.pick(list(places_in(event)))
        holder[key] = replacement
        command = decode(json.dumps(event).encode(), stream)

        outcome = engine.step([(command, Origin(stream, 0, 0))], second)

        assert commit_of(engine.cell, outcome, 1, b"", {}).pack()
        assert all(outbound.decode(outbound.encode(each)) for each in outcome.events)
