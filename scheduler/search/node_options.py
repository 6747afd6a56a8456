"""Finding the node on which evictions cost least."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from scheduler.model.cell import Cell
from scheduler.model.change_log import Cursor
from scheduler.model.entities import Node, Victim
from scheduler.model.table import Mask
from scheduler.search.eviction_bounds import Merit
from scheduler.search.victim_index import free_on

_MOST_COMPARED = 32  # Once this many nodes have had an exact look, the best of them is taken.


class Option(NamedTuple):
    """The least costly victims that make room on one node."""

    merit: Merit
    victims: list[Victim]
    is_local: bool  # Whether only a change to that node could alter its merit.


Solve = Callable[[Node], Option | None]


class NodeOptions:
    """Looks at nodes in the order of their bounds, until no other could be better."""

    def __init__(
        self,
        cell: Cell,
        bounds: Iterator[Merit],
        most_free: Mapping[str, float],
        is_large_enough: Mask,
    ) -> None:
        self.most_free = most_free
        self._cell, self._table, self._is_large_enough = cell, cell.table, is_large_enough
        self._bounds, self._bound = bounds, next(bounds, None)
        self._seen: set[int] = set()  # The rows that have had an exact look.
        self._options: dict[int, Option] = {}
        self._cursor = Cursor(cell.table.changes)
        self._cursor.advance()

    def in_order(self, solve: Solve) -> Iterator[Option]:
        """The options, the best first. The caller reads on only if it cannot use one."""
        while option := self._best(solve):
            yield option
            self._cursor.position = -1  # With an option gone, `best_again` must not reuse this.
            del self._options[option.merit.row]

    def best_again(self, solve: Solve) -> Option | None:
        """The option that a new, equal search would find first, or None if that search is needed.

        A run of equal requests then costs one look each, at the node that the last request changed.
        A new search would look at no node that this one has not, so it would not have reached
        `_MOST_COMPARED`.
        """
        changed = self._cursor.advance()[0]
        if changed is None or len(self._seen.union(changed)) >= _MOST_COMPARED:
            return None
        nodes = [node for row in set(changed) if (node := self._table.nodes[row])]
        if any(self._has_more_free(node) for node in nodes):
            return None  # More victims may now fit elsewhere than the bounds allow for.
        outdated = [row for row, option in self._options.items() if not option.is_local]
        for row in {*[node.row for node in nodes], *outdated}:
            self._look_at(row, solve)
        best = self._best(solve)
        return best if len(self._seen) < _MOST_COMPARED else None

    def _has_more_free(self, node: Node) -> bool:
        if self._cell.timelines.of(node).reservations:
            return False
        return any(free_on(node, name) > most for name, most in self.most_free.items())

    def _best(self, solve: Solve) -> Option | None:
        best = min(self._options.values(), default=None)
        while bound := self._bound:
            if best and (best.merit <= bound or len(self._seen) >= _MOST_COMPARED):
                break
            if bound.row not in self._seen and (option := self._look_at(bound.row, solve)):
                best = min(best or option, option)
            self._bound = next(self._bounds, None)
        return best

    def _look_at(self, row: int, solve: Solve) -> Option | None:
        self._seen.add(row)
        self._options.pop(row, None)
        if option := solve(self._table.node(row)) if self._is_large_enough[row] else None:
            self._options[row] = option
        return option
