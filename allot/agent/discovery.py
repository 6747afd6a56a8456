"""Running an operator's `discover` command, and reading what it lists."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from scheduler.events.errors import clip
from scheduler.events.limits import EVENT_BYTES

_DEADLINE = 10.0


class DiscoveryFailed(Exception):
    pass


async def discover(
    command: list[str], folder: Path, env: dict[str, str], is_amount: bool
) -> dict[str, Any]:
    """Runs the command, and returns a resource's fields from its output.

    The output is JSON, a quantity, or one item's id on each line.
    """
    text = (await _output(command, folder, env)).strip()
    if not text.startswith(("[", "{")):
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        return {"capacity": text} if is_amount else {"items": lines}
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DiscoveryFailed(f"its output is not valid JSON: {error}") from None
    return value if isinstance(value, dict) else {"items": value}


async def _output(command: list[str], folder: Path, env: dict[str, str]) -> str:
    try:
        child = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            cwd=folder,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        raise DiscoveryFailed(f"{clip(command[0])} cannot be run: {error.strerror}") from None
    try:
        async with asyncio.timeout(_DEADLINE):
            output = b""
            while child.stdout and (more := await child.stdout.read(65536)):
                if len(output := output + more) > EVENT_BYTES:
                    raise DiscoveryFailed("it printed over 512KiB")
            if code := await child.wait():
                raise DiscoveryFailed(f"it exited with code {code}")
    except TimeoutError:
        raise DiscoveryFailed(f"it ran for over {_DEADLINE:g} s") from None
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    return output.decode("utf-8-sig", errors="replace")
