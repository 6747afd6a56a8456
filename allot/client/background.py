"""An event loop in a thread of its own, for ordinary code to call into.

AnyIO's blocking portal does not fit. Once a call is cancelled, it also cancels every `await` in the
call's `finally`, so an interrupted lease would not be released.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from threading import Event, Thread, current_thread
from typing import Any, TypeVar

T = TypeVar("T")


class Background:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._calls: set[asyncio.Task[Any]] = set()
        self._thread = Thread(target=self._run, name="allot", daemon=True)
        self._thread.start()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Returns the coroutine's result. An interruption of the caller cancels it."""
        future = self._submit(work)
        try:
            return future.result()
        finally:
            future.cancel()

    @contextmanager
    def entered(self, context: AbstractAsyncContextManager[T]) -> Iterator[T]:
        """Holds an async context, in one task, for the length of a block."""
        value: Future[T] = Future()
        ending: Future[BaseException | None] = Future()
        is_ready = Event()

        async def hold() -> None:
            async with context as made:
                value.set_result(made)
                is_ready.set()
                if error := await asyncio.shield(asyncio.wrap_future(ending)):
                    # The caller raises the real error. A KeyboardInterrupt here would end the loop.
                    raise error if isinstance(error, Exception) else asyncio.CancelledError

        holding = self._submit(hold())
        holding.add_done_callback(lambda _: is_ready.set())
        try:
            is_ready.wait()
        except BaseException:
            holding.cancel()
            raise
        if not value.done():
            holding.result()
        try:
            yield value.result()
        except BaseException as error:
            ending.set_result(error)
            with suppress(Exception):
                holding.result()
            raise
        ending.set_result(None)
        holding.result()

    def close(self, last: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Cancels the calls under way, lets them clean up, runs `last`, and ends the thread."""

        async def finish() -> None:
            for task in self._calls:
                if not task.cancelling():
                    task.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)
            await last()

        if self._thread.is_alive():
            try:
                asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
            finally:
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        async def tracked() -> T:
            if task := asyncio.current_task():
                self._calls.add(task)
                task.add_done_callback(self._calls.discard)
            return await work

        if not self._thread.is_alive() or self._thread is current_thread():
            work.close()
            raise RuntimeError(
                "this SyncClient is closed, was made before a fork, or is called from its own "
                "on_event; make another"
            )
        return asyncio.run_coroutine_threadsafe(tracked(), self._loop)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()
