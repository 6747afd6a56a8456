import gzip
import re
from math import inf

import pytest

from allot.files.events import read_events
from allot.files.philly import read_philly
from allot.files.text import BadFile

HEADER = "timestamp,duration,num_gpus,cluster"
ROWS = [
    "2017-10-09 07:00:00,66.5,1,007",
    "2017-10-09 07:00:00,2951,16,6214e9",
    "2017-10-09 07:01:00,5,2,007",
]
TEXT = "\n".join((HEADER, *ROWS)) + "\n"
SAME = {
    "plain": TEXT,
    "gzip": gzip.compress(TEXT.encode()),
    "crlf and bom": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "semicolons and decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "unsorted": "\n".join((HEADER, *reversed(ROWS))),
    "other columns": "\n".join(",".join(["x", *r.split(",")[::-1]]) for r in (HEADER, *ROWS)),
    "title and remark": f"GPU jobs\n\n{TEXT.replace('num_gpus', 'Num GPUs')}Saved on Monday\n",
    "zones": re.sub(r" 07:(..):00", r"T09:\1+02:00", TEXT),
    "unix seconds": re.sub(r"2017.*?:(..):00", lambda m: str(1507532400 + 60 * int(m[1])), TEXT),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "j.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_philly(tmp_path / "j.csv")

    return read


@pytest.mark.parametrize("form", SAME)
def test_jobs_read_the_same_however_they_were_saved(read, form):
    jobs, dropped = read(SAME[form])

    assert [(j.submitted, j.run_time, j.requested_time, j.size, j.tenant) for j in jobs] == [
        (1507532400, 66.5, inf, 1, "007"),
        (1507532400, 2951, inf, 16, "6214e9"),
        (1507532460, 5, inf, 2, "007"),
    ]
    assert dropped == {}


def test_jobs_with_no_time_or_no_gpus_are_dropped_and_counted(read):
    jobs, dropped = read(TEXT + "2017-10-09,0,1,a\n2017-10-09,5,0,a\n")
    with_blanks = read(TEXT + "2017-10-09,,1,a\n2017-10-09,5,,a\n")

    assert (len(jobs), dropped) == (3, {"no run time": 1, "no size": 1})
    assert with_blanks == (jobs, dropped)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("timestamp,duration,gpus,cluster\n", "needs a header with the columns timestamp, dur"),
        (f"{HEADER},duration\n", ":1: has two columns duration"),
        (HEADER, "has no job to replay"),
        (TEXT + "09/10/2017 07:00,5,1,a", ':5: timestamp: "09/10/2017 07:00" is not an ISO time'),
        (TEXT + "43017.29,5,1,a", ':5: timestamp: "43017.29" is not an ISO time'),
        (TEXT + "2017-10-09T07:00Z,5,1,a", ":5: timestamp: only some rows have a zone"),
        (TEXT + "2017-10-09,-5,1,a", ':5: duration, in seconds: "-5" is not a number from 0 up'),
        (TEXT + "2017-10-09,1e30,1,a", ":5: duration: .* is out of range"),
        (TEXT + "2017-10-09,5,0.5,a", ':5: num_gpus is "0.5"; give a whole number'),
        (TEXT + "2017-10-09,5,1,", ":5: cluster: is empty"),
        (HEADER.replace(",", ";") + "\n2017-10-09;1.234;1;a", ":2: duration.* is ambiguous"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, content, message):
    with pytest.raises(BadFile, match=message):
        read(content)


def test_jobs_that_are_given_as_events_are_pointed_to_their_flag(tmp_path):
    (tmp_path / "j.csv").write_text(TEXT)

    with pytest.raises(BadFile, match="replay it with allot simulate --jobs"):
        read_events([tmp_path / "j.csv"])
