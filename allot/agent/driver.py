"""The interface between the agent and whatever runs the work. Subclass it for the defaults."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from scheduler.events.outbound import Placed


class Work(Protocol):
    """One allocation's work on this machine. `ready` and `wait` may be cancelled."""

    async def wait(self) -> bool:
        """Waits until all of the work has ended by itself, and returns True if it succeeded."""

    async def stop(self) -> None:
        """Stops the work, and returns only once none is left. It is called for ended work too."""

    async def ready(self) -> None:
        """Waits until `started` should be reported. An exception counts as a failure."""
        return

    def result(self) -> tuple[int | None, str | None]:
        """The `code` and `message` for its `exited`, once `wait` has returned or has raised."""
        return None, None

    def output(self) -> str | None:
        """The last lines that the work printed. They are asked for only if it has failed."""
        return None

    def update(self, placed: Placed) -> bool:
        """Applies new amounts of the same items. If this returns False, the agent calls `stop`."""
        return True

    def give_notice(self, deadline: datetime) -> bool:
        """Asks the work to end by the deadline, and returns True. It can then no longer succeed.

        If this returns False, the agent calls `stop` at once.
        """
        return False

    def force_stop(self) -> bool:
        """Kills the work at its deadline, even during `stop`, and returns True.

        If this returns False, the agent calls `stop` at once, unless it has done so already.
        """
        return False

    def update_times(self, placed: Placed) -> None:
        """Takes a new `ends_at`, `grace` or `deadline`, which `Driver.recover` should return."""
        return

    def keeps_time(self) -> bool:
        """Whether the work gives itself notice, even with no agent, in place of `give_notice`.

        Its `wait` must then return False after a notice.
        """
        return False


class Driver(Protocol):
    async def start(self, placed: Placed) -> Work:
        """Starts an allocation's work. An exception is a failure, and must leave none running."""

    async def recover(self) -> Sequence[tuple[Placed, Work]]:
        """Returns the work that an earlier agent started and did not stop, ended or not."""
        return ()
