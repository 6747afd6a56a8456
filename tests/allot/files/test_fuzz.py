"""Mangled text gives a value or a message, in every parser of times, versions and traces."""

from contextlib import suppress

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from allot.cli import times
from allot.client import window
from allot.files.events import read_events
from allot.files.philly import read_philly
from allot.files.swf import read_swf
from allot.files.text import BadFile
from scheduler.events.durations import parse_duration, parse_time, timestamp
from scheduler.events.errors import InvalidEvent
from scheduler.specs.versions import compile_range

NOW = 1_767_607_200.0
PIECES = [*"09-+:.,;T Zz\t\n\"'<>=_e", "\0", "\xa0", "٣", "²", "99999999999", "1e999", "nan", "inf"]
pieces = st.sampled_from([*PIECES, "", "0000", "9999", "24", "60", "d", "h", "tomorrow"])
edits = st.lists(
    st.tuples(st.integers(0, 10**6), st.integers(0, 4), pieces), min_size=1, max_size=3
)
many = settings(max_examples=4 * settings().max_examples)


def mangled(text, changes):
    for place, length, piece in changes:
        at = place % (len(text) + 1)
        text = text[:at] + piece + text[at + length :]
    return text


TEXTS = {
    "2027-01-05T09:00:00.5+01:00": lambda text: timestamp(parse_time(text, "start_at")),
    "1h30m": lambda text: parse_duration(text, "run_for"),
    "tomorrow 09:00": lambda text: timestamp(times.read(text, "--start-at", NOW)),
    "+2h": lambda text: timestamp(times.read(text, "--start-at", NOW)),
    "2026-01-02 10:00": lambda text: times.read_past(text, "--since", NOW),
    "30d": lambda text: window.read_past(text, "since", NOW),
    ">=5.15.0-100, <6": lambda text: compile_range(text, "value")("containerd://" + text),
}


@pytest.mark.parametrize("text", TEXTS)
@many
@given(edits)
def test_a_mangled_value_is_read_or_refused(text, changes):
    TEXTS[text](text)

    with suppress(InvalidEvent, typer.Exit, typer.BadParameter):
        TEXTS[text](mangled(text, changes))


JOB = "1 0 10 60 4 -1 -1 4 120 -1 1 1 1 1 1 1 -1 -1\n"
PHILLY = "timestamp,duration,num_gpus,cluster\n" + "2017-10-09 07:01:55,66.0,1,a\n" * 2
FILES = {
    "log.swf": ("; MaxProcs: 8\n" + JOB * 2, read_swf),
    "matrix.csv": ("from,a,b\na,,12\nb,11.5,\n", lambda path: read_events([path])),
    "jobs.csv": (PHILLY, read_philly),
}


@pytest.mark.parametrize("name", FILES)
@many
@given(edits)
def test_a_mangled_file_is_read_or_refused(tmp_path, name, changes):
    text, read = FILES[name]
    (path := tmp_path / name).write_text(text)
    assert read(path)
    path.write_text(mangled(text, changes))

    with suppress(BadFile, InvalidEvent):
        read(path)
