"""How a pass is cut into tasks, where they run, and who is told."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.design import Rows
from fitonce.pipeline.encoder import Encoder
from fitonce.pipeline.layout import Layout
from fitonce.storage.order import interleaved
from fitonce.storage.source import Chunk

_REUSED_BYTES = 12 << 20

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Executor(Protocol):
    def map(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        at_once: int | None = None,
    ) -> Iterator[Result]:
        """Yield function(shared, item) in the items' order, with few results held, or no more than `at_once`."""


class Observer:
    """Hears how a fit goes. This one ignores it."""

    def pass_began(self, number: int, rows: int, reason: str = "") -> None:
        """A pass over this many rows begins. The reason, if any, is for the user to read."""

    def rows_read(self, task: int, rows: int) -> None:
        """A task of this pass has read this many rows so far. Called from any thread."""

    def estimated(self, layout: Layout, theta: Floats) -> None:
        """The solver has a new estimate."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Observer, ()  # A worker in another process has nobody to tell.


@dataclass(frozen=True)
class Task:
    """Chunks that one thread reads, `lanes` of them at a time."""

    number: int
    chunks: tuple[Chunk, ...]
    lanes: int

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    def blocks(self, encoder: Encoder, block_rows: int, observer: Observer) -> Iterator[Rows]:
        # Freeing one large block makes glibc keep freed memory up to that size, where it would otherwise hand each
        # temporary array back to the system and fault its pages in again. The block is never touched.
        np.empty(_REUSED_BYTES, np.uint8)
        done = 0
        for batches in interleaved(self.chunks, self.lanes, block_rows, encoder.tally.meter):
            done += sum(batch.rows for batch in batches)
            rows = encoder.encode(batches)
            batches.clear()
            if rows is not None:
                yield rows
            del rows
            observer.rows_read(self.number, done)


class Queue:
    """The chunks that a pass has yet to read."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = deque(chunks)
        self._tasks = 0
        self.rows_taken = 0

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def take(self, rows: float, task_rows: int, lanes: int = 1) -> list[Task]:
        """Tasks for at least `rows` rows, each with at least `task_rows` rows and `lanes` chunks, while they last."""
        tasks: list[Task] = []
        goal = self.rows_taken + rows
        while self._chunks and (not tasks or self.rows_taken < goal):
            chunks: list[Chunk] = []
            task_goal = self.rows_taken + task_rows
            while self._chunks and (len(chunks) < lanes or self.rows_taken < task_goal):
                chunks.append(self._chunks.popleft())
                self.rows_taken += chunks[-1].rows
            tasks.append(Task(self._tasks, tuple(chunks), lanes))
            self._tasks += 1
        return tasks
