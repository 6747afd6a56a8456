"""Against a `docker` that only records its arguments."""

import csv
import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.cell import ROOT

IMAGE = "team/app@sha256:" + "a" * 64


@pytest.fixture
def drive(tmp_path):
    (tmp_path / "docker").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "docker").chmod(0o755)

    def run(image, grants, placed="/state/a-1/placed.json", argument="team/"):
        own = {"ALLOT_ALLOCATION": "a-1", "ALLOT_IMAGE": image, "ALLOT_PLACED_FILE": placed}
        return subprocess.run(
            [sys.executable, ROOT / "examples/agent/docker-driver.py", argument],
            input=json.dumps({"allocation": "a-1", "grants": grants}),
            env={"PATH": str(tmp_path)} | own,
            capture_output=True,
            text=True,
        )

    return run


def test_grants_become_limits(drive):
    grants = {
        "cpu": {"kind": "ratio", "amount": 0.5},
        "memory": {"amount": 2**30},
        "port": {"items": ["80"]},
    }

    calls = drive(IMAGE, grants).stdout

    name = name_in(calls)
    assert calls.splitlines() == [
        f"run --rm --name={name} --cpu-shares=512 --memory={2**30} "
        "--env=NVIDIA_VISIBLE_DEVICES=void --publish=80:80 "
        '--mount=type=bind,"source=/state/a-1",target=/run/allot,readonly '
        "--env=ALLOT_PLACED_FILE=/run/allot/placed.json "
        f"--env=ALLOT_ALLOCATION --env=ALLOT_IMAGE {IMAGE}",
    ]


def name_in(calls):
    return re.search(r"--name=(allot-a-1\S*)", calls)[1]


def test_the_teardown_removes_the_container_of_its_own_agent(drive):
    name = name_in(drive(IMAGE, {}).stdout)

    assert drive(IMAGE, {}, argument="--remove").stdout == f"rm --force {name}\n"
    assert name_in(drive(IMAGE, {}, "/other/a-1/placed.json").stdout) != name


@pytest.mark.parametrize(
    ("cpu", "flags"),
    [(0.001, "--cpu-shares=2 --cpus=0.01"), (9999, f"--cpu-shares=262144 --cpus={os.cpu_count()}")],
)
def test_limits_stay_within_dockers_bounds(drive, cpu, flags):
    grants = {"cpu": {"kind": "capped-ratio", "amount": cpu}, "memory": {"amount": 2**20}}

    assert f" {flags} --memory={6 * 2**20} " in drive(IMAGE, grants).stdout


def test_an_odd_folder_is_one_field_of_the_mount(drive):
    mount = re.search(r"--mount=(\S+)", drive(IMAGE, {}, '/a,b:"c/placed.json').stdout)[1]

    assert next(csv.reader([mount]))[1] == 'source=/a,b:"c'


@pytest.mark.parametrize("image", ["team/app:latest", "other/" + IMAGE, "--privileged"])
def test_a_request_cannot_choose_another_image(drive, image):
    done = drive(image, {})

    assert (done.returncode, done.stdout) == (1, "")
