"""Running an earlier release in place of this tree, to compare the two."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

RELEASE = "70ca85f"


@contextmanager
def running_release(commit: str | None) -> Iterator[None]:
    """Makes each `allot` process that starts in the block run that commit, or this tree if None."""
    # The release rejects events that name a user, so the login name is hidden in both runs.
    with patch("getpass.getuser", side_effect=KeyError), _importing(commit):
        yield


@contextmanager
def _importing(commit: str | None) -> Iterator[None]:
    if commit is None:
        yield
        return
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        before = dict(os.environ)
        os.environ.update(PYTHONPATH=folder, PYTHONSAFEPATH="1")
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
