"""`allot run` as a child process, with no Redis in its settings."""

import subprocess
import sys

import psutil

from allot.local import stack


def without_redis(settings):
    return {k: v for k, v in stack.environment(settings).items() if k != "ALLOT_REDIS"}


def start_run(settings, script, *flags, asks=("-r", "phone=1"), variables=None):
    """Starts `allot run` on a shell script. It is given Redis's address only with --attach."""
    env = stack.environment(settings) if "--attach" in asks else without_redis(settings)
    return subprocess.Popen(
        [sys.executable, "-m", "allot", "run", *asks, *flags, "--", "sh", "-c", script],
        env=env | (variables or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def start_attached(settings, script, name, *flags):
    return start_run(settings, script, *flags, asks=("--attach", name))


def ended(run):
    output, errors = run.communicate(timeout=60)
    assert "Traceback" not in errors, errors
    return run.returncode, output, errors


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
