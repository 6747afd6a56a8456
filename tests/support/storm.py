"""The contended workload, sent to a live cell from a thread, with the checker following."""

import time
from contextlib import contextmanager
from math import inf
from random import Random
from threading import Event, Lock, Thread

from tests.support.cell import eventually
from tests.support.loads.plain import Load


class Storm:
    def __init__(self, cell, kind=Load, pause=0.004):
        self.cell, self.load = cell, kind(Random(0), time.time, 12, 8)
        self.checker, self.sent = self.load.checker, []
        self._pause, self._calm, self._over, self._turn = pause, Event(), Event(), Lock()
        self._pause_at = inf
        self._thread = Thread(target=self._blow, daemon=True)

    def __enter__(self):
        self.cell.send(*self.load.setting())
        self._thread.start()
        return self

    def __exit__(self, failure, *_):
        self._over.set()
        self._thread.join()
        if failure:
            (path := self.cell.folder / "placements.jsonl").write_bytes(
                b"\n".join(self.checker.values)
            )
            print(f"What was published is in {path}")

    def follow(self):
        for record in self.cell.poll():
            with self._turn:
                self.checker.read(record.value())
        self.cell.records.clear()
        del self.cell.events[:-1]

    def await_service(self, seconds=300):
        """Returns how long it took for an event sent now to be answered."""
        began, token = time.monotonic(), f"probe-{time.monotonic()}"
        self._send([{"type": "release", "id": token, "token": token}])
        # A leader that decides one event at a time may be slower than the load, on a busy machine.
        self._pause_at = began + 5
        eventually(lambda: self.follow() or token in self.checker.tokens, seconds)
        self._pause_at = inf
        return time.monotonic() - began

    @contextmanager
    def paused(self):
        """Sends nothing within the block, which begins once the scheduler has read all input."""
        with self._turn:
            self.cell.apply()
            yield

    def await_events(self, count):
        goal = len(self.checker.values) + count
        eventually(lambda: self.follow() or len(self.checker.values) >= goal)

    def finish(self):
        with self._turn:
            self._calm.set()
            self._send(self.load.ending())
        self.await_service()
        eventually(lambda: self.follow() or not self.checker.outstanding(self.sent))
        eventually(lambda: self.follow() or not self.load.unsettled())
        self.load.check()
        assert "ok: every total agrees" in self.cell.run("check")

    def _send(self, events):
        self.sent += [event for event in events if "token" in event]
        self.cell.produce(*events)

    def _blow(self):
        beat_at = 0.0
        while not self._over.wait(self._pause):
            with self._turn:
                if not self._calm.is_set() and time.monotonic() < self._pause_at:
                    self._send([self.load.event()])
                if time.monotonic() > beat_at:
                    beat_at = time.monotonic() + 1
                    self._send(self.load.heartbeats())
            self.cell.producer.poll(0)
