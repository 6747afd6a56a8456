"""Shims that serve one allocation after another. Real processes, no Kafka."""

import os
import shutil

import psutil
import pytest
from msgspec.structs import replace

from allot.agent import launcher, strays
from tests.allot.agent.test_commands import driver_in, placed
from tests.allot.agent.test_deadlines import runs, until


async def output_of(driver, folder, name, script, **fields):
    work = await driver.start(replace(placed("sh", "-c", script), allocation=name, **fields))
    assert await work.wait()
    await work.stop()
    return (folder / f"logs/{name}.log").read_text()


async def idle_shim(driver, folder):
    """Returns its inner and outer process."""
    inner = psutil.Process(int(await output_of(driver, folder, "first", "echo $PPID")))
    return [inner, inner.parent()]


async def test_the_next_allocation_gets_the_shim_and_nothing_of_the_last(tmp_path):
    driver = driver_in(tmp_path)
    script = "echo $PPID ${ALLOT_SITE-none} $ALLOT_ALLOCATION; ls /proc/$$/fd"

    first = await output_of(driver, tmp_path, "a-1", script, site="lab")
    second = await output_of(driver, tmp_path, "a-2", script)

    shim = first.split()[0]
    assert first.split() == [shim, "lab", "a-1", "0", "1", "2"]
    assert second.split() == [shim, "none", "a-2", "0", "1", "2"]
    assert not [each for each in strays.folders().values() if each.is_relative_to(tmp_path)]


async def test_variables_that_do_not_fit_a_sockets_buffer_arrive(tmp_path):
    driver = driver_in(tmp_path, env={f"V{i}": "x" * 100_000 for i in range(5)})

    assert await output_of(driver, tmp_path, "a-1", "echo ${#V4}") == "100000\n"


@pytest.mark.parametrize("which", [0, 1], ids=["inner", "outer"])
async def test_an_idle_shim_that_was_killed_is_passed_over(tmp_path, which):
    shim = await idle_shim(driver := driver_in(tmp_path), tmp_path)

    shim[which].kill()
    await until(lambda: not any(map(runs, shim)))

    assert await output_of(driver, tmp_path, "a-2", "echo ran") == "ran\n"


async def test_an_idle_shim_ends_with_its_agent(tmp_path):
    shim = await idle_shim(driver_in(tmp_path), tmp_path)

    await until(lambda: not any(map(runs, shim)))


async def test_work_with_no_folder_and_no_variables_is_found_by_its_shim(tmp_path):
    shim = await idle_shim(driver := driver_in(tmp_path), tmp_path)
    work = await driver.start(placed("env", "-i", "sleep", "600"))
    process = psutil.Process(work.number("group"))
    await until(lambda: process.name() == "sleep")
    assert process.parent() == shim[0]
    shutil.rmtree(tmp_path / "work")

    await driver_in(tmp_path).recover()

    assert not runs(process)
    await work.stop()


async def test_only_the_last_logs_stay_in_the_state_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "_OLD_LOGS_KEPT", 2)
    await output_of(driver_in(tmp_path), tmp_path, "of-an-earlier-agent", "true")
    running = await (driver := driver_in(tmp_path)).start(placed("sleep", "600"))

    for name in "bcd":
        await output_of(driver, tmp_path, name, "true")

    assert sorted(os.listdir(tmp_path / "logs")) == ["a-1.log", "c.log", "d.log"]
    assert os.listdir(tmp_path / "work") == ["a-1"]
    await running.stop()


async def test_the_driver_does_not_get_the_shim_of_a_command(tmp_path):
    driver = driver_in(tmp_path, command=["grep", "NoNewPrivs", "/proc/self/status"])
    before = await output_of(driver, tmp_path, "a-1", "", command=())

    await idle_shim(driver, tmp_path)

    assert await output_of(driver, tmp_path, "a-2", "", command=()) == before
