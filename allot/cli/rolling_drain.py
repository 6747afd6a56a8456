"""`drain --where`: drains a set of nodes, a few at a time, and puts each back into use."""

import asyncio
import signal
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import typer

from allot.cli import node_command, output, rolling_record
from allot.cli.common import fail
from allot.cli.drain_progress import DrainProgress
from allot.cli.drain_reporter import LOOK_EVERY
from allot.cli.rolling_record import ProgressFile
from allot.client.client import Client
from allot.common.settings import Settings
from allot.common.tasks import cancel, race
from allot.common.transport import CellStore
from scheduler.store.errors import StoreAway
from scheduler.store.restore import restore_to_read

HOW_TO_RESUME = "nodes that were drained stay so, and the same command goes on from here"


@dataclass(frozen=True)
class RollingOptions:
    """The flags of a rolling drain."""

    where: Mapping[str, str]
    at_a_time: int
    drain: dict[str, Any]  # The event, without its `id`.
    command: list[str] | None
    start_over: bool
    as_json: bool


async def roll_through(client: Client, settings: Settings, options: RollingOptions) -> None:
    """Drains the nodes that have the labels, in turn. Exits 1 unless every node is done."""
    # SIGTERM stops the commands that are running, as Ctrl-C does.
    asyncio.get_running_loop().add_signal_handler(
        signal.SIGTERM, signal.raise_signal, signal.SIGINT
    )
    store = settings.cell_store()
    try:
        cell = restore_to_read(await store.snapshot(outbox=False))[0]
        wanted = options.where.items()
        nodes = sorted(n.id for n in cell.nodes.values() if wanted <= n.fingerprint.labels.items())
        if not nodes:
            labels = " and ".join(f"{name}={value}" for name, value in wanted)
            fail(f"--where: no node has {labels}; allot nodes NODE shows a node's labels")
        with rolling_record.opened(
            settings.cell, cell.incarnation, options.where, start_over=options.start_over
        ) as record:
            problem = await RollingDrain(client, store, options, record, nodes).run()
    finally:
        await store.close()
    if problem:
        fail(problem)


class RollingDrain:
    def __init__(
        self,
        client: Client,
        store: CellStore,
        options: RollingOptions,
        record: ProgressFile,
        nodes: list[str],
    ) -> None:
        self._client, self._store, self._options = client, store, options
        self._record, self._nodes = record, nodes
        left = [each for each in nodes if record.stages.get(each) != "done"]
        # The nodes that an earlier run has taken out of use come first.
        self._queue = deque(sorted(left, key=lambda each: each not in record.stages))
        self._skipped: list[str] = []
        self._problems: list[str] = []
        self._stop = asyncio.Event()

    async def run(self) -> str | None:
        """Takes each node in turn. Returns None if all are done, or else why some are not."""
        if self._record.stages:
            self._say(None, "resumed", "going on with an earlier run; --start-over would forget it")
        workers = min(self._options.at_a_time, len(self._queue))
        tasks = [asyncio.create_task(self._take_nodes()) for _ in range(workers)]
        try:
            await asyncio.gather(*tasks)
        except Exception:
            self._stop.set()  # A server that is away is no reason to cut a command short.
            await asyncio.wait(tasks)
            raise
        finally:
            await cancel(*tasks)
        if self._problems:
            return f"stopped, because {'; '.join(self._problems)}; {HOW_TO_RESUME}"
        if self._skipped:
            names = output.listing(self._skipped, 10)
            return f"left out {names}; once they are ready, the same command does only those"
        self._record.remove()
        self._say(None, "finished", "all nodes are done")
        return None

    async def _take_nodes(self) -> None:
        while self._queue and not self._stop.is_set():
            node = self._queue.popleft()
            status = await self._status(node)
            is_begun = node in self._record.stages and status not in (None, "cordoned")
            if status != "ready" and not is_begun:
                # To put it back into use would undo somebody else's cordon.
                self._skipped.append(node)
                self._say(node, "skipped", f"{node} is left out, as it is {status or 'gone'}")
            elif await self._drain_and_run(node) and await self._put_back(node):
                self._record.note(node, "done")
                self._say(node, "done", f"{node} is done")

    async def _drain_and_run(self, node: str) -> bool:
        """Empties a node and runs the command, unless an earlier run did. Returns True if done."""
        command, stage = self._options.command, self._record.stages.get(node)
        if stage == "serviced" or (stage == "emptied" and command is None):
            return True
        self._record.note(node, "draining")
        await race(self._empty(node), self._stop.wait())
        if self._stop.is_set():
            return False
        if command is None:
            self._record.note(node, "emptied")
            return True
        self._say(node, "running", f"running the command for {node}")
        if problem := await node_command.run(command, node):
            self._stop_for(node, f"the command for {node} {problem}")
            return False
        self._record.note(node, "serviced")
        return True

    async def _empty(self, node: str) -> None:
        drain, as_json = self._options.drain | {"id": node}, self._options.as_json
        try:
            await DrainProgress(self._client, self._store, drain, as_json, f"{node}: ").run()
        except typer.Exit:
            self._stop_for(node, f"the drain of {node} did not empty it")

    async def _put_back(self, node: str) -> bool:
        """Uncordons a node whose command succeeded. Returns True once the node takes work."""
        if self._record.stages[node] == "serviced":
            is_up = await self._await_status(
                node, lambda status: status != "down", "to come back up"
            )
            if is_up and await self._status(node) == "draining":
                await self._client.apply([{"type": "uncordon", "id": node}])
        cure = f"to be ready; allot uncordon {node} puts it back into use"
        return await self._await_status(node, lambda status: status in ("ready", None), cure)

    async def _await_status(
        self, node: str, is_met: Callable[[str | None], bool], what: str
    ) -> bool:
        """Waits for a node's status. Returns False if the run stops first."""
        has_said = False
        while not is_met(await self._status(node)):
            if self._stop.is_set():
                return False
            if not has_said:
                self._say(node, "waiting", f"waiting for {node} {what}")
            has_said = True
            await asyncio.sleep(LOOK_EVERY)
        return True

    async def _status(self, node: str) -> str | None:
        """Returns a node's status, or None if it was removed. Waits while Redis is away."""
        while True:
            with suppress(StoreAway):
                stored = await self._store.field(f"node:{node}", "status")
                return stored.decode() if stored else None
            await asyncio.sleep(LOOK_EVERY)

    def _stop_for(self, node: str, problem: str) -> None:
        """Records a problem, after which no node or command is begun. Running commands go on."""
        self._problems.append(problem)
        self._stop.set()
        self._say(node, "failed", problem)

    def _say(self, node: str | None, status: str, text: str) -> None:
        done = sum([self._record.stages.get(each) == "done" for each in self._nodes])
        if self._options.as_json:
            view = {"type": "rolling_drain", "status": status, "message": text, "id": node}
            output.say_json(view | {"done": done, "nodes": len(self._nodes)}, compact=True)
        else:
            output.say(f"[{done:,} of {len(self._nodes):,} nodes] {text}")
