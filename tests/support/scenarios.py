"""Plays the cases in tests/scenarios/*.txt. A case starts at a line "== title".

    > TYPE NAME {fields}    a second passes, and this event is sent; "+" adds one to its batch
    < TYPE NAME {fields}    the next published event has at least these fields; "~text" is a part
    wait SECONDS            time passes; it is 10:00:00 at first
    until HH:MM:SS          the same, up to that time of the first day
    restart SECONDS         the scheduler is away that long, and loads the cell from its store
    ? KEY FIELD VALUE       a hash in Redis has this; "-" is no value
    = REQUEST {node: n}     how many of its instances each node has

"x3" after ">" or "<" repeats the line, with # as the number. @HH:MM:SS is that time. Every
event must be expected. "< ..." passes over the rest.
"""

import re
from collections import Counter
from copy import deepcopy
from datetime import datetime
from functools import cache
from itertools import takewhile
from pathlib import Path

import pytest
from ruamel.yaml import YAML

LINE = re.compile(r"([<>+])(?: x(\d+))? (\S+)(?: ([^\s{]+))? *(\{.*\})?")
SENT_NAME = {"quota": "tenant", "remove_quota": "tenant", "started": "allocation"}
SENT_NAME |= dict.fromkeys(("service", "pool", "remove_service", "remove_pool"), "name")
SENT_NAME |= {"exited": "allocation", "cleaned": "allocation"}
yaml = YAML(typ="safe", pure=True)
parse_once = cache(yaml.load)  # Each case is played several times, and many lines are alike.


def cases():
    for path in sorted((Path(__file__).parents[1] / "scenarios").glob("*.txt")):
        for case in re.split(r"(?m)^== ", path.read_text())[1:]:
            title, *lines = re.sub(r"\n +", " ", case).splitlines()
            yield pytest.param([n for n in lines if n and n[0] != "#"], id=f"{path.stem}: {title}")


def events_in(line):
    _, times, kind, name, fields = LINE.fullmatch(line).groups()
    for number in range(int(times or 1)):
        text = (fields or "{}").replace("#", str(number))
        text = re.sub(r"@([\d:]{8})", r'"2026-01-05T\1.000Z"', text)
        yield kind, name and name.replace("#", str(number)), deepcopy(parse_once(text))


def to_send(line):
    return [
        {"type": kind} | ({SENT_NAME.get(kind, "id"): name} if name else {}) | fields
        for kind, name, fields in events_in(line)
    ]


def matches(actual, expected):
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(matches(actual.get(key), value) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(actual) == len(expected) and all(map(matches, actual, expected))
    if isinstance(expected, str) and expected.startswith("~"):
        return expected[1:] in actual
    return actual == expected


class Player:
    def __init__(self, rig):
        self.rig, self.unread = rig, []

    def act(self, line, batch):
        assert self.unread == [], f"unexpected before: {line}"
        word, _, rest = line.partition(" ")
        if word == "until":
            moment = datetime.fromisoformat(f"2026-01-05T{rest}Z").timestamp()
            word, rest = "wait", moment - self.rig.now
        if word == "restart":
            self.rig.now += float(rest)
            self.rig.reload()
        published = self.rig.wait(
            float(rest) if word == "wait" else 0 if word == "restart" else 1, 0.5
        )
        self.unread += [*published, *self.rig.send(*batch)]
        self.rig.check()

    def expect(self, line):
        if line == "< ...":
            self.unread.clear()
            return
        for kind, name, fields in events_in(line):
            assert self.unread, f"nothing more was published: {line}"
            event = self.unread.pop(0)
            subject = event.get("request") or event.get("node")
            assert (event["type"], name and subject) == (kind, name), f"{line}\n{event}"
            assert matches(event, fields), f"{line}\n{event}"

    def inspect(self, line):
        word, subject, rest = line.split(" ", 2)
        if word == "?":
            field, value = rest.split(" ", 1)
            assert (self.rig.field(subject, field) or "-") == value, line
        else:
            running = self.rig.cell.requests[subject].allocations.values()
            assert Counter(each.node.id for each in running) == yaml.load(rest), line


def play(rig, lines):
    player = Player(rig)
    for number, line in enumerate(lines):
        if line[0] == "<":
            player.expect(line)
        elif line[0] in "?=":
            player.inspect(line)
        elif line[0] != "+":
            joined = [line, *takewhile(lambda each: each[0] == "+", lines[number + 1 :])]
            player.act(
                line, [e for each in joined for e in to_send(each)] if line[0] == ">" else []
            )
    assert player.unread == []
