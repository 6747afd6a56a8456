"""A log keeps its start and its end, and frees its middle. Real processes, no Kafka."""

import pytest

from allot.agent.config import Source
from allot.files.text import BadFile
from tests.allot.agent.test_commands import driver_in, placed, saved
from tests.allot.agent.test_deadlines import until

MIB = 2**20
FLOOD = f"echo first; yes | head -c {8 * MIB}; echo last"


def is_trimmed(log):
    found = log.stat()
    return found.st_size > 8 * MIB and found.st_blocks * 512 < 3 * MIB


async def test_a_long_log_keeps_its_first_and_last_lines(tmp_path):
    driver = driver_in(tmp_path, max_log="2MiB", output_lines=2)
    work = await driver.start(placed("sh", "-c", f"{FLOOD}; exit 3"))

    assert not await work.wait()

    log = tmp_path / "logs/a-1.log"
    printed = b"first\n" + b"y\n" * (4 * MIB) + b"last\n"
    assert is_trimmed(log)
    assert log.read_bytes() == printed[:MIB] + bytes(6 * MIB) + printed[7 * MIB :]
    assert (work.result()[0], work.output()) == (3, "y\nlast")
    await work.stop()


async def test_a_log_is_bounded_while_its_work_runs(tmp_path):
    driver = driver_in(tmp_path, max_log="2MiB")
    work = await driver.start(placed("sh", "-c", f"{FLOOD}; exec sleep 600"))

    await until(lambda: is_trimmed(tmp_path / "logs/a-1.log"))

    assert work.is_alive
    await work.stop()


@pytest.mark.parametrize("size", [0, 128, "1MiB", "much"])
def test_a_bound_that_is_too_small_or_no_size_is_refused(tmp_path, size):
    with pytest.raises(BadFile, match=r"driver\.max_log"):
        Source(saved(tmp_path, {"command": ["true"], "max_log": size}))
