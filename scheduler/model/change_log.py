"""Which rows of the node table have changed, so that a cache recomputes only those rows."""


class ChangeLog:
    """The rows that changed, in order. A position counts every entry that was not rolled back."""

    __slots__ = ("checkpoints", "last_gain", "readers", "rows", "start")

    def __init__(self) -> None:
        self.rows: list[int] = []
        self.start = 0
        self.last_gain = 0  # The position after the last change that was not a placement.
        self.checkpoints: list[tuple[int, int]] = []  # `end` and `last_gain` at each checkpoint.
        self.readers: set[Cursor] = set()  # The cursors that have read during a trial.

    @property
    def end(self) -> int:
        return self.start + len(self.rows)

    def record_gain(self, row: int) -> None:
        """Records a change that may make room. A placement is appended to `rows` directly."""
        self.rows.append(row)
        self.last_gain = self.start + len(self.rows)

    def checkpoint(self) -> None:
        self.checkpoints.append((self.end, self.last_gain))

    def rollback(self) -> None:
        """Drops the entries since the last checkpoint. Cursors that read them read them again."""
        end, self.last_gain = self.checkpoints.pop()
        for cursor in self.readers:
            if cursor.position > end:
                cursor.undone.update(self.rows[end - self.start : cursor.position - self.start])
                cursor.position = end
        del self.rows[end - self.start :]
        if not self.checkpoints:
            self.readers.clear()

    def truncate(self, keep: int) -> None:
        """Forgets all but the last `keep` entries, once there are twice as many."""
        if len(self.rows) > 2 * keep:
            self.start += len(self.rows) - keep
            del self.rows[:-keep]

    def invalidate(self) -> None:
        """Makes every reader start again."""
        self.start, self.rows = self.end + 1, []


class Cursor:
    """How far one cache has read a change log."""

    __slots__ = ("_log", "position", "undone")

    def __init__(self, log: ChangeLog) -> None:
        self._log = log
        self.position = -1
        self.undone: set[int] = set()  # Rows that it read in a state that was then rolled back.

    def advance(self) -> tuple[list[int] | None, bool]:
        """The rows changed since the last call, with repeats, and whether any change was a gain.

        The rows are None if any may have changed.
        """
        log, position = self._log, self.position
        self.position = log.start + len(log.rows)
        if log.checkpoints:
            log.readers.add(self)
        if position < log.start:
            self.undone.clear()
            return None, True
        rows = log.rows[position - log.start :]
        if self.undone:
            rows += self.undone
            self.undone.clear()
            return rows, True
        return rows, log.last_gain > position
