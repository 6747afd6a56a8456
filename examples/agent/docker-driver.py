"""Runs each allocation as a container, from images under one prefix.

[driver]
command = ["python3", "docker-driver.py", "registry.example/team/"]
teardown = ["python3", "docker-driver.py", "--remove"]
restart_on_resize = true
"""

import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

# Docker refuses to start a container with limits outside these.
LEAST_SHARES, MOST_SHARES = 2, 262_144
LEAST_CPUS = 0.01
LEAST_MEMORY = 6 * 2**20


def limits(grants: dict[str, Any]) -> list[str]:
    flags = []
    if cpu := grants.get("cpu"):
        # A ratio is only a weight. Docker's own default weight is 1024.
        shares = min(max(round(cpu["amount"] * 1024), LEAST_SHARES), MOST_SHARES)
        cpus = min(max(cpu["amount"], LEAST_CPUS), os.cpu_count() or 1)
        flags += [f"--cpu-shares={shares}"] + [f"--cpus={cpus}"] * (cpu["kind"] != "ratio")
    if memory := grants.get("memory"):
        flags += [f"--memory={max(memory['amount'], LEAST_MEMORY)}"]
    if cores := grants.get("cores"):
        flags += [f"--cpuset-cpus={','.join(cores['items'])}"]
    if gpus := grants.get("gpu", {}).get("items"):
        flags += [f'--gpus="device={",".join(gpus)}"']
    else:  # CUDA images ask for every GPU, and get them where NVIDIA's runtime is the default.
        flags += ["--env=NVIDIA_VISIBLE_DEVICES=void"]
    return flags + [f"--publish={port}:{port}" for port in grants.get("port", {}).get("items", ())]


def environment() -> list[str]:
    """Passes on Allot's variables, and mounts the folder of ALLOT_PLACED_FILE.

    The agent replaces that file, so a mount of the file alone would never change.
    """
    placed = Path(os.environ["ALLOT_PLACED_FILE"])
    source = str(placed.parent).replace('"', '""')  # The option is a line of CSV.
    names = [name for name in os.environ if name.startswith("ALLOT_")]
    return [
        f'--mount=type=bind,"source={source}",target=/run/allot,readonly',
        f"--env=ALLOT_PLACED_FILE=/run/allot/{placed.name}",
        *(f"--env={name}" for name in names if name != "ALLOT_PLACED_FILE"),
    ]


def container_name() -> str:
    """A name that is unique on the machine.

    Allocations of two cells can have the same id, so the name also has a digest of the path in
    ALLOT_PLACED_FILE.
    """
    digest = hashlib.sha256(os.environb[b"ALLOT_PLACED_FILE"]).hexdigest()[:8]
    return f"allot-{os.environ['ALLOT_ALLOCATION']}-{digest}"


def run_command(prefix: str) -> list[str]:
    placed, image = json.load(sys.stdin), os.environ["ALLOT_IMAGE"]
    if not (image.startswith(prefix) and re.fullmatch(r"\w[\w./:-]*@sha256:[0-9a-f]{64}", image)):
        sys.exit(f"the image must start with {prefix} and have a sha256 digest")
    options = ["--rm", f"--name={container_name()}", *limits(placed["grants"]), *environment()]
    return ["docker", "run", *options, image]


# `docker run` forwards every signal but SIGKILL. The teardown removes a container that outlives it.
if sys.argv[1] == "--remove":
    os.execvp("docker", ["docker", "rm", "--force", container_name()])
os.execvp("docker", run_command(sys.argv[1]))
