"""What the loop and a solver know of each other.

A solver is a generator. It yields a `Pass` whenever it needs the rows, and goes on once that pass has had them all.
What it must not lose is in its state, a plain value, from which a new generator takes up the same work.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from fitonce.pipeline.run.scan import Cursor, Scan, Task
from fitonce.storage.source import Batch, Chunk, Meter

Answer = TypeVar("Answer", covariant=True)


class Round(NamedTuple):
    """Tasks that all start from the same estimate."""

    rows: float  # At least so many, or one task.
    task_rows: int
    lanes: int = 1  # The chunks that a task reads side by side.


class Work(Protocol):
    """One pass's share of a task, on a thread or a worker. It hands back parts for `Pass.merge`."""

    def add(self, batches: list[Batch]) -> Any:
        """Take a block, and empty the list to free its memory. Returns a part that need not wait, or None."""

    def finish(self) -> Any:
        """The task's last part."""


Starter = Callable[[Task, Meter], Work]
Joiner = Callable[[list[Any]], Any]


class Pass(ABC):
    """One read of a scan, at the coordinator."""

    reason = ""  # For the user to read.
    shares_read = True
    is_silent = False  # For a sweep over a spill.
    most_task_rows = math.inf  # The parts of a longer task are too large to wait, so the coordinator runs it.
    extra_chunks: Sequence[Chunk] = ()  # That each task of the latest `work` reads besides its own.
    unfinished: Any = None  # The last part of a task, or of a branch of them, that met a limit. It was not merged.

    def __init__(self, scan: Scan, cursor: Cursor | None = None) -> None:
        """The cursor is in the solver's state, if the pass's sums are."""
        self.scan, self.cursor = scan, cursor or Cursor()

    def mark_as_sweep(self) -> None:
        """It is over a spill, so it is neither announced nor counted as a read."""
        self.is_silent = self.cursor.has_begun = True

    @abstractmethod
    def next_round(self, next_chunk_rows: int) -> Round: ...

    def begin_round(self, tasks: list[Task]) -> None:
        """Called once for each round, and not again when it is resumed."""
        return

    def admit(self, lanes: int) -> int | None:
        """How many tasks memory allows at once, if fewer than the threads."""
        return None

    @abstractmethod
    def work(self, tasks: list[Task]) -> Starter:
        """What is sent to these tasks. It must pickle."""

    def joiner(self) -> Joiner | None:
        """What makes one part of those of some tasks in a row, on a worker, if each task has just one. It must pickle.

        A long round is then merged in a tree, in which `Footprint.waiting` parts are held besides the tasks' own.
        """
        return None

    @abstractmethod
    def merge(self, part: Any) -> None:
        """Parts come in the order of their tasks, so that no executor changes the result."""

    @property
    def wants_new_round(self) -> bool:
        """Whether the tasks that are left of this round should be cut anew."""
        return False

    def end_round(self) -> None:
        """Called once for each round, after its last merge."""
        return


class SumPass(Pass):
    """One round whose parts are only added up. It is not saved, and starts over if it is stopped."""

    shares_read = False  # No plan has set memory aside for several at once.

    def __init__(
        self, scan: Scan, start: Starter, add: Callable[[Any], object], task_rows: int, reason: str = ""
    ) -> None:
        super().__init__(scan)
        self._start, self._add, self._task_rows, self.reason = start, add, task_rows, reason

    def next_round(self, next_chunk_rows: int) -> Round:
        return Round(math.inf, self._task_rows)

    def work(self, tasks: list[Task]) -> Starter:
        return self._start

    def merge(self, part: Any) -> None:
        self._add(part)


class Interruption(NamedTuple):
    """Yielded by a solver whose own tasks met the executor's exception. The loop raises it, as if its tasks had."""

    cause: Exception


Passes = Generator[Pass | Interruption, None, Answer]
