"""Against a `docker` that only records its arguments."""

import json
import subprocess
import sys

import pytest

from tests.support.cell import ROOT

IMAGE = "team/app@sha256:" + "a" * 64


@pytest.fixture
def drive(tmp_path):
    (tmp_path / "docker").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "docker").chmod(0o755)

    def run(image, grants):
        return subprocess.run(
            [sys.executable, ROOT / "examples/agent/docker-driver.py", "team/"],
            input=json.dumps({"allocation": "a-1", "grants": grants}),
            env={"PATH": str(tmp_path), "ALLOT_IMAGE": image},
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

    assert drive(IMAGE, grants).stdout.splitlines() == [
        f"run --rm --name=allot-a-1 --cpu-shares=512 --memory={2**30} --publish=80:80 "
        f"--env=ALLOT_IMAGE {IMAGE}",
        "stop -t 10 allot-a-1",
    ]


@pytest.mark.parametrize("image", ["team/app:latest", "other/" + IMAGE, "--privileged"])
def test_a_request_cannot_choose_another_image(drive, image):
    done = drive(image, {})

    assert (done.returncode, done.stdout) == (1, "")
