"""The leases of one pytest test, and the hooks that interrupt the test when one is lost."""

import inspect
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any, Self

import pytest

from allot.client.interrupts import Interruptible
from allot.client.sync_client import SyncClient, SyncLease
from allot.common.errors import LeaseLost, NoAnswer, NotGranted, Unavailable
from scheduler.events.errors import InvalidEvent

_LONGEST_NAME = 200


class LeaseInterrupt(pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """As allot.LeaseInterrupt, but one that pytest knows how to handle in a fixture."""


class LeasesOfATest:
    """The leases of one test. It is a plugin only during that test, so others skip its hooks.

    A loss interrupts the test, or the setup of its fixtures, but never a teardown. The leases are
    given back when this exits, which is after the teardown of each fixture that depends on it.
    """

    def __init__(self, client: SyncClient, item: pytest.Item) -> None:
        self._client, self._item = client, item
        self._stack = ExitStack()
        self._leases: list[SyncLease] = []
        self._block: Interruptible | None = None

    def __enter__(self) -> Self:
        self._item.config.pluginmanager.register(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._item.config.pluginmanager.unregister(self)
        self._stack.close()

    def borrow(self, id: str | None = None, **fields: Any) -> SyncLease:
        __tracebackhide__ = True
        fields["meta"] = {"test": self._item.nodeid[-_LONGEST_NAME:]} | fields.get("meta", {})
        try:
            return self._stack.enter_context(self._held(id, fields))
        except (InvalidEvent, NoAnswer, NotGranted, Unavailable) as error:
            problem = f"allot could not lend the test its resources: {error}"
        pytest.fail(problem, pytrace=False)

    @contextmanager
    def _held(self, id: str | None, fields: dict[str, Any]) -> Iterator[SyncLease]:
        # A loss has either failed the test already, or came after the test had ended.
        with suppress(LeaseLost), self._client.lease(id, interrupt=False, **fields) as lease:
            lease.set_result(1, "the test did not run to its end")
            self._leases.append(lease)
            lease.on_loss(self._interrupt)
            yield lease

    def _interrupt(self, lost: LeaseLost) -> None:
        if block := self._block:
            block.interrupt(lost)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        # A wider fixture would fail the later tests too, and an async one runs in another's task.
        if self._block or fixturedef.scope != "function" or _is_async(fixturedef.func):
            return (yield)
        with self._interruptible():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        __tracebackhide__ = True
        self._check()
        if isinstance(item, pytest.Function) and inspect.iscoroutinefunction(test := item.obj):
            item.obj = self._interruptible_in_its_task(test)
            try:
                yield
            finally:
                item.obj = test
        else:
            with self._interruptible():
                yield
        self._check()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or report.skipped:
            for lease in self._leases:
                lease.set_result(int(report.failed), "the test failed" if report.failed else None)

    def _interruptible_in_its_task(self, test: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(test)
        async def run(*arguments: Any, **named: Any) -> Any:
            __tracebackhide__ = True
            with self._interruptible():
                return await test(*arguments, **named)

        return run

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        __tracebackhide__ = True
        block = self._block = Interruptible(LeaseInterrupt)
        try:
            with block:
                for lease in self._leases:
                    if lease.lost:
                        block.interrupt(lease.lost)
                yield
        except LeaseLost as lost:
            where = (lost.__cause__ or lost).__traceback__
            raise LeaseInterrupt(f"{lost}; the test was interrupted").with_traceback(
                where
            ) from None
        finally:
            self._block = None

    def _check(self) -> None:
        __tracebackhide__ = True
        for lease in self._leases:
            try:
                lease.check()
            except LeaseLost as lost:
                raise LeaseInterrupt(str(lost), pytrace=False) from None


def _is_async(function: Callable[..., object]) -> bool:
    written = inspect.unwrap(function)
    return inspect.iscoroutinefunction(written) or inspect.isasyncgenfunction(written)
