"""A log is read as text, and a path that a node reports leads to no other file."""

import os
from contextlib import closing

import pytest

from allot.agent.log_bound import drop_middle
from allot.cli.log_file import LogFile, Unreadable


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a-1.log"


def test_escapes_are_spelled_out_and_new_output_follows(path):
    path.write_bytes(b"\x1b]0;title\x07a\tb\xff\r")
    with closing(LogFile(str(path), "a-1")) as log, path.open("ab", buffering=0) as more:
        assert "".join(log.read_new()) == "\\x1b]0;title\\x07a\tb\\xff\n"
        more.write(b"\n\xc3")
        assert "".join(log.read_new()) == ""
        more.write(b"\xa9\n")
        assert "".join(log.read_new()) == "é\n"


def test_a_note_stands_for_the_middle_that_an_agent_dropped(path):
    path.write_bytes(b"a")
    with closing(LogFile(str(path), "a-1")) as log, path.open("ab", buffering=0) as more:
        assert "".join(log.read_new()) == "a"
        more.write(b"b" * (4 * 2**20 - 1))
        drop_middle(more.fileno(), 2 * 2**20)

        first, note, last = "".join(log.read_new()).split("\n")

    assert (first, last) == ("b" * (2**20 - 1), "b" * 2**20)
    assert note == "[allot: 2,097,152 bytes were dropped; raise max_log]"


@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.parametrize("count", [0, 1, 2, 3, 4])
def test_only_the_last_lines_are_kept(path, count, end):
    lines = ["one\n", "x" * 100_000 + "\n", "three" + end]
    path.write_text("".join(lines))

    with closing(LogFile(str(path), "a-1")) as log:
        log.keep_last(count)
        assert "".join(log.read_new()) == "".join(lines[max(3 - count, 0) :])


@pytest.mark.parametrize("make", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_a_link_or_a_pipe_is_refused(path, make):
    (other := path.with_name("other")).write_text("private")
    make(other, path)

    with pytest.raises(Unreadable, match="not a plain file"):
        LogFile(str(path), "a-1")


def test_a_file_with_another_name_is_refused(path):
    path.write_text("private")

    with pytest.raises(Unreadable, match="not named after"):
        LogFile(str(path), "a-2")
