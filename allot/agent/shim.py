"""The parent of one allocation's processes. It outlives the agent, and keeps their time limit.

Run as a plain script, with the standard library only: shim.py SOCKET. The agent sends one job at a
time on that socket (see shim_job.py). SIGTERM is the same as the order `stop`.

The shim is two processes, both subreapers. The inner one watches the work. The outer one kills
whatever the inner one leaves behind, so that no work escapes when either of them is killed.

Once none of the work is left, the shim waits a while for another job. After anything unusual, such
as a teardown, a SIGTERM or a lost folder, it exits instead.
"""

import math
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))

from allot.agent import log_bound
from allot.agent.shim_job import Job, receive
from allot.common import process_tree

# The files that the shim writes in a job's folder.
GROUP_FILE = "group"  # The command has started, with this process group.
NOTICE_FILE = "notice"
TIMED_OUT_FILE = "timed-out"
EXIT_FILE = "exit"  # The command has ended, and not because it was told to stop.
GONE_FILE = "gone"  # Nothing of the work is left.

_TIMED_OUT, _CANNOT_RUN = 124, 127
_READ_CLOCK_EVERY = 1.0  # A timeout does not count a suspend, or a step of the wall clock.
_KILL_EVERY = 0.02
_TEARDOWN_WITHIN = 60.0
_IDLE_FOR = 10.0
_PR_SET_NO_NEW_PRIVS = 38  # Programs such as sudo then gain no rights.


class Watcher:
    """Runs the command, and returns only once no descendant is left."""

    def __init__(self, job: Job, wakeup: int) -> None:
        """`wakeup` is a pipe that each signal makes readable."""
        self._job, self._wakeup, order = job, wakeup, job.order
        self._folder, self._order, self._orders = job.folder, order, job.orders
        self._notice_at, self._kill_at = order["notice_at"], order["kill_at"]
        self._timeout_at = time.monotonic() + (order["timeout"] or math.inf)
        self._grace_ends_at = math.inf
        self._group, self._unread = 0, b""
        self._code: int | None = None
        self._must_stop = self._has_notice = self._ever_had_notice = False
        self.was_terminated = False
        signal.signal(signal.SIGTERM, self._terminate)

    def _terminate(self, *_: object) -> None:
        self._must_stop = self.was_terminated = True

    def run(self) -> int:
        """Returns the exit code of the inner shim."""
        try:
            child = self._spawn()
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            what = "command" if self._order.get("user") else "driver"
            print(f"allot: the {what} cannot be run: {error}", file=sys.stderr, flush=True)
            _write(self._folder, EXIT_FILE, _CANNOT_RUN)
            return _CANNOT_RUN
        self._group = child.pid
        _write(self._folder, GROUP_FILE, child.pid)
        with suppress(OSError):
            os.write(self._job.alive, b"!")
        while self._reap():
            self._listen(self._enforce())
            self._bound_log()
        self._bound_log()
        child.returncode = 0  # It is reaped. Popen must not wait for its pid, which may be reused.
        # An exit code without the record of its notice could be taken for a finish.
        is_notice_recorded = not self._ever_had_notice or _write(self._folder, NOTICE_FILE, 1)
        if self._code is not None and is_notice_recorded:
            _write(self._folder, EXIT_FILE, self._code)
        return 0

    def _spawn(self) -> "subprocess.Popen[bytes]":
        job, order = self._job, self._order
        user = order["user"]  # Only a request's own command has one.
        other = user if user and user["uid"] != os.geteuid() else None
        options: dict[str, Any] = {}
        if order["cgroup"] or order["cores"]:
            # This doubles the cost of a start, since the child then has to run Python.
            options = {"preexec_fn": partial(_confine, order["cgroup"], order["cores"], other)}
        elif other:
            options = {"user": other["uid"], "group": other["gid"], "extra_groups": other["groups"]}
        with open(os.devnull if user else f"{self._folder}/placed.json", "rb", 0) as given:
            try:
                if user:
                    if 0 in ((other["uid"],) if other else (os.getuid(), os.geteuid())):
                        raise PermissionError("a request's command never runs as root")
                    process_tree.prctl(_PR_SET_NO_NEW_PRIVS, 1)
                    with _acting_as(other), suppress(OSError):
                        os.chdir(user["home"])
                else:
                    os.chdir(job.cwd)
                return subprocess.Popen(
                    order["command"], stdin=given, env=job.env, process_group=0, **options
                )
            finally:
                os.chdir("/")

    def _reap(self) -> bool:
        """Notes the command's exit. Returns whether any of the work is left."""
        codes, has_children = process_tree.reap()
        if self._group in codes and self._code is None and not self._must_stop:
            self._code = codes[self._group]
        return has_children or (sys.platform != "linux" and _has_members(self._group))

    def _enforce(self) -> float:
        """Sends the signals that are due, and returns the seconds until the next one is due."""
        now, wall = time.monotonic(), time.time()
        if self._code is None and not self._must_stop and now >= self._timeout_at:
            self._code, self._must_stop = _TIMED_OUT, True
            _write(self._folder, TIMED_OUT_FILE, 1)
        if wall >= self._kill_at or now >= self._grace_ends_at:
            self._ever_had_notice |= self._code is None
            self._signal(signal.SIGKILL)
            return _KILL_EVERY
        if self._grace_ends_at < math.inf:
            return min(self._grace_ends_at - now, float(self._kill_at - wall))
        # A notice may have ended only a wrapper, so the rest of the work keeps its time.
        if self._must_stop or (self._code is not None and not self._has_notice):
            self._grace_ends_at = now + self._order["grace"]
            self._signal(signal.SIGTERM, signal.SIGCONT)
            return 0
        if wall >= self._notice_at and not self._has_notice:
            self._has_notice = self._ever_had_notice = True
            self._signal(self._order["notice_signal"], signal.SIGCONT)
        due_at = self._kill_at if self._has_notice else min(self._notice_at, self._kill_at)
        return float(min(due_at - wall, self._timeout_at - now))

    def _bound_log(self) -> None:
        with suppress(OSError):  # A file system that fails must not leave the work unwatched.
            log_bound.drop_middle(self._job.output, self._order["max_log"])

    def _signal(self, *numbers: int) -> None:
        process_tree.signal_descendants(*numbers, group=self._group)

    def _listen(self, seconds: float) -> None:
        poll = select.poll()
        poll.register(self._wakeup, select.POLLIN)
        poll.register(self._orders, select.POLLIN)
        longest = _READ_CLOCK_EVERY if sys.platform == "linux" else _KILL_EVERY
        for ready, _ in poll.poll(1000 * min(max(seconds, 0), longest)):
            received = os.read(ready, 65536)
            if ready == self._orders:
                *lines, self._unread = (self._unread + received).split(b"\n")
                for line in lines:
                    self._obey(*line.split())

    def _obey(self, word: bytes, *times: bytes) -> None:
        if word == b"stop":
            self._must_stop = True
        else:
            self._notice_at, self._kill_at = map(float, times)
            if time.time() < self._notice_at:
                self._has_notice = False  # An extended limit gets a notice of its own.


class Guard:
    """The outer process. It passes each job to the inner one, and says when the work is gone."""

    def __init__(self, agent: socket.socket, inner: socket.socket, inner_pid: int) -> None:
        self._agent, self._inner, self._inner_pid = agent, inner, inner_pid
        self._is_last_job = False

    def run(self) -> None:
        while not self._is_last_job and (job := self._next_job()):
            job.enter()
            self._guard(job)
            self._is_last_job |= not _write(job.folder, GONE_FILE, 1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if self._is_last_job:
                self._agent.close()  # Before the agent can take this shim for an idle one.
            job.leave()

    def _next_job(self) -> Job | None:
        poll = select.poll()
        poll.register(self._agent, select.POLLIN)
        poll.register(self._inner, select.POLLIN)  # It becomes readable only if it was killed.
        if [ready for ready, _ in poll.poll(1000 * _IDLE_FOR)] != [self._agent.fileno()]:
            # A job that was sent before this is still read, and a later one fails to be sent.
            self._agent.shutdown(socket.SHUT_RD)
            self._is_last_job = True
        return receive(self._agent)

    def _guard(self, job: Job) -> None:
        """Returns once none of the work is left, and its teardown has succeeded."""

        def terminate(*_: object) -> None:
            self._is_last_job = True
            os.write(job.orders, b"stop\n")

        signal.signal(signal.SIGTERM, terminate)
        if job.order["command"]:
            with suppress(OSError):
                job.send(self._inner)
                if self._inner.recv(1):
                    return
        self._is_last_job = True
        self._inner.close()
        status = os.waitstatus_to_exitcode(os.waitpid(self._inner_pid, 0)[1])
        _kill_descendants()
        if job.order["teardown"] and status != _CANNOT_RUN:
            _tear_down(job)


def _watch_each(outer: socket.socket) -> int:
    """The inner process. It acknowledges each job that ends normally, and otherwise exits."""
    wakeup, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while job := receive(outer):
        job.enter()
        watcher = Watcher(job, wakeup)
        status = watcher.run()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if status or watcher.was_terminated or job.order["teardown"]:
            return status
        job.leave()
        with suppress(OSError):  # The outer process has been killed.
            outer.send(b".")
    return 0


def main(agent: socket.socket) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    inner, outer = socket.socketpair()
    inner_pid = os.fork()
    process_tree.adopt_orphans()
    if inner_pid == 0:
        agent.close()
        inner.close()
        os._exit(_watch_each(outer))
    outer.close()
    Guard(agent, inner, inner_pid).run()
    inner.close()
    with suppress(ChildProcessError):
        os.waitpid(inner_pid, 0)
    os._exit(0)


def _confine(cgroup: str, cores: list[int], user: dict[str, Any] | None) -> None:
    """Runs in the command's process. It changes user last, since a cgroup takes root to enter."""
    if cgroup:
        with suppress(OSError):  # Without a cgroup, the subreapers still track the work.
            Path(cgroup, "cgroup.procs").write_text(str(os.getpid()))
    if cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    if user:
        os.setgroups(user["groups"])
        os.setgid(user["gid"])
        os.setuid(user["uid"])


@contextmanager
def _acting_as(user: dict[str, Any] | None) -> Iterator[None]:
    """Takes on the user's file rights. The real ids stay, so the user cannot signal the shim."""
    if user is None:
        yield
        return
    uid, gid, groups = os.geteuid(), os.getegid(), os.getgroups()
    os.setgroups(user["groups"])
    try:
        os.setegid(user["gid"])
        os.seteuid(user["uid"])
        yield
    finally:
        os.seteuid(uid)
        os.setegid(gid)
        os.setgroups(groups)


def _kill_descendants() -> None:
    while process_tree.reap()[1]:
        process_tree.signal_descendants(signal.SIGKILL)
        time.sleep(_KILL_EVERY)


def _tear_down(job: Job) -> None:
    """Repeats the teardown until it succeeds, since the work may be running until then."""
    command, pause = job.order["teardown"], 1.0
    while True:
        try:
            subprocess.run(command, cwd=job.cwd, env=job.env, timeout=_TEARDOWN_WITHIN, check=True)
            return
        except (OSError, subprocess.SubprocessError) as error:
            problem = getattr(error, "returncode", None) or type(error).__name__
            print(f"allot: the teardown failed ({problem}); trying again", file=sys.stderr)
        finally:
            _kill_descendants()
        time.sleep(pause)
        pause = min(2 * pause, _TEARDOWN_WITHIN)


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def _write(folder: str, name: str, number: int) -> bool:
    """Returns whether it wrote the file. A reader treats a file that is still empty as missing."""
    try:
        file = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        try:
            os.write(file, b"%d" % number)
        finally:
            os.close(file)
    except OSError:  # A full disk must not leave the work without its shim.
        return False
    return True


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
