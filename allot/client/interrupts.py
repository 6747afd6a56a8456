"""Stopping a block of ordinary code from another thread, when its lease is lost.

The main thread gets a signal, which also ends a blocking call. Any other thread gets an
asynchronous exception, which Python raises only between two of its own instructions. In either,
a child process that the block is waiting for is killed, since that process is doing its work.
"""

import asyncio
import ctypes
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType

from allot.client.awaited_process import kill_awaited
from allot.common.errors import LeaseLost

# Python uses neither signal. The handler stays installed, so a late signal does no harm.
_SIGNAL: int = signal.SIGRTMIN + 7 if sys.platform == "linux" else signal.SIGURG
_TRY_EVERY = 0.02
# An exception raised inside these packages could skip the code that ends the block.
_UNSAFE_PACKAGES = ("allot", "contextlib", "_pytest", "pluggy")

_blocks: dict[int, list["Interruptible"]] = {}  # By thread, the outermost first.


class Interruptible:
    """A `with` block that `interrupt` stops once, by raising `kind` in it.

    The `with` statement then raises the LeaseLost. A block that is within an asyncio task is
    cancelled instead, unless it is holding up its event loop.
    """

    def __init__(self, kind: type[BaseException]) -> None:
        self._kind = kind
        self._lost: LeaseLost | None = None
        self._task: asyncio.Task[object] | None = None
        self._thread = threading.get_ident()
        self._is_main = threading.current_thread() is threading.main_thread()
        self._lock = threading.Lock()
        self._has_ended = threading.Event()
        self._is_open = self._is_stopping = self._is_cancelled = False

    def __enter__(self) -> None:
        with suppress(RuntimeError):  # No event loop runs in this thread.
            self._task = asyncio.current_task()
        if self._is_main:
            signal.signal(_SIGNAL, _on_signal)
        _blocks.setdefault(self._thread, []).append(self)
        self._is_open = True

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with suppress(self._kind), self._lock:  # It may be raised while this waits for the lock.
            self._is_open = False
        self._has_ended.set()
        _blocks[self._thread].remove(self)
        if not _blocks[self._thread]:
            del _blocks[self._thread]
        is_ours = isinstance(error, self._kind)
        if self._is_cancelled and self._task and self._task.uncancel() == 0:
            is_ours |= isinstance(error, asyncio.CancelledError)
        if self._lost and self._is_stopping and is_ours:
            raise self._lost from error

    def interrupt(self, lost: LeaseLost) -> None:
        """May be called from any thread, and does not block."""
        if self._lost is None:
            self._lost = lost
            threading.Thread(target=self._keep_trying, name="allot-interrupt", daemon=True).start()

    def _keep_trying(self) -> None:
        while not self._is_stopping:
            with self._lock:
                if self._is_due():
                    self._try_to_interrupt()
            if self._has_ended.wait(_TRY_EVERY):
                return

    def _is_due(self) -> bool:
        """Whether to interrupt now. Another block of the task that is stopping finishes first."""
        others = [each for each in _blocks.get(self._thread, ()) if each._task is self._task]
        return bool(self._is_open and self._lost) and not any(e._is_stopping for e in others)

    def _try_to_interrupt(self) -> None:
        if self._is_main:
            signal.pthread_kill(self._thread, _SIGNAL)
        elif self._task:
            self._cancel_soon(self._task)
        elif not _is_unsafe_to_interrupt(frame := sys._current_frames().get(self._thread)):
            self._is_stopping = True
            _raise_in(self._thread, self._kind)
            kill_awaited(frame)

    def _take_signal(self, frame: FrameType | None) -> None:
        __tracebackhide__ = True  # Tells pytest to leave this frame out.
        if not self._is_due():
            return
        if self._task and asyncio.current_task(self._task.get_loop()) is not self._task:
            self._cancel_soon(self._task)
        elif not _is_unsafe_to_interrupt(frame):
            self._is_stopping = True
            kill_awaited(frame)
            raise self._kind(str(self._lost))

    def _cancel_soon(self, task: asyncio.Task[object]) -> None:
        def cancel() -> None:
            self._is_cancelled = self._is_open and task.cancel(str(self._lost))

        self._is_stopping = True
        task.get_loop().call_soon_threadsafe(cancel)


def _on_signal(_: int, frame: FrameType | None) -> None:
    __tracebackhide__ = True
    for block in list(_blocks.get(threading.get_ident(), ())):
        block._take_signal(frame)


def _is_unsafe_to_interrupt(frame: FrameType | None) -> bool:
    return (
        frame is None or frame.f_globals.get("__name__", "").partition(".")[0] in _UNSAFE_PACKAGES
    )


def _raise_in(thread: int, kind: type[BaseException]) -> None:
    # It is never withdrawn. On Python 3.11 that would hang any later debugger or coverage run.
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(kind))
