"""How the results of a long round are joined on their way to the coordinator.

The shape follows from the number of tasks alone, so that no executor changes a sum's rounding.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

FAN_IN = 4
_MOST_PARTS = 64  # That the coordinator takes in a round, unless the tree would be too deep.
_MOST_DEPTH = 3  # A checkpoint has whole branches only.


class Tree(NamedTuple):
    """Each `fan_in` results in a row are joined into one, and so on, `depth` times. The last branch may be shorter."""

    join: Callable[[list[Any]], Any]
    depth: int
    fan_in: int = FAN_IN

    def joined(self, results: Iterator[Any]) -> Iterator[Any]:
        """On the caller's own thread."""
        for _ in range(self.depth):
            results = self._level(results)
        return results

    def _level(self, results: Iterator[Any]) -> Iterator[Any]:
        while branch := list(islice(results, self.fan_in)):
            yield self.join(branch)


def depth_for(tasks: int) -> int:
    return next((depth for depth in range(_MOST_DEPTH) if tasks <= _MOST_PARTS * FAN_IN**depth), _MOST_DEPTH)


def most_waiting(tasks: int) -> int:
    """The results that wait for the rest of their branch."""
    return (FAN_IN - 1) * depth_for(tasks)
