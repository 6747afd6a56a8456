"""The events in a file, each checked as the scheduler would check it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from allot.files import folders, philly
from allot.files.csv_table import find_columns
from allot.files.documents import format_of, line_of, parse
from allot.files.matrix import read_matrix
from allot.files.text import BadFile, name_of, read_text
from producers.encoding import encode
from scheduler.events.errors import InvalidEvent
from scheduler.events.reading import conform_event
from scheduler.specs.request_updates import check_field

_BEFORE_THE_ZONE = re.compile(r"(?<=:[0-9]{2})(\.[0-9]+)? +(?=Z$|[+-][0-9]{2}:[0-9]{2}$)")


def read_events(paths: Iterable[Path]) -> list[dict[str, Any]]:
    """The events of files in the order given, and of folders in an order that can be applied."""
    events = []
    for path in paths:
        if folders.is_folder(path):
            files = folders.list_folder(path).read
            events += folders.in_order([event for each in files for event in _read(each)])
        else:
            events += _read(path)
    return events


def _read(path: Path) -> list[dict[str, Any]]:
    name, text = name_of(path), read_text(path)
    form = format_of(path.suffix, text)
    if form == "csv" and find_columns(text[:4096], name, philly.COLUMNS):
        raise BadFile(name, None, "has jobs, not events; replay it with allot simulate --jobs")
    documents = list(read_matrix(text, name)) if form == "csv" else parse(text, form, name)
    if not documents:
        raise BadFile(name, None, 'has no events; give at least one object with a "type"')
    events = []
    for (line, written), following in zip(documents, [*documents[1:], None], strict=True):
        try:
            encode(event := _with_typed_update(_with_tight_zones(conform_event(written))))
        except InvalidEvent as error:
            found = line if form == "csv" else line_of(text, line, error.field)
            is_inside = following is None or found < following.line
            raise BadFile(name, found if is_inside else line, str(error)) from None
        events.append(event)
    return events


def _with_typed_update(event: dict[str, Any]) -> dict[str, Any]:
    """Reads what an `update` sets as the same fields of an `allocate` would be read."""
    if event["type"] != "update" or not event.get("set"):
        return event
    for name in event["set"]:
        check_field("set", name)
    given = {name: value for name, value in event["set"].items() if value is not None}
    try:
        typed = _with_tight_zones(conform_event(given | {"type": "allocate", "id": event["id"]}))
    except InvalidEvent as error:
        raise InvalidEvent("set", str(error)) from None
    return event | {"set": {name: typed.get(name) for name in event["set"]}}


def _with_tight_zones(event: dict[str, Any]) -> dict[str, Any]:
    """Drops the space that a YAML timestamp may have before its zone, and RFC 3339 may not."""
    for field in ("start_at", "until"):
        if event.get(field):
            event[field] = _BEFORE_THE_ZONE.sub(r"\1", event[field])
    return event
