"""Follows the tutorial and the guides as a reader does, in a shell, on `allot dev`.

Each command of a `console` block must print what the page shows. `...` there stands for any text,
and a time with seconds or a short duration for any other. An allocation's id stands for the real
one that is first printed in its place, also in later commands.
"""

import os
import re
import shlex
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import replace

import pytest
import typer.main

from allot.cli import app
from allot.common.settings import Settings
from allot.local import stack
from allot.local.process import Process
from tests.support.cell import ROOT, LiveCell

PAGES = ["tutorial", "gpu-cluster", "training", "device-lab", "edge-services", "maintenance"]
# These change nothing, and a reader types them later than a test, so they are run until they agree.
READS = re.compile(r"allot (nodes|requests|services|why)\b")
PATIENCE = 120
ALLOCATION = r"\b[0-9a-f]{8}-\d+\b"
CLOCK = r"\b\d\d:\d\d:\d\d\b"
DURATION = r"\b\d+\.\ds\b"


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def blocks(name):
    return re.findall(r"(?s)```(\w+)\n(.*?)```", page(name))


class Reader:
    def __init__(self, cell):
        self.cell, self.allocations = cell, {}
        program = cell.folder / "allot"
        program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m allot "$@"\n')
        program.chmod(0o755)
        cell.variables = {
            "PATH": f"{cell.folder}:{os.environ['PATH']}",
            "HOME": str(cell.folder),
            "XDG_STATE_HOME": str(cell.folder / ".local/state"),
            "TZ": f"NOON{time.gmtime().tm_hour - 12:+}",  # No limit or "tomorrow" meets midnight.
        }

    def follow(self, name):
        for language, block in blocks(name):
            if language == "console":
                for entry in re.split(r"(?m)^\$ ", block)[1:]:
                    self.check(*re.split(r"(?<!\\)\n", entry, maxsplit=1))
            elif block.startswith("allot agent"):
                for line in block.splitlines():
                    self.start_agent(*shlex.split(line)[2:])

    def start_agent(self, flag, config):
        """Root first adds a user to a file that has `run_commands`, as the training guide says."""
        text = (ROOT / config).read_text()
        if os.geteuid() == 0 and "run_commands" in text:
            config = self.cell.folder / (ROOT / config).name
            config.write_text(text + 'user = "nobody"\n')
        self.cell.start("agent", flag, str(config))

    def check(self, command, shown):
        command = re.sub(ALLOCATION, lambda found: self.allocations[found[0]], command)
        pattern, new = self.pattern(shown)
        code = 3 if shown.startswith("pending") else 0
        deadline = time.monotonic() + (PATIENCE if READS.match(command) else 0)
        while True:
            done = self.run(command)
            found = re.fullmatch(pattern, " ".join(done.stdout.split()))
            if found and done.returncode == code:
                self.allocations.update(zip(new, found.groups(), strict=True))
                return
            report = f"$ {command}\n{done.stdout}[exit code {done.returncode}], and not\n{shown}"
            assert time.monotonic() < deadline, report
            time.sleep(0.2)

    def run(self, command):
        return subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            env=stack.environment(self.cell.settings) | self.cell.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )

    def pattern(self, shown):
        """What the output must match, and the page's allocation ids that its groups stand for."""
        varying = rf"( ?\.\.\. ?|{ALLOCATION}|{CLOCK}|{DURATION})"
        pattern, new = "", []
        for part in re.split(varying, " ".join(shown.split())):
            if part.strip() == "...":
                pattern += ".*"
            elif re.fullmatch(CLOCK, part):
                pattern += r"\d\d:\d\d(?::\d\d)?"
            elif re.fullmatch(DURATION, part):
                pattern += r"\d[\d.ms]*"
            elif re.fullmatch(ALLOCATION, part) and part not in self.allocations:
                pattern += f"({ALLOCATION})"
                new.append(part)
            else:
                pattern += re.escape(self.allocations.get(part, part))
        return pattern, new


@pytest.fixture
def dev(tmp_path_factory):
    """The settings of an `allot dev` on free ports, from the file that the tutorial exports."""
    folder = tmp_path_factory.mktemp("dev")
    flags = ["--kafka-port", "0", "--redis-port", "0", "--http-port", "0", "--data-dir", folder]
    flags += ["--broker", os.environ.get("TEST_BROKER", "auto")]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("ALLOT_")}
    command = [sys.executable, "-m", "allot", "dev", *map(str, flags)]
    process = Process("allot dev", command, folder / "dev.log", variables)
    process.start()
    try:
        process.wait_for(lambda: "Ready" in process.output, seconds=600)  # It may download Kafka.
        found = dict(line.split("=") for line in (folder / "env").read_text().splitlines())
        yield Settings(found["ALLOT_KAFKA"], found["ALLOT_REDIS"], "default")
    finally:
        process.stop()


def test_the_commands_print_what_the_pages_show(dev, tmp_path_factory):
    """The pages are followed side by side, each guide in a cell of its own, to share one Kafka.

    It is one test, since each worker that got a page would follow them all.
    """

    def read(name, folder):
        is_guide = name != "tutorial"
        with LiveCell(replace(dev, cell=name) if is_guide else dev, folder) as cell:
            if is_guide:
                cell.serve()
            Reader(cell).follow(name)

    with chdir(ROOT), ThreadPoolExecutor(len(PAGES)) as pool:
        readings = [pool.submit(read, name, tmp_path_factory.mktemp(name)) for name in PAGES]
    for each in readings:
        each.result()


def test_the_tutorial_shows_the_agents_real_file():
    (shown,) = [block for language, block in blocks("tutorial") if language == "toml"]

    assert tomllib.loads(shown) == tomllib.loads((ROOT / "examples/tutorial/node.toml").read_text())


@pytest.mark.parametrize("name", [*PAGES, "agent", "http", "deployment", "coming-from"])
def test_commands_in_the_text_parse(name):
    commands = typer.main.get_command(app).commands

    for line in re.findall(r"`allot ([^`\n]+)`", page(name)):
        verb, *arguments = shlex.split(line.replace("$(mktemp -d)", "FOLDER"))
        command = commands[verb]
        command.make_parser(command.context_class(command)).parse_args(arguments)


def test_the_labs_fence_script_refuses_an_earlier_holder(tmp_path):
    def use(fence):
        command = [ROOT / "examples/ci-farm/fenced.sh", tmp_path / "fence", fence, "echo", "used"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        return done.returncode, done.stdout

    assert [use("9"), use("10"), use("10")] == [(0, "used\n")] * 3
    assert [use("9"), use(""), use("9")] == [(1, "")] * 3
