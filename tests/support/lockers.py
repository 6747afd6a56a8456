"""Holders of every kind, each of which takes an exclusive file lock on the devices of its grant.

The kernel keeps a lock for as long as any process has its file open, so a lock that is found
taken shows that an earlier holder has not wholly stopped.
"""

import asyncio
import fcntl
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random
from threading import Event, Thread

import allot
from tests.support.borrowing import without_redis
from tests.support.cell import whole_lines

# Its worker is in a session of its own, and is slow to obey SIGTERM. A "brief" one ends by itself.
HOLD = """
cd "$(dirname "$0")"
note() { flock -n $1 && what=held || what=taken
    echo "$what $2 $ALLOT_FENCE $ALLOT_ALLOCATION" >> notes; }
exec 8>"lock-$ALLOT_RESOURCE_BOARD"; note 8 "$ALLOT_RESOURCE_BOARD"
if [ -n "$ALLOT_POOL_SEAT" ]; then exec 9>"lock-$ALLOT_POOL_SEAT"; note 9 "$ALLOT_POOL_SEAT"; fi
setsid sh -c 'trap "sleep 0.1; exit" TERM; sleep 600 & wait' &
touch "began-$ALLOT_REQUEST"
case $ALLOT_REQUEST in brief*) sleep 0.1;; *) wait;; esac
"""
KINDS = {"brief": 4, "released": 6, "limited": 2, "booked": 1, "lease": 6, "command": 1}


class Lockers:
    """Keeps `contenders` requests open, from a thread of its own, until the block ends."""

    def __init__(self, cell, contenders):
        self.cell, self.contenders, self.random = cell, contenders, Random(0)
        self.script = cell.folder / "hold.sh"
        self.script.write_text(HOLD)
        self.done, self.failure = Counter(), None
        self._numbers, self._stop = count(), Event()
        self._thread = Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, kind, *_):
        self._stop.set()
        self._thread.join(0 if kind else 120)
        assert kind or not self._thread.is_alive(), "a request is stuck"
        assert kind or self.failure is None

    @property
    def notes(self):
        """For each attempt at a lock: "held" or "taken", the device, the fence, the allocation."""
        if self.failure:
            raise self.failure
        return [line.split() for line in whole_lines(self.cell.folder / "notes")]

    def _run(self):
        async def contend():
            async with self.cell.client() as client:
                await asyncio.gather(*(self._contend(client) for _ in range(self.contenders)))

        try:
            asyncio.run(contend())
        except Exception as error:
            self.failure = error

    async def _contend(self, client):
        while not self._stop.is_set():
            (kind,) = self.random.choices(list(KINDS), list(KINDS.values()))
            fields = {"resources": {"board": 1}, "priority": self.random.choice([0, 0, 0, 1])}
            fields["grace"] = self.random.choice([0, 0, 0.5])
            if self.random.random() < 0.25:
                fields["pools"] = {"seat": 1}
            await getattr(self, f"_{kind}")(client, f"{kind}-{next(self._numbers)}", fields)
            self.done[kind] += 1

    async def _brief(self, client, name, fields):
        await client.submit(name, **fields, timeout=None)
        await client.wait(name)

    async def _released(self, client, name, fields):
        await client.submit(name, **fields, until_placed=True, timeout=None)
        while not (self.cell.folder / f"began-{name}").exists():
            await asyncio.sleep(0.02)
        await asyncio.sleep(self.random.uniform(0, 0.2))
        await client.release(name, timeout=None)

    async def _limited(self, client, name, fields):
        await self._brief(client, name, fields | {"run_for": 1})

    async def _booked(self, client, name, fields):
        start = datetime.now(UTC) + timedelta(seconds=1)
        try:
            await self._brief(client, name, fields | {"run_for": 1, "start_at": start})
        except allot.InvalidEvent as error:
            if "the window ended" not in str(error):  # As it does during a failover.
                raise

    async def _lease(self, client, name, fields):
        with suppress(allot.LeaseLost, allot.NotGranted):  # It may be evicted before it begins.
            async with client.lease(name, **fields, answer_timeout=None) as lease:
                with ExitStack() as locks:
                    for grant in (*lease.grants.values(), *lease.pools.values()):
                        self._lock(locks, grant.items[0], lease.placed)
                    try:
                        await asyncio.sleep(self.random.uniform(0, 0.3))
                    finally:
                        await asyncio.sleep(0.1)  # It puts the device in order.

    def _lock(self, locks, device, placed):
        file = locks.enter_context((self.cell.folder / f"lock-{device}").open("w"))
        # Closing would not do: a child that another thread has just forked has the file too.
        locks.callback(fcntl.flock, file, fcntl.LOCK_UN)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            what = "held"
        except BlockingIOError:
            what = "taken"
        with (self.cell.folder / "notes").open("a") as notes:
            notes.write(f"{what} {device} {placed.fence} {placed.allocation}\n")

    async def _command(self, client, name, fields):
        flags = ["--id", name, "-r", "board=1", "--run-for", "1s"]
        flags += ["--priority", str(fields["priority"]), "--grace", f"{fields['grace']}s"]
        flags += ["--pool", "seat=1"] * ("pools" in fields)
        run = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "allot", "run", *flags, "--", "sh", self.script),
            env=without_redis(self.cell.settings),
            stdin=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
        errors = (await run.communicate())[1].decode()
        assert run.returncode == 124 or "before its grant was used" in errors, errors
