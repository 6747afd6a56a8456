"""`drain --exec`: the command that is run for each emptied node. No shell reads its words."""

import asyncio
import os
import shlex
import shutil
import sys
from contextlib import suppress

from allot.cli.common import Exit, fail
from scheduler.events.errors import quote

_NODE = "{node}"


def parse(text: str) -> list[str]:
    """Splits the text of --exec into words. Exits unless it is a program with its arguments."""
    try:
        words = shlex.split(text)
    except ValueError:
        fail(f"--exec {quote(text)}: a quote is not closed; close it", Exit.USAGE)
    if not words or shutil.which(words[0]) is None:
        problem = f"there is no program {quote(words[0] if words else '')}"
        fail(f"--exec: {problem}; give one that is on PATH, or its path", Exit.USAGE)
    # As part of a word, such as the script of `sh -c`, a node's name could be read as code.
    if any(_NODE in each and each != _NODE for each in words):
        cure = 'in a script, use "$ALLOT_NODE"'
        fail(f"--exec: {_NODE} must be a word of its own; {cure}", Exit.USAGE)
    return words


async def run(words: list[str], node: str) -> str | None:
    """Runs the command for a node, and returns what went wrong, or None.

    If the call is cancelled, it stops the command and waits for it to end.
    """
    if node.startswith("-") and _NODE in words:
        return f'was not run, as it would read the name as an option; use "$ALLOT_NODE" for {_NODE}'
    try:
        process = await asyncio.create_subprocess_exec(
            *[node if each == _NODE else each for each in words],
            stdin=asyncio.subprocess.DEVNULL,
            stdout=sys.stderr.fileno(),
            env=os.environ | {"ALLOT_NODE": node},
        )
    except OSError as error:
        return f"could not be started: {error.strerror}"
    try:
        code = await process.wait()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
        raise
    if code:
        return f"exited with {code}" if code > 0 else f"was ended by signal {-code}"
    return None
