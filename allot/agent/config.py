"""The agent's file: the fields of a `node` event, and sections of its own."""

import shutil
import signal
from pathlib import Path
from typing import Any

import msgspec
from msgspec import field

from allot.agent import command_user, log_bound
from allot.common.settings import split_address
from allot.files.documents import format_of, line_of, parse
from allot.files.text import BadFile, read_text
from scheduler.events import inbound, outbound
from scheduler.events.durations import parse_duration, parse_ttl
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.inbound import Duration, Part, Quantity, Text
from scheduler.events.limits import check_range
from scheduler.events.log_files import OUTPUT_LINES
from scheduler.events.quantities import ONE, parse_quantity
from scheduler.events.shapes import conform
from scheduler.specs.network import parse_end

_MOST_CLEANUPS = 256
_NOTICE_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


class Block(Part):
    """A resource in the agent's file. Fields that it omits come from what was detected."""

    kind: inbound.Kind | None = None
    capacity: Quantity | None = None
    items: list[Text | inbound.Item] | None = None
    ranges: list[tuple[int, int]] | None = None
    static_ranges: list[tuple[int, int]] | None = None
    shareable: bool | None = None
    cleanup: bool | None = None
    cleanup_timeout: Duration | None = None
    discover: list[str] | None = None
    discover_every: Duration | None = None


class Reserve(Part):
    cpu: Quantity = 0
    memory: Quantity = 0
    disk: Quantity = 0


class DriverSection(Part):
    command: list[str] | None = None
    run_commands: bool = False
    user: str | None = None
    output_lines: int = 10
    max_log: Quantity = "1GiB"
    teardown: list[str] | None = None
    cleanup: list[str] | None = None
    cleanup_timeout: Duration | None = None
    max_cleanups: int = 16
    grace: Duration = 10
    notice_signal: str = "SIGTERM"
    env: dict[str, str] = {}
    inherit: list[str] = []
    ready_port: str | None = None
    ready_after: Duration = 5
    restart_on_resize: bool = False


class Peer(inbound.Place, kw_only=True):
    address: str
    bandwidth_mbps: float | None = None


class Measure(Part):
    listen: str | int | None = None
    every: Duration = 10
    peers: list[Peer] = []


class Config(Part):
    type: str = "node"
    id: str | None = None
    address: str | None = None
    site: str | None = None
    ttl: Duration | None = 30
    labels: dict[str, Text] = {}
    taints: list[str] = []
    resources: dict[str, Quantity | bool | list[Text | inbound.Item] | Block] = {}
    reserve: Reserve = field(default_factory=Reserve)
    disk_path: str = "/"
    state_dir: str | None = None
    driver: DriverSection | None = None
    measure: Measure = field(default_factory=Measure)

    @property
    def driver_or_default(self) -> DriverSection:
        return self.driver or DriverSection()


class Source:
    """A config with the text that it came from, to say where a mistake is."""

    def __init__(self, path: Path | None) -> None:
        self._name = str(path or "the agent's settings")
        self.text = read_text(path) if path else ""
        self.folder = path.absolute().parent if path else Path.cwd()
        form = format_of(path.suffix if path else "", self.text)
        documents = parse(self.text, form, self._name) if self.text.strip() else []
        if len(documents) > 1:
            raise BadFile(self._name, documents[1].line, "describes a second node; keep one")
        try:
            self.config = _convert(documents[0].value if documents else {})
            if self.config.driver:
                _check_driver(self.config.driver, self.folder)
        except InvalidEvent as error:
            raise self.locate(error) from None

    def locate(self, error: InvalidEvent, kind: type[BadFile] = BadFile) -> BadFile:
        return kind(self._name, line_of(self.text, 1, error.field), str(error))


def parse_notice_signal(text: str) -> signal.Signals:
    """Reads a signal's name, in either case, with or without its "SIG"."""
    name = "SIG" + text.upper().removeprefix("SIG")
    if name not in _NOTICE_SIGNALS:
        problem = f"{quote(text)} cannot give notice; use one of {', '.join(_NOTICE_SIGNALS)}"
        raise InvalidEvent("driver.notice_signal", problem)
    return signal.Signals[name]


def parse_max_log(size: Quantity) -> int:
    """Returns the number of bytes."""
    most = parse_quantity(size, "driver.max_log", "disk") // ONE
    if most < log_bound.SMALLEST:
        raise InvalidEvent("driver.max_log", f"{quote(size)} is too small; give at least 2MiB")
    return most


def _convert(document: Any) -> Config:
    config = msgspec.json.decode(outbound.encode(conform(document, Config)), type=Config)
    if config.type != "node":
        raise InvalidEvent("type", 'is not "node"; remove it')
    for name in Reserve.__struct_fields__:
        parse_quantity(getattr(config.reserve, name), f"reserve.{name}", name)
    for name, block in config.resources.items():
        _check_block(block, f"resources.{name}")
    _check_measure(config.measure)
    return config


def _check_block(block: object, path: str) -> None:
    if block is True:
        raise InvalidEvent(
            path, "is true; give a resource, or false to leave out one that was found"
        )
    if isinstance(block, Block) and block.discover is not None:
        _check_command(block.discover, f"{path}.discover")
        parse_ttl(block.discover_every, f"{path}.discover_every")
    elif isinstance(block, Block) and block.discover_every is not None:
        raise InvalidEvent(f"{path}.discover_every", "needs a discover command; add one")


def _check_command(command: list[str], path: str) -> None:
    if not command or not command[0] or any("\0" in word for word in command):
        raise InvalidEvent(path, 'names no program; write it like ["./run", "--flag"]')


def _check_driver(driver: DriverSection, folder: Path) -> None:
    parse_duration(driver.grace, "driver.grace")
    parse_duration(driver.ready_after, "driver.ready_after")
    parse_notice_signal(driver.notice_signal)
    parse_max_log(driver.max_log)
    check_range(driver.max_cleanups, "driver.max_cleanups", 1, _MOST_CLEANUPS)
    check_range(driver.output_lines, "driver.output_lines", 0, OUTPUT_LINES)
    _check_what_it_runs(driver)
    if driver.cleanup_timeout is not None:
        field = "driver.cleanup_timeout"
        if driver.cleanup is None:
            raise InvalidEvent(field, "needs a cleanup command; add one")
        if not parse_duration(driver.cleanup_timeout, field):
            raise InvalidEvent(field, "0 would stop every cleanup at once; give more")
    if driver.teardown is not None and driver.command is None:
        raise InvalidEvent("driver.teardown", "needs a command; add one")
    for name in driver.inherit:
        if not name or "=" in name:
            problem = f"{quote(name)} is not a variable's name; set a value in driver.env"
            raise InvalidEvent("driver.inherit", problem)
        if name == "ALLOT_TOKEN":
            problem = "work never gets the agent's own ALLOT_TOKEN; set another in driver.env"
            raise InvalidEvent("driver.inherit", problem)
    for name in ("command", "teardown", "cleanup"):
        if (command := getattr(driver, name)) is not None:
            _check_command(command, f"driver.{name}")
            _check_program(command[0], f"driver.{name}", folder, driver.env.get("PATH"))


def _check_what_it_runs(driver: DriverSection) -> None:
    if driver.run_commands:
        command_user.find(driver.user)
    elif driver.user is not None:
        problem = "is only for the commands of requests; add run_commands = true, or remove it"
        raise InvalidEvent("driver.user", problem)
    elif driver.command is None and driver.cleanup is None and not driver.inherit:
        problem = "is required, unless there is a cleanup or run_commands is true; add it"
        raise InvalidEvent("driver.command", problem)


def _check_program(program: str, field: str, folder: Path, path: str | None) -> None:
    if not shutil.which(folder / program if "/" in program else program, path=path):
        problem = f"{quote(program)} is missing or not executable; give its path from this file"
        raise InvalidEvent(field, problem)


def _check_measure(measure: Measure) -> None:
    parse_ttl(measure.every, "measure.every")
    if measure.listen is not None:
        split_address(measure.listen, "measure.listen")
    for i, peer in enumerate(measure.peers):
        parse_end(peer, f"measure.peers[{i}]")
        split_address(peer.address, f"measure.peers[{i}].address")
        if not 0 <= (peer.bandwidth_mbps or 0) <= 1e12:
            raise InvalidEvent(f"measure.peers[{i}].bandwidth_mbps", "give a number from 0 to 1e12")
