"""The node's fingerprint, kept current from the machine, the file and discovery."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import structlog

from allot.agent import environment, gpu_names, machine
from allot.agent.config import Block, Config, Source
from allot.agent.discovery import DiscoveryFailed, discover
from allot.agent.disk import DiskOffer
from allot.files.text import BadFile, read_text
from producers.encoding import encode
from scheduler.events.durations import parse_duration
from scheduler.events.errors import InvalidEvent

log = structlog.get_logger()

Fields = dict[str, Any]
T = TypeVar("T")
_DISCOVER_EVERY = 5
_MEASURE_DISK_EVERY = 10.0
_DETECT_EVERY = 60.0
_AMOUNTS = ("countable", "capped-ratio")


class BadGpus(BadFile):
    """The file offers GPUs that cannot be named to CUDA."""


class Fingerprinter:
    """Builds the node's `node` event, and keeps it current.

    `source` and `event` are always the last valid ones. A bad first file raises BadFile.
    `event` lacks the GPUs and what is discovered until the first `refresh`.
    """

    def __init__(self, path: Path | None, has_own_driver: bool = False) -> None:
        self.source = Source(path)
        self.is_complete = False  # Whether the first `refresh` has ended.
        self._has_own_driver = has_own_driver
        self._path, self._last_text = path, self.source.text
        self.disk = DiskOffer()
        self._machine, self._detected_at = machine.detect(with_gpus=False), -math.inf
        self._detecting: asyncio.Future[machine.Machine] | None = None
        self._disk_path: str | None = None
        self._disk_bytes, self._measured_at = 0, -math.inf
        self._discovered: dict[str, Fields] = {}
        self._discover_at: dict[str, float] = {}
        self._logged: dict[str, str] = {}
        self._warned: list[str] = []
        self._logs: Path | None = None
        self.event = self._checked(self.source)

    @property
    def config(self) -> Config:
        return self.source.config

    @property
    def runs_work(self) -> bool:
        return self._runs_work(self.config)

    @property
    def cleans(self) -> bool:
        return bool(self.config.driver_or_default.cleanup)

    @property
    def cleaned_resources(self) -> dict[str, Fields]:
        """The resources whose items are cleaned after each holder."""
        resources = self.event["resources"].items()
        return {name: it for name, it in resources if isinstance(it, dict) and it.get("cleanup")}

    def announce_logs(self, folder: Path) -> None:
        """Adds the folder that has the output of the node's work to the fingerprint."""
        self._logs = folder
        self._rebuild("the folder of logs", self.source)

    async def refresh(self, everything: bool = False, granted_disk: int = 0) -> None:
        """The first call raises BadFile if the GPUs that it finds do not suit the file."""
        await self._detect(everything)
        if everything or time.monotonic() > self._measured_at + _MEASURE_DISK_EVERY:
            await self._measure_disk(granted_disk)
        if self._path is not None:
            await self._reread(self._path)
        if everything:
            self._discover_at.clear()
        blocks = self.config.resources.items()
        await asyncio.gather(*(self._discover(n, b) for n, b in blocks if isinstance(b, Block)))
        self._warn()
        self.is_complete = True

    async def _detect(self, everything: bool) -> None:
        """Reads the machine in a thread. Only the first call and a full refresh wait for it."""
        is_due = everything or time.monotonic() > self._detected_at + _DETECT_EVERY
        if is_due and self._detecting is None:
            self._detecting = _in_thread(machine.detect)
        if self._detecting and (everything or not self.is_complete or self._detecting.done()):
            self._machine = await self._detecting
            self._detecting, self._detected_at = None, time.monotonic()
            self._rebuild("the machine", self.source)

    async def _measure_disk(self, granted: int) -> None:
        path, self._measured_at = self.config.disk_path, time.monotonic()
        try:
            free = await _in_thread(lambda: machine.free_disk(path))
        except InvalidEvent as error:
            self._log_once("the disk", str(self.source.locate(error)))
            return
        self._disk_path, self._disk_bytes = path, self.disk.update(free, granted)
        self._rebuild("the disk", self.source)

    def _runs_work(self, config: Config) -> bool:
        driver = config.driver_or_default
        return self._has_own_driver or bool(driver.command or driver.run_commands)

    def _commands(self, config: Config) -> str | None:
        if not (config.driver and config.driver.run_commands):
            return None
        if self._has_own_driver:
            problem = "has no effect beside an embedded Driver; remove it, or use allot agent"
            raise InvalidEvent("driver.run_commands", problem)
        return "allowed" if config.driver.command else "required"

    def _warn(self) -> None:
        """Logs each warning for the operator when it first applies."""
        wants_gpus = self.config.resources.get("gpu") is not False
        warnings = list(self._machine.gpu_warnings) if wants_gpus else []
        if not self.cleans:
            warnings += [
                f"resources.{name}.cleanup: this agent has no [driver] cleanup, so each item is "
                "cordoned after its first holder; add one, unless another program sends `cleaned`"
                for name in self.cleaned_resources
            ]
        for each in warnings:
            if each not in self._warned:
                log.warning(each)
        self._warned = warnings

    async def _reread(self, path: Path) -> None:
        try:
            if (text := read_text(path)) == self._last_text:
                return
            # An editor may have emptied the file, and not yet written it.
            await asyncio.sleep(0.2)
            if read_text(path) == text:
                self._last_text = text
                if self._rebuild("the file", Source(path)):
                    self._discover_at.clear()
        except BadFile as error:
            self._log_once("the file", str(error))

    async def _discover(self, name: str, block: Block) -> None:
        if block.discover is None or time.monotonic() < self._discover_at.get(name, 0):
            return
        subject, before = f"discover for {name}", self._discovered.get(name, {})
        is_amount = block.capacity is not None or self.event["resources"][name]["kind"] in _AMOUNTS
        # Work can read the environment of this command, as it runs as the same user.
        env = environment.inherited(self.config.driver_or_default.inherit)
        try:
            self._discovered[name] = await discover(
                block.discover, self.source.folder, env, is_amount
            )
            if not self._rebuild(subject, self.source):
                self._discovered[name] = before
        except DiscoveryFailed as error:
            self._log_once(subject, str(error))
        every = parse_duration(block.discover_every or _DISCOVER_EVERY, "discover_every")
        self._discover_at[name] = time.monotonic() + every

    def _rebuild(self, subject: str, source: Source) -> bool:
        """Builds `event` again after `subject` changed. Returns False if the change is refused."""
        try:
            event = self._checked(source)
            if event["id"] != self.event["id"]:
                raise source.locate(InvalidEvent("id", "has changed; restart the agent for that"))
            if self.event.get("reports") and not event.get("reports"):
                problem = "was removed, and its work may still run; drain, and restart the agent"
                raise source.locate(InvalidEvent("driver", problem))
        except BadFile as error:
            if isinstance(error, BadGpus) and not self.is_complete:
                raise
            self._log_once(subject, str(error))
            return False
        self.source, self.event = source, event
        self._logged.pop(subject, None)
        return True

    def _log_once(self, subject: str, problem: str) -> None:
        if self._logged.get(subject) != problem:
            self._logged[subject] = problem
            log.error(f"keeping the last good fingerprint despite {subject}", problem=problem)

    def _checked(self, source: Source) -> Fields:
        try:
            encode(event := self._compose(source.config))
        except InvalidEvent as error:
            raise source.locate(error) from None
        try:
            if self._runs_work(source.config) and "gpu" in event["resources"]:
                gpu_names.check(event["resources"]["gpu"], self._machine.gpus)
        except InvalidEvent as error:
            raise source.locate(error, BadGpus) from None
        return event

    def _compose(self, config: Config) -> Fields:
        is_measured = config.disk_path == self._disk_path
        disk = self._disk_bytes if is_measured else machine.free_disk(config.disk_path)
        resources: Fields = machine.resources(self._machine, disk, config)
        for name, given in config.resources.items():
            if given is False:
                resources.pop(name, None)
            elif isinstance(given, Block):
                resources[name] = _merge(resources.get(name), given, self._discovered.get(name, {}))
            else:
                resources[name] = msgspec.to_builtins(given)
        event = {
            "type": "node",
            "id": self._machine.host if config.id is None else config.id,
            "address": config.address or self._machine.host,
            "site": config.site,
            "ttl": config.ttl,
            "labels": self._machine.labels | config.labels,
            "taints": config.taints,
            "resources": resources,
            "reports": self._runs_work(config) or None,
            "commands": self._commands(config),
            "logs": str(self._logs) if self._logs and self._runs_work(config) else None,
        }
        return {name: value for name, value in event.items() if value is not None}


def _in_thread(function: Callable[[], T]) -> "asyncio.Future[T]":
    """As `asyncio.to_thread`, but a call that hangs does not keep the agent from exiting."""
    future: Future[T] = Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return asyncio.wrap_future(future)


def _merge(found: Fields | None, block: Block, discovered: Fields) -> Fields:
    """Combines a detected resource, its block in the file, and the output of its `discover`."""
    own: Fields = msgspec.to_builtins(block)
    own.pop("discover_every", None)
    is_discovered = own.pop("discover", None) is not None
    own |= discovered if is_discovered else {}
    if (
        found
        and _is_amount(found) == _is_amount(own, _is_amount(found))
        and own.get("kind") != "ratio"
    ):
        return found | own
    merged = {"kind": "countable" if "capacity" in own else "dynamic"} | own
    # A discovered amount is 0 until its `discover` command has answered.
    return {"capacity": 0} | merged if is_discovered and merged["kind"] in _AMOUNTS else merged


def _is_amount(resource: Fields, otherwise: bool = False) -> bool:
    if "kind" in resource:
        return resource["kind"] in _AMOUNTS
    return "capacity" in resource or (otherwise and not resource.keys() & {"items", "ranges"})
