"""What the agent asks of whatever runs the work. Subclass these to get the defaults."""

from collections.abc import Sequence
from typing import Protocol

from scheduler.events.outbound import Placed


class Work(Protocol):
    """One allocation's work on this machine. `ready` and `wait` may be cancelled."""

    async def wait(self) -> bool:
        """Returns when the work ends by itself: True if it ended well."""

    async def stop(self) -> None:
        """Returns only once nothing of the work is left. It is called for ended work too."""

    async def ready(self) -> None:
        """Returns when `started` should be reported. An exception counts as a failure."""
        return

    def update(self, placed: Placed) -> bool:
        """Amounts have changed, and items have not. False has the work stopped and started."""
        return True


class Driver(Protocol):
    async def start(self, placed: Placed) -> Work:
        """An exception counts as a failure, and must leave nothing running."""

    async def recover(self) -> Sequence[tuple[Placed, Work]]:
        """The work that an earlier agent started and did not stop, ended or not."""
        return ()
