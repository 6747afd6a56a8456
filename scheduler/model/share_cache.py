"""The shares that have been worked out, until time or what is held changes them."""

from collections.abc import Sequence

from scheduler.model.accounts import Account
from scheduler.model.usage import Owner


class ShareCache:
    def __init__(self) -> None:
        self.second = 0  # All of them are for this one.
        self.among_siblings: dict[Owner, float] = {}
        # Those of a whole lineage, by the top tenant, since all of its work bears on them.
        self.whole: dict[str, dict[Account, tuple[float, ...]]] = {}

    def forget(self, owner: Owner, lineage: Sequence[str]) -> None:
        """Drops all that follows from what an owner holds, given the lineage of its tenant."""
        for each in (owner, *lineage):
            self.among_siblings.pop(each, None)
        self.whole.pop(lineage[-1], None)

    def clear(self) -> None:
        self.among_siblings.clear()
        self.whole.clear()
