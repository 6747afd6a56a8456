"""Keeping the agent's credentials from its work, which runs as the same user."""

import ctypes
import os
import re
import sys
from pathlib import Path

from allot.agent.files import read_or_empty
from allot.common import process_tree

_PR_SET_DUMPABLE = 4
_URL_PASSWORD = re.compile(rb"://[^/:@\0]*:([^\0]+)@")
_BOUNDS = slice(45, 49)  # The fields of /proc/PID/stat that locate arguments and variables.


def hide() -> None:
    """Closes this process's memory to others, and blanks the secrets that /proc shows.

    The blanking is for work that runs as root, and for arguments, which every user can read.
    """
    if sys.platform != "linux":
        return
    fields = read_or_empty(Path("/proc/self/stat")).rpartition(")")[2].split()
    bounds = list(map(int, fields[_BOUNDS]))
    process_tree.prctl(_PR_SET_DUMPABLE, 0)
    if len(bounds) != 4 or not all(bounds):
        return
    arguments, arguments_end, variables, variables_end = bounds
    for name, value in os.environb.items():
        if name:
            os.unsetenv(name)
            os.putenv(name, value)  # The C library now has a copy of its own.
    ctypes.memset(variables, 0, variables_end - variables)
    for match in _URL_PASSWORD.finditer(ctypes.string_at(arguments, arguments_end - arguments)):
        ctypes.memset(arguments + match.start(1), ord("*"), len(match[1]))
