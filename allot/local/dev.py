"""`allot dev`: the stack in the foreground."""

import fcntl
import shlex
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import uvloop

from allot.common.quiet import quieten_libraries
from allot.common.settings import Settings
from allot.local import stack
from allot.local.process import HOST, Process, SetupFailed, free_port
from allot.local.tools import say
from consumers.topics import ensure_topics

_USUAL_HTTP_PORT = 8080


class DevOptions(NamedTuple):
    kafka_port: int
    redis_port: int
    http_port: int | None
    scheduler: bool
    serve_flags: list[str]
    broker: str
    cell: str


def run_dev(folder: Path, options: DevOptions) -> None:
    with suppress(KeyboardInterrupt), ExitStack() as parts:
        env_file = _lock_folder(folder, parts)
        say("Starting Kafka and Redis")
        servers = parts.enter_context(
            stack.running(folder.resolve(), options.kafka_port, options.redis_port, options.broker)
        )
        settings = servers.settings(options.cell)
        quieten_libraries()
        uvloop.run(ensure_topics(settings.broker, settings.topics.all, always_create=True))
        children: list[Process] = [servers.redis]
        children += [servers.kafka] if isinstance(servers.kafka, Process) else []
        lines = [f"Kafka  {settings.kafka}", f"Redis  {settings.redis}"]
        if options.scheduler:
            http = f"{HOST}:{_http_port(options.http_port)}"
            flags = ("--http", http, *options.serve_flags)
            log = folder / "scheduler.log"
            children.append(parts.enter_context(stack.leading(settings, log, *flags)))
            lines.append(f"Page   http://{http}/")
        _write_env(env_file, settings)
        parts.callback(env_file.unlink, missing_ok=True)
        lines += [f"Logs   {folder}", f"Shell  export $(cat {shlex.quote(str(env_file))})"]
        print(*lines, "Ready. Ctrl-C stops it.", sep="\n", flush=True)
        _watch(children)


def _lock_folder(folder: Path, parts: ExitStack) -> Path:
    """Locks the data folder against a second `allot dev`, and returns its env file's path."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = parts.enter_context((folder / "lock").open("w"))
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SetupFailed(f"another allot dev uses {folder}; give another --data-dir") from None
    (folder / "env").unlink(missing_ok=True)
    return folder / "env"


def _http_port(wanted: int | None) -> int:
    if wanted is None:
        with suppress(SetupFailed):
            return free_port(_USUAL_HTTP_PORT)
    return free_port(wanted or 0, "--http-port")


def _write_env(path: Path, settings: Settings) -> None:
    """Writes the file of ALLOT_* variables atomically, since scripts wait for it."""
    cell = "" if settings.cell == "default" else f"ALLOT_CELL={settings.cell}\n"
    draft = path.with_suffix(".new")
    draft.write_text(f"ALLOT_KAFKA={settings.kafka}\nALLOT_REDIS={settings.redis}\n{cell}")
    draft.rename(path)


def _watch(children: list[Process]) -> None:
    """Reports each server that ends. None is restarted, so a fault can be tried by killing one."""
    while children:
        time.sleep(0.5)
        for child in [each for each in children if each.exit_code is not None]:
            say(f"{child.name} has ended with code {child.exit_code}; see {child.log}")
            children.remove(child)
    raise SetupFailed("every server has ended")
