"""The one loop over the data: rounds, tasks, deadlines and progress, for any number of solvers on one read."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from fitonce.pipeline.numerics.allocator import reuse_freed_memory
from fitonce.pipeline.run.protocol import Interruption, Joiner, Pass, Passes, Starter, SumPass
from fitonce.pipeline.run.scan import Pace, Scan, Stopped, Task, check_limits, one_blas_thread
from fitonce.pipeline.run.tree import Tree, depth_for
from fitonce.storage.errors import InputError
from fitonce.storage.source import Batch, Chunk, Meter

Result = TypeVar("Result")


@dataclass
class Effort:
    """What one solver has taken so far."""

    passes: int = 0  # That were begun.
    bytes_read: int = 0
    seconds: float = 0.0  # Kept by whoever knows when it began.


class _Output(NamedTuple):
    """What a task hands back: by solver, a part or a fault."""

    parts: dict[str, Any]
    bytes_read: int  # Since its last output.
    is_last: bool = False
    is_cut_short: bool = False  # By the deadline.
    tasks: int = 1  # More if it is a join of theirs.


class _Outputs(NamedTuple):
    """All those of one task, with what an executor charges for it."""

    outputs: list[_Output]
    bytes_read: int


class Loop(Generic[Result]):
    """Drives named solvers. Passes that stand at the same place in the same chunks share their tasks."""

    def __init__(self, solvers: Mapping[str, Passes[Result]], efforts: Mapping[str, Effort] | None = None) -> None:
        self._solvers, self._efforts = dict(solvers), efforts or {name: Effort() for name in solvers}
        self._passes: dict[str, Pass] = {}
        self._unannounced: set[str] = set()
        self._window: Sequence[Chunk] = ()  # Of a stream.

    @property
    def unfinished(self) -> list[str]:
        return list(self._solvers)

    def run(self) -> Iterator[tuple[str, Result | InputError]]:
        """Each solver's result or fault, as soon as it is known. A fault in the reading is raised: it is everyone's.

        Whatever it raises, the solvers' states are whole and can be saved.
        """
        reuse_freed_memory()
        with one_blas_thread:
            for name in self.unfinished:
                yield from self._resume(name)
            while self._passes:
                name, first = next(iter(self._passes.items()))
                group = {name: first} | {name: other for name, other in self._passes.items() if _share(first, other)}
                self._announce(group, first)
                if chunks := self._chunks_left(group, first):
                    yield from self._round(group, first.scan, chunks)
                else:
                    for name in group:
                        yield from self._resume(name)

    def stop(self, limit: str) -> Iterator[tuple[str, Result | InputError]]:
        """After `run` was ended by the named limit: what each solver that is left makes of that."""
        with one_blas_thread:
            for name in self.unfinished:
                yield from self._resume(name, Stopped(limit))

    def _resume(self, name: str, fault: Exception | None = None) -> Iterator[tuple[str, Result | InputError]]:
        """Let a solver go on until it needs another pass, or has ended."""
        solver = self._solvers[name]
        self._passes.pop(name, None)
        try:
            wanted = solver.throw(fault) if fault else next(solver)
        except StopIteration as end:
            outcome: Result | InputError = end.value
        except InputError as error:
            outcome = error
        else:
            if isinstance(wanted, Interruption):
                raise wanted.cause
            self._passes[name] = wanted
            self._unannounced.add(name)
            return
        del self._solvers[name], solver
        yield name, outcome

    def _announce(self, group: dict[str, Pass], first: Pass) -> None:
        if self._unannounced.isdisjoint(group):
            return
        self._unannounced.difference_update(group)
        for name, each in group.items():
            self._efforts[name].passes += not each.cursor.has_begun
            each.cursor.has_begun = True
        if first.is_silent:
            return
        name = next((name for name in group if group[name].reason), next(iter(group)))
        reason = (
            f"{name}: {group[name].reason}" if group[name].reason and len(self._efforts) > 1 else group[name].reason
        )
        first.scan.observer.pass_began(self._efforts[name].passes, first.scan.rows, reason)
        first.scan.observer.rows_read(-1, first.cursor.rows)

    def _chunks_left(self, group: dict[str, Pass], first: Pass) -> Sequence[Chunk]:
        """Those that the cursor counts: the scan's, or a stream's present window. None once all are read."""
        if not first.scan.stream:
            return first.scan.chunks if first.cursor.chunks < len(first.scan.chunks) else ()
        if first.cursor.chunks == len(self._window):
            self._window = ()  # Two windows are in memory, and not three.
            self._window = next(first.scan.stream, ())
            for each in group.values():
                each.cursor.chunks = 0
        return self._window

    def _round(
        self, group: dict[str, Pass], scan: Scan, chunks: Sequence[Chunk]
    ) -> Iterator[tuple[str, Result | InputError]]:
        tasks = _tasks_of_round(list(group.values()), chunks)
        outputs = _started(group, scan, tasks)
        try:
            for branch in next(iter(group.values())).cursor.branches(tasks):
                is_last = False
                while group and not is_last:
                    output = next(outputs)
                    if output.is_cut_short or output.tasks < len(branch):
                        self._set_aside(group, output, scan)
                        if output.is_cut_short:
                            raise Stopped("time")
                        continue  # The executor is about to name the limit.
                    is_last, bytes_read, faults = output.is_last, output.bytes_read, self._merge(group, output)
                    del output  # Its Hessians would be held while the next task runs.
                    if is_last and group:
                        faults |= _advance(group, branch)
                        for task in branch:
                            scan.observer.rows_read(task.number, task.rows)
                    for name, fault in faults.items():
                        yield from self._resume(name, fault)
                    are_parting = len(group) > 1 and all(each.cursor.chunks == len(chunks) for each in group.values())
                    scan.observer.advanced(bytes_read, is_milestone=are_parting)
                if not any(each.cursor.round for each in group.values()):
                    return
        finally:
            del outputs  # That cancels the tasks which are left.

    def _charge(self, group: dict[str, Pass], output: _Output) -> None:
        for name in group:
            self._efforts[name].bytes_read += output.bytes_read

    def _set_aside(self, group: dict[str, Pass], output: _Output, scan: Scan) -> None:
        """Merged, it would make a resumed fit differ from one that was never stopped."""
        self._charge(group, output)
        _keep_unfinished(group, output)
        scan.observer.advanced(output.bytes_read)

    def _merge(self, group: dict[str, Pass], output: _Output) -> dict[str, InputError]:
        self._charge(group, output)

        def merge(name: str) -> None:
            if isinstance(output.parts.get(name), InputError):
                raise output.parts[name]
            if name in output.parts:
                group[name].merge(output.parts.pop(name))

        return _faults_of(merge, group)


def complete(solver: Passes[Result]) -> Result:
    """Of one that has the read to itself, and no limit."""
    ((_, outcome),) = Loop({"": solver}).run()
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def parts_of(start: Starter, scan: Scan, tasks: list[Task], most_task_rows: float) -> Iterator[tuple[Any, int]]:
    """Of a read whose parts are its result, as predictions are: each in order, with the bytes read for it."""
    if not tasks:
        return
    reading = SumPass(scan, start, add=lambda part: None, task_rows=0)
    reading.most_task_rows = most_task_rows
    for output in _started({"": reading}, scan, tasks):
        part = output.parts.pop("")
        if isinstance(part, InputError):
            raise part
        yield part, output.bytes_read


def _share(first: Pass, other: Pass) -> bool:
    is_alike = first.scan.chunks is other.scan.chunks and first.scan.cuts == other.scan.cuts
    is_level = replace(first.cursor, has_begun=True) == replace(other.cursor, has_begun=True)
    return first.shares_read and other.shares_read and is_alike and is_level


def _tasks_of_round(passes: list[Pass], chunks: Sequence[Chunk]) -> list[Task]:
    """A new round is as short, as finely cut and as well mixed as any of the passes would have it."""
    if not passes[0].cursor.round:
        next_rows = chunks[passes[0].cursor.chunks].rows
        rows, task_rows, lanes = zip(*(each.next_round(next_rows) for each in passes), strict=True)
        may_join = all(each.joiner() for each in passes)
        for each in passes:
            each.cursor.begin_round(chunks, min(rows), min(task_rows), max(lanes))
            each.cursor.depth = depth_for(len(each.cursor.round)) if may_join else 0
        tasks = passes[0].cursor.pending(chunks)
        for each in passes:
            each.begin_round(tasks)
        return tasks
    return passes[0].cursor.pending(chunks)


def _started(group: dict[str, Pass], scan: Scan, tasks: list[Task]) -> Iterator[_Output]:
    """The outputs of the tasks, or of their branches, in order."""
    limits = [each.admit(min(tasks[0].lanes, len(tasks[0].chunks))) for each in group.values()]
    pace = Pace(scan.cuts.block_rows, scan.observer, scan.deadline)
    request = {name: each.work(tasks) for name, each in group.items()}, pace
    most_rows = min(each.most_task_rows for each in group.values())
    extra = sum(chunk.stored_bytes for each in group.values() for chunk in each.extra_chunks)
    short = [replace(task, extra_bytes=extra) if extra else task for task in tasks if task.rows <= most_rows]
    depth = next(iter(group.values())).cursor.depth
    joiners = {name: joiner for name, each in group.items() if (joiner := each.joiner())}
    tree = Tree(partial(_join_parts, joiners), depth) if depth else None
    results = scan.executor.map(_run_task, request, short, min(filter(None, limits), default=None), tree)
    for task in tasks:
        if task.rows <= most_rows:
            outputs = next(results).outputs
            while outputs:
                yield outputs.pop(0)
        else:
            running = _outputs(*request, task)
            for output in running:
                yield output
                try:
                    check_limits(scan.executor)
                except Exception:
                    if not output.is_last:  # A pass that shares this task may have had no part of it yet.
                        _keep_unfinished(group, running.send(True))
                    raise


def _keep_unfinished(group: dict[str, Pass], output: _Output) -> None:
    for name, each in group.items():
        part = output.parts.get(name)
        each.unfinished = None if isinstance(part, InputError) else part


def _advance(group: dict[str, Pass], branch: list[Task]) -> dict[str, InputError]:
    is_cut_anew = any(each.wants_new_round for each in group.values())

    def advance(name: str) -> None:
        cursor = group[name].cursor
        cursor.advance(len(branch), sum(task.rows for task in branch))
        if is_cut_anew:
            cursor.round.clear()
        if not cursor.round:
            group[name].end_round()

    return _faults_of(advance, group)


def _faults_of(step: Callable[[str], None], group: dict[str, Any]) -> dict[str, InputError]:
    """Take a step for each member. One that meets a fault leaves the group, and the others go on."""
    faults = {}
    for name in list(group):
        try:
            step(name)
        except InputError as fault:
            faults[name] = fault
            del group[name]
    return faults


@one_blas_thread
def _run_task(request: tuple[dict[str, Starter], Pace], task: Task) -> _Outputs:
    outputs = list(_outputs(*request, task))
    return _Outputs(outputs, sum(output.bytes_read for output in outputs))


@one_blas_thread
def _join_parts(joiners: dict[str, Joiner], results: list[_Outputs]) -> _Outputs:
    """A solver's first fault stands for all of its parts."""
    outputs = [output for result in results for output in result.outputs]
    parts = dict[str, Any]()

    def join(name: str) -> None:
        own = [output.parts[name] for output in outputs]
        for part in own:
            if isinstance(part, InputError):
                raise part
        parts[name] = joiners[name](own)

    faults = _faults_of(join, dict(joiners))
    bytes_read, tasks = sum(result.bytes_read for result in results), sum(output.tasks for output in outputs)
    is_cut_short = any(output.is_cut_short for output in outputs)
    return _Outputs([_Output(parts | faults, bytes_read, True, is_cut_short, tasks)], bytes_read)


def _outputs(starters: dict[str, Starter], pace: Pace, task: Task) -> Generator[_Output, bool | None, None]:
    """Read the task's chunks once, and hand each block to the work of each pass. Sent True, it finishes at once."""
    meter, rows, counted = Meter(), 0, 0
    works, parts = {name: start(task, meter) for name, start in starters.items()}, dict[str, Any]()

    def add(block: list[Batch], name: str) -> None:
        is_last_taker = name == next(reversed(works))
        if (part := works[name].add(block if is_last_taker else block.copy())) is not None:
            parts[name] = part

    faults: dict[str, InputError] = {}
    for block in task.blocks(pace, meter):
        rows += sum(batch.rows for batch in block)
        faults |= _faults_of(partial(add, block), works)
        if not works:
            break
        if parts:
            is_stopped = yield _Output(parts, meter.bytes_read - counted)
            parts, counted = {}, meter.bytes_read
            if is_stopped:
                break
    is_cut_short = bool(works) and rows < task.rows and time.time() > pace.deadline
    parts = {name: work.finish() for name, work in works.items()}
    yield _Output(parts | faults, meter.bytes_read - counted, True, is_cut_short)
