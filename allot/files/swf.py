"""Jobs from a log in the Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections import Counter
from math import inf
from operator import attrgetter
from pathlib import Path

from allot.files.jobs import DEFAULT_TENANT, Job, Workload, describe_dropped
from allot.files.text import BadFile, name_of, read_text
from scheduler.events.durations import parse_duration
from scheduler.events.errors import InvalidEvent, quote

_FIELDS = 18
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_MACHINE_SIZE = re.compile(r"\s*;+\s*(MaxProcs|MaxNodes)\s*:\s*(\S+)", re.IGNORECASE)
_PARTIAL = (2, 3, 4)  # The statuses of one stretch of a job that was suspended.


def read_swf(path: Path, processors: int | None = None) -> Workload:
    """Reads a log, gzipped or not. `processors` overrides its header. Raises BadFile."""
    name, warnings = name_of(path), list[str]()
    lines = read_text(path, gunzip=True).split("\n")
    rows = {
        line: _row(fields, name, line)
        for line, text in enumerate(lines, 1)
        if (fields := text.partition(";")[0].split())
    }
    if not rows:
        raise BadFile(
            name, None, f"has no jobs; an SWF log has a row of {_FIELDS} numbers for each"
        )
    processors = processors or _machine_size(lines, name, warnings)
    jobs, dropped, numbers, repeats = [], Counter[str](), set[int](), []
    for line, (job, status) in rows.items():
        is_repeat = job.number in numbers
        numbers.add(job.number)
        if reason := _reason_to_drop(job, processors, is_repeat and status in _PARTIAL):
            dropped[reason] += 1
        else:
            jobs.append(job)
            if is_repeat:
                repeats.append(line)
    workload = Workload(processors, jobs, dict(dropped.most_common()), warnings)
    if not jobs:
        raise BadFile(name, None, f"has no job to replay; {describe_dropped(workload.dropped)}")
    if repeats:
        more = f" (and {len(repeats) - 1:,} later)" if repeats[1:] else ""
        warnings.append(f"{name}:{repeats[0]}: a job number repeats{more}; each row is one job")
    jobs.sort(key=attrgetter("submitted"))
    return workload


def _reason_to_drop(job: Job, processors: int, is_partial: bool) -> str | None:
    faults = {
        "part of a job already listed": is_partial,
        "no submit time": job.submitted < 0,
        "no run time": job.run_time <= 0,
        "no size": job.size <= 0,
        "larger than the machine": job.size > processors,
    }
    return next((reason for reason, applies in faults.items() if applies), None)


def _machine_size(lines: list[str], name: str, warnings: list[str]) -> int:
    stated = [
        (line, match[1].lower(), match[2])
        for line, match in enumerate(map(_MACHINE_SIZE.match, lines), 1)
        if match and match[2] not in ("-1", "0")
    ]
    cure = "give the machine's processors with --max-procs"
    for key in ("MaxProcs", "MaxNodes"):
        size = 0
        for line, _, text in (each for each in stated if each[1] == key.lower()):
            if not re.fullmatch(r"[1-9][0-9]{0,8}(\.00?)?", text):
                raise BadFile(name, line, f"{key} is {quote(text)}, not a count; {cure}")
            if size not in (0, float(text)):
                raise BadFile(name, line, f"{key} is {text}, but was {size} above; {cure}")
            size = int(float(text))
        if size:
            if key == "MaxNodes":
                warnings.append(f"{name}: has no MaxProcs, so MaxNodes is used; or {cure}")
            return size
    raise BadFile(name, None, f"has no MaxProcs or MaxNodes in its header; {cure}")


def _row(fields: list[str], name: str, line: int) -> tuple[Job, int]:
    """Returns a row's job and status."""
    if len(fields) != _FIELDS:
        problem = f"{quote(' '.join(fields))} is not an SWF row, which is {_FIELDS} numbers"
        found = "it has 1 field" if len(fields) == 1 else f"it has {len(fields)} fields"
        raise BadFile(name, line, f'{problem} between spaces; {found}. Comments start with ";"')
    try:
        requested_time = _seconds(fields, 9, "requested time")
        limit = requested_time if requested_time > 0 else inf
        size = _whole(fields, 8, "requested processors")
        group = float(fields[12]) if _NUMBER.fullmatch(fields[12]) else -1
        job = Job(
            _whole(fields, 1, "job number"),
            _seconds(fields, 2, "submit time"),
            min(_seconds(fields, 4, "run time"), limit),
            limit,
            _whole(fields, 5, "allocated processors") if size == -1 else size,
            f"{group:.15g}" if group >= 0 else DEFAULT_TENANT,
        )
        return job, _whole(fields, 11, "status")
    except InvalidEvent as error:
        raise BadFile(name, line, str(error)) from None


def _number(fields: list[str], position: int, meaning: str) -> float:
    text = fields[position - 1]
    if not _NUMBER.fullmatch(text):
        problem = f"{quote(text)} is not a number; write it like 1200 or 12.5, or -1 if unknown"
        raise InvalidEvent(f"{meaning} (field {position})", problem)
    return float(text)


def _seconds(fields: list[str], position: int, meaning: str) -> float:
    seconds = round(_number(fields, position, meaning), 3)
    return seconds if seconds < 0 else parse_duration(seconds, f"{meaning} (field {position})")


def _whole(fields: list[str], position: int, meaning: str) -> int:
    number = _number(fields, position, meaning)
    if not number.is_integer() or number >= 2**53:
        problem = f"{quote(fields[position - 1])} is not a whole number of up to 15 digits"
        raise InvalidEvent(f"{meaning} (field {position})", problem)
    return int(number)
