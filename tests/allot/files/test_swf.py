import gzip

import pytest

from allot.files.jobs import Job
from allot.files.swf import read_swf
from allot.files.text import BadFile
from allot.simulation.machine import Machine
from allot.simulation.replay import replay
from scheduler.model.options import EngineOptions
from tests.support.swf import log, row

ROWS = (row(7, 0, 50, 4), row(8, 10, 2000, -1, allocated=2), row(9, 20, 12.5, 8, allocated=1))
TEXT = log(*ROWS)
JOBS = [Job(7, 0, 50, 1000, 4), Job(8, 10, 1000, 1000, 2), Job(9, 20, 12.5, 1000, 8)]
PACKED = gzip.compress(TEXT.encode(), mtime=0)


@pytest.fixture
def read(tmp_path):
    def read(content, *more):
        path = tmp_path / "log.swf"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_swf(path, *more)

    return read


SAME = {
    "plain": TEXT,
    "gzip": PACKED,
    "crlf and bom": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "utf-16": TEXT.encode("utf-16"),
    "tabs": TEXT.replace(" ", "\t"),
    "blank lines": TEXT.replace("\n", " \n\n  "),
    "unsorted": log(*reversed(ROWS)),
    "decimals": TEXT.replace(" 4 ", " 4.00 ").replace("1000", "1e3"),
    "remarks": log(*(f"{each} ; ok" for each in ROWS), header=";maxprocs : 8 (batch)"),
    "both sizes": log(*ROWS, header="; MaxNodes: 2\n; MaxProcs: 8"),
}


@pytest.mark.parametrize("form", SAME)
def test_a_log_reads_the_same_however_it_was_saved(read, form):
    assert read(SAME[form]) == (8, JOBS, {}, [])


def test_dropped_jobs_are_counted_by_reason(read):
    bad = [row(1, 0, 0, 1), row(2, 0, -1, 1), row(4, 0, 5, -1)]
    bad += [row(5, 0, 5, 9), row(6, -1, 5, 1), row(7, 0, 20, 4, status=2)]

    workload = read(log(*ROWS, *bad))

    assert workload.jobs == JOBS
    assert workload.dropped == {
        "no run time": 2,
        "no size": 1,
        "larger than the machine": 1,
        "no submit time": 1,
        "part of a job already listed": 1,
    }


def test_jobs_with_no_requested_time_are_replayed_with_no_limit(read):
    workload = read(log(row(1, 0, 5000, 8, -1), row(2, 1, 7, 8, -1)))

    schedule = replay(workload.jobs, Machine.of(workload, None), EngineOptions())

    assert [(each.started, each.ended) for each in schedule] == [(0, 5000), (5000, 5007)]


def test_a_repeated_number_is_another_job(read):
    workload = read(log(*ROWS, row(7, 30, 5, 1)))

    assert [job.number for job in workload.jobs] == [7, 8, 9, 7]
    assert "log.swf:5: a job number repeats" in workload.warnings[0]


def test_the_size_of_the_machine_has_fallbacks(read):
    by_nodes = read(log(*ROWS, header="; MaxProcs: -1\n; MaxNodes: 16"))

    assert by_nodes.processors == 16
    assert "MaxNodes is used" in by_nodes.warnings[0]
    assert read(log(*ROWS, header="; MaxProcs: many"), 32).processors == 32


BAD = {
    r"swf: has no MaxProcs.*--max-procs": log(*ROWS, header=""),
    r'swf:1: MaxProcs is "1,024".*--max-procs': log(*ROWS, header="; MaxProcs: 1,024"),
    r"swf:5: MaxProcs is 16, but was 8": TEXT + "; MaxProcs: 16",
    r"gzip file that is cut short": PACKED[:-20],
    r"gzip file that is damaged": PACKED[:-8] + bytes(8),
    r"swf:4: .* is not an SWF row.*it has 16 fields": TEXT[:-7],
    r'swf:1: "name,cpu" is not an SWF row': "name,cpu\na,1\n",
    r'swf:4: run time \(field 4\): "12,5" is not a number': TEXT.replace("12.5", "12,5"),
    r'swf:2: submit time \(field 2\): "nan" is not a number': log(row(1, "nan", 1, 1)),
    r"swf:2: requested time .* out of range": log(row(1, 0, 1, 1, 10**12)),
    r'swf:2: requested processors .*"1.5" is not a whole': log(row(1, 0, 1, 1.5)),
    r"has no jobs": log(),
    r"no job to replay; dropped 1: no run time": log(row(1, 0, -1, 1)),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_log_is_explained(read, message):
    with pytest.raises(BadFile, match=message):
        read(BAD[message])
