"""Caches shares, until time passes or allocations change."""

from collections.abc import Sequence

from scheduler.model.accounts import Account
from scheduler.model.usage import Owner


class ShareCache:
    def __init__(self) -> None:
        self.second = 0  # All cached shares are for this second.
        self.among_siblings: dict[Owner, float] = {}
        # The shares of whole lineages, by top-level tenant, since any work under that tenant
        # affects them.
        self.whole: dict[str, dict[Account, tuple[float, ...]]] = {}

    def forget(self, owner: Owner, lineage: Sequence[str]) -> None:
        """Drops the shares that depend on what an owner holds. `lineage` is that of its tenant."""
        for each in (owner, *lineage):
            self.among_siblings.pop(each, None)
        self.whole.pop(lineage[-1], None)

    def clear(self) -> None:
        self.among_siblings.clear()
        self.whole.clear()
