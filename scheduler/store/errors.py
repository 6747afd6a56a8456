"""What can go wrong with Redis, by what the caller should do about it."""


class StoreError(Exception):
    """The text says what happened and what to do. It never holds a password."""


class StoreAway(StoreError):
    """Redis did not serve the call, which may or may not have taken effect. It may be repeated."""


class Fenced(StoreError):
    """Another scheduler owns the cell, or Redis has lost commits. Memory is out of date."""


class Refused(StoreError):
    """A reservation failed Redis's own check, and nothing was written."""

    def __init__(self, problems: list[str], requests: set[str]) -> None:
        super().__init__("; ".join(problems))
        self.requests = requests


class Unreadable(StoreError):
    """What is stored cannot be used by this version. An operator must act."""


class UnsafeRedis(StoreError):
    """Redis is set up so that it may drop the cell's keys. An operator must act."""
