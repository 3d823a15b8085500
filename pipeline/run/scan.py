"""How a pass is cut into tasks, where they run, and who is told."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.numerics.allocator import reuse_freed_memory
from fitonce.pipeline.numerics.arrays import Floats
from fitonce.pipeline.run.plan import Cuts
from fitonce.pipeline.run.tree import FAN_IN, Tree
from fitonce.storage.setting import Setting
from fitonce.storage.shuffle.order import interleaved
from fitonce.storage.source import Batch, Chunk, Meter

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Executor(Protocol):
    @property
    def shares_memory(self) -> bool:
        """Whether its tasks run in this process."""

    def map(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        at_once: int | None = None,
        tree: Tree | None = None,
    ) -> Iterator[Result]:
        """Yield function(shared, item) in the items' order, with few results held, or no more than `at_once`.

        Given a tree, it yields the join of each branch, made where the results are.
        It may raise to stop the work, after the join of what it has of a branch.
        A solver's state is whole whenever it awaits a result, and can then be saved.
        """


class InTurn:
    """An executor that is the caller's own thread."""

    shares_memory = True

    def map(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        at_once: int | None = None,
        tree: Tree | None = None,
    ) -> Iterator[Result]:
        results = (function(shared, item) for item in items)
        return tree.joined(results) if tree else results


@dataclass(frozen=True)
class Nearby:
    """An executor for work on what only this process can reach: the other's threads, or else the caller's own."""

    other: Executor
    shares_memory = True

    def map(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        at_once: int | None = None,
        tree: Tree | None = None,
    ) -> Iterator[Result]:
        if self.other.shares_memory:
            return self.other.map(function, shared, items, at_once, tree)
        check_limits(self.other)
        return InTurn().map(function, shared, items, tree=tree)


def check_limits(executor: Executor) -> None:
    """By an empty task, since it is the executor that stops a fit."""
    next(executor.map(max, 0, [0]))


class Stopped(Exception):
    """A limit ended the reading. Its text names the limit."""


_libraries = cache(ThreadpoolController)
# Each task is one thread of the budget, so BLAS may start none of its own.
one_blas_thread = Setting(lambda: _libraries().limit(limits=1))


class Observer:
    """Hears how a fit goes. This one ignores it."""

    def pass_began(self, number: int, rows: int, reason: str = "") -> None:
        """A pass over this many rows begins. The reason, if any, is for the user to read."""

    def rows_read(self, task: int, rows: int) -> None:
        """A task of this pass has read this many rows so far. Called from any thread."""

    def advanced(self, bytes_read: int, is_milestone: bool = False) -> None:
        """A task that read so many bytes is now part of the solver's state, which is whole and may be saved.

        At a milestone it must be saved, if it ever is: the fits of a shared scan are about to part.
        """

    def estimated(self, layout: Layout, theta: Floats) -> None:
        """The solver has a new estimate."""

    def validated(self, deviance: float) -> None:
        """The mean deviance of the rows so far, each predicted before it was learned."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Observer, ()  # A worker in another process has nobody to tell.


@dataclass(frozen=True)
class Scan:
    """The chunks of a pass, in the order in which it visits them, and the means to read them."""

    chunks: Sequence[Chunk]
    cuts: Cuts
    executor: Executor
    observer: Observer
    deadline: float = math.inf  # In seconds since the epoch, which workers on other machines can tell too.
    stream: Iterator[Sequence[Chunk]] | None = None  # If the one chunk is a stream: its rows, a window at a time.

    @cached_property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)


@dataclass(frozen=True)
class Pace:
    """What every task is told about reading."""

    block_rows: int
    observer: Observer
    deadline: float


@dataclass(frozen=True)
class Task:
    """Chunks that one thread reads, `lanes` of them at a time."""

    number: int
    chunks: tuple[Chunk, ...]
    lanes: int
    extra_bytes: int = 0  # The most that its work reads of other chunks.

    @cached_property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    def most_bytes(self) -> int:
        """What it may read. An executor with a budget admits it by that."""
        return self.extra_bytes + sum(chunk.stored_bytes for chunk in self.chunks)

    def blocks(self, pace: Pace, meter: Meter) -> Iterator[list[Batch]]:
        """At least one block, and none begun after the deadline. A taker may empty a block to free its memory."""
        reuse_freed_memory()
        done = 0
        for batches in interleaved(self.chunks, self.lanes, pace.block_rows, meter):
            done += sum(batch.rows for batch in batches)
            yield batches
            pace.observer.rows_read(self.number, done)
            if time.time() > pace.deadline:
                return


def worthwhile_rows(columns: int, round_rows: int) -> int:
    """The rows that a task needs to repay the merging of its Hessian, unless the round would have too few tasks."""
    return min(columns**2 // 2, round_rows // 4)


@dataclass
class Cursor:
    """How far a pass has come: what it has merged, and the tasks of the present round that it has not."""

    chunks: int = 0
    rows: int = 0
    tasks: int = 0
    round: list[int] = field(default_factory=list)  # The number of chunks in each task.
    lanes: int = 1
    has_begun: bool = False
    depth: int = 0  # Of the tree that joins this round's results.

    def begin_round(self, chunks: Sequence[Chunk], rows: float, task_rows: int, lanes: int = 1) -> None:
        """Tasks for at least `rows` rows, each with at least `task_rows` rows and `lanes` chunks, while they last."""
        self.lanes, position, taken = lanes, self.chunks, 0
        while position < len(chunks) and (not self.round or taken < rows):
            start, goal = position, taken + task_rows
            while position < len(chunks) and (position - start < lanes or taken < goal):
                taken += chunks[position].rows
                position += 1
            self.round.append(position - start)

    def pending(self, chunks: Sequence[Chunk]) -> list[Task]:
        tasks, start = [], self.chunks
        for number, count in enumerate(self.round, self.tasks):
            tasks.append(Task(number, tuple(chunks[start : start + count]), self.lanes))
            start += count
        return tasks

    def branches(self, tasks: list[Task]) -> list[list[Task]]:
        """The pending tasks, by the part that they come to the coordinator in."""
        size = FAN_IN**self.depth
        return [tasks[start : start + size] for start in range(0, len(tasks), size)]

    def advance(self, tasks: int, rows: int) -> None:
        self.chunks += sum(self.round[:tasks])
        del self.round[:tasks]
        self.rows += rows
        self.tasks += tasks
