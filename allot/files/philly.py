"""GPU jobs in the CSV form of Microsoft's Philly trace."""

import re
from collections import Counter
from datetime import UTC, datetime
from math import inf
from operator import attrgetter
from pathlib import Path

from allot.files.csv_table import decimal_mark, read_columns, to_float, to_whole
from allot.files.jobs import Job, describe_dropped
from allot.files.text import BadFile, name_of, read_text
from scheduler.events.durations import parse_duration
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.limits import check_name

COLUMNS = ("timestamp", "duration", "num_gpus", "cluster")
_UNIX_TIME = re.compile(r"[0-9]{9,10}(\.[0-9]+)?")


def read_philly(path: Path) -> tuple[list[Job], dict[str, int]]:
    """Reads a file, gzipped or not, into jobs and counts of those dropped. Raises BadFile.

    A job's number is its line. The order of the rows does not change that of the jobs.
    """
    name = name_of(path)
    rows, delimiter = read_columns(read_text(path, gunzip=True), name, COLUMNS)
    rows = {line: row for line, row in rows.items() if any(row[each] for each in COLUMNS[1:])}
    mark = decimal_mark([row["duration"] for row in rows.values()], delimiter)
    jobs, dropped, zoned = [], Counter[str](), set[bool]()
    for line, row in rows.items():
        try:
            moment = _moment(row["timestamp"])
            zoned.add(moment.tzinfo is not None)
            if len(zoned) > 1:
                raise InvalidEvent("timestamp", "only some rows have a zone; give all one, or none")
            submitted = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 3)
            run_time = _duration(row["duration"] or "0", mark)
            tenant = check_name(row["cluster"], "cluster")
        except InvalidEvent as error:
            raise BadFile(name, line, str(error)) from None
        size = to_whole(row["num_gpus"] or "0", "num_gpus", name, line)
        if run_time and size:
            jobs.append(Job(line, submitted, run_time, inf, size, tenant))
        else:
            dropped["no size" if run_time else "no run time"] += 1
    if not jobs:
        raise BadFile(name, None, f"has no job to replay; {describe_dropped(dropped)}")
    jobs.sort(key=attrgetter("submitted", "tenant", "size", "run_time"))
    return jobs, dict(dropped.most_common())


def _moment(text: str) -> datetime:
    if _UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(float(text), UTC)
    try:
        if 1970 <= (moment := datetime.fromisoformat(text)).year < 2300:
            return moment
    except ValueError:
        pass
    cure = 'write it like "2017-10-09 07:01:55", or in Unix seconds'
    raise InvalidEvent("timestamp", f"{quote(text)} is not an ISO time from 1970 to 2299; {cure}")


def _duration(text: str, mark: str | None) -> float:
    try:
        seconds = to_float(text, mark)
    except ValueError as error:
        raise InvalidEvent("duration, in seconds", str(error)) from None
    return round(parse_duration(seconds, "duration"), 3)
