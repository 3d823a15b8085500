"""A projection of one pass over 10¹¹ rows of `dense` on 1,000 workers, from costs that are measured here.

The rounds are those that fitonce cuts for 800,000 chunks. A worker's time is that of real tasks. The coordinator's and
the scheduler's are taken on a real scheduler with 1,000 workers, whose tasks sleep and then give a real task's result.
The exit status is 1 if the target is missed.
"""

import argparse
import copy
import itertools
import operator
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from common import DENSE, generated, verdicts
from simulation import SPREAD, Cluster, Cost, joins_for, round_seconds
from stand_ins import Spent, stand_ins

from fitonce.cluster.deployment import Deployment
from fitonce.cluster.share import sole_share
from fitonce.cluster.starting import open_pool
from fitonce.jobs.budgeting import cluster_at_hand
from fitonce.jobs.job import Job
from fitonce.jobs.options import Options
from fitonce.pipeline.run import loop
from fitonce.pipeline.run.plan import make_plan
from fitonce.pipeline.run.scan import Executor, InTurn, Observer, Pace, Scan, Task, one_blas_thread
from fitonce.pipeline.run.tree import FAN_IN, depth_for
from fitonce.pipeline.solvers.online import rounds
from fitonce.pipeline.solvers.online.learner import joined
from fitonce.storage.shuffle.order import shuffled

ROWS, TARGET = 1e11, 0.8


class RoundEnded(Exception):
    pass


class FarPass(Observer):
    """The real pass, over the chunks of some data again and again."""

    def __init__(self, data: str) -> None:
        job = Job(data, DENSE["formula"], Options(family=DENSE["family"], passes=1))
        own = shuffled(job.problem.chunks, 0)
        self.chunks = list(itertools.islice(itertools.cycle(own), int(ROWS) // own[0].rows))
        problem = replace(job.problem, chunks=self.chunks)
        self.sizes = job.sizes("online", problem)
        self.fit = job.as_fit("online", self.sizes, make_plan(problem, job.budget, self.sizes).room, problem)
        self.state = rounds.OnlineState.initial(self.fit)
        self.reading = self.on(InTurn())

    def on(self, executor: Executor) -> rounds.OnlinePass:
        return rounds.OnlinePass(self.fit, Scan(self.chunks, self.sizes.cuts, executor, self), self.state, "")

    def restore(self, state: rounds.OnlineState) -> None:
        self.state = copy.deepcopy(state)
        self.reading = self.on(InTurn())

    def advanced(self, bytes_read: int, is_milestone: bool = False) -> None:
        if not self.state.cursor.round:
            raise RoundEnded

    def run_round(self, reading: rounds.OnlinePass) -> None:
        with suppress(RoundEnded):
            loop.complete(each for each in [reading])

    def tasks(self) -> list[Task]:
        return loop._tasks_of_round([self.reading], self.chunks)

    def skip(self, tasks: list[Task]) -> None:
        """As if they had been read, and were like the rows before them."""
        cursor, learner = self.state.cursor, self.state.learner
        cursor.advance(len(tasks), sum(task.rows for task in tasks))
        learner.running_loss = learner.running_loss.times(cursor.rows / learner.tally.rows)
        learner.tally.rows = cursor.rows
        learner.heterogeneity = learner.drift = self.state.excess_move = 0.0

    def run_task(self, tasks: list[Task]) -> tuple[float, bytes]:
        """A worker's seconds for the first, from the bytes that it gets to those that it gives."""
        pace = Pace(self.sizes.cuts.block_rows, self, np.inf)
        sent = pickle.dumps((({"": self.reading.work(tasks)}, pace), tasks[0]))
        times = [timed(lambda: pickle.dumps(loop._run_task(*pickle.loads(sent)))) for _ in range(3)]
        return sorted(times)[1]


def timed(work: Callable) -> tuple[float, object]:
    began, result = time.process_time(), work()
    return time.process_time() - began, result


class PlannedRound(NamedTuple):
    rows: np.ndarray  # Of each task.
    row_seconds: float
    depth: int
    cutting: float  # The coordinator's seconds to make the tasks.
    result: bytes  # Of the first.


def stand_in_round(far: FarPass, executor: Executor, result: Path, tasks: int, seconds: float) -> None:
    """Of so many tasks that sleep. Only the coordinator unpacks their results, since the workers share two cores."""
    cursor, reading = far.state.cursor, far.on(executor)
    cursor.round, cursor.depth, first, merge = cursor.round[:tasks], depth_for(tasks), cursor.tasks, reading.merge
    durations = spread(seconds, tasks, 0)

    def sleeping(request: object, task: Task) -> object:
        time.sleep(durations[task.number - first])
        return loop._Outputs([loop._Output({"": result.read_bytes()}, 0, is_last=True)], 0)

    reading.merge = lambda packed: merge(pickle.loads(packed).outputs[0].parts[""])
    reading.joiner, reading.end_round = lambda: operator.itemgetter(0), lambda: None
    with patch.object(loop, "_run_task", sleeping):
        far.run_round(reading)


def measured_cluster(far: FarPass, result: bytes, join_seconds: float, workers: int, sleep: float) -> Cluster:
    """From a long round in a tree, and short ones without. The simulation is then tried on the long one."""
    start, long, short, repeats = far.state, 2 * workers + workers // 2, 64, 5
    with (
        tempfile.TemporaryDirectory() as folder,
        stand_ins(folder, workers) as (client, spent),
        open_pool(Deployment(kind="client", client=client)) as pool,
        sole_share(pool) as share,
    ):
        (file := Path(folder, "result")).write_bytes(result)

        def round_of(tasks: int, seconds: float) -> Spent:
            far.restore(start)
            return spent(lambda: stand_in_round(far, share.executor(), file, tasks, seconds))

        round_of(short, 0)
        rest = spent(lambda: time.sleep(15))
        flat, tree = [round_of(short, 0) for _ in range(repeats)], round_of(long, sleep)
    idle, levels = rest.cpu / rest.seconds, joins_for(long, depth_for(long))
    busy = [sum(each.cpu - idle * each.seconds for each in runs) for runs in (flat, [tree])]
    costs = np.linalg.solve([[repeats * short] * 2, [sum(levels), levels[-1]]], busy).clip(min=0)
    cluster = Cluster(workers, *map(Cost, *costs, idle), join_seconds)
    print(f"With {workers:,} workers: ms of CPU for a task or a join, more for a part, and the share spent at rest")
    for name, cost in (("coordinator", cluster.coordinator), ("scheduler", cluster.scheduler)):
        print(f"  {name:12} {cost.task * 1e3:5.1f} {cost.part * 1e3:5.1f} {cost.idle:4.0%}")
    simulated = round_seconds(cluster, spread(sleep, long, 0), depth_for(long))
    print(f"{long:,} tasks that sleep {sleep:g} s took {tree.seconds:.1f} s. The simulation gives {simulated:.1f} s.")
    return cluster


def spread(seconds: float, count: int, seed: int) -> np.ndarray:
    return seconds * np.random.default_rng(seed).lognormal(-(SPREAD**2) / 2, SPREAD, count)


def planning_seconds(data: str, files: int = 2000) -> float:
    """The coordinator's, for 10¹¹ rows in files like those of the data, whose footers two workers read."""
    file = min(Path(data).iterdir())
    with tempfile.TemporaryDirectory(dir=file.parents[1]) as folder, stand_ins(folder, 2) as (client, _):
        (links := Path(folder, "links")).mkdir()
        for number in range(files):
            (links / f"{number}.parquet").hardlink_to(file)

        def planned() -> int:
            with cluster_at_hand(options := Options(family=DENSE["family"], cluster=client)):
                job = Job(str(links), DENSE["formula"], options)
                job.as_fit("online", job.sizes("online"), job.plan.room)
                return sum(chunk.rows for chunk in shuffled(job.problem.chunks, 0))

        seconds, rows = sorted(timed(planned) for _ in range(3))[1]
    print(f"Listing and planning cost the coordinator {seconds / files * 1e6:.0f} µs a file of {rows // files:,} rows.")
    return seconds * ROWS / rows


def planned_rounds(far: FarPass) -> Iterator[PlannedRound]:
    """All that are left. The pass stays at the start of the last."""
    while far.state.cursor.chunks < len(far.chunks):
        cutting, tasks = timed(far.tasks)
        (seconds, result), last = far.run_task(tasks), copy.deepcopy(far.state)
        rows = np.array([task.rows for task in tasks])
        yield PlannedRound(rows, seconds / rows[0], far.state.cursor.depth, cutting, result)
        far.skip(tasks)
    far.restore(last)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data is generated and kept: 4 GB")
    parser.add_argument("--rows", type=int, default=12_000_000, help="of that data")
    parser.add_argument("--workers", type=int, default=1000)
    parser.add_argument("--sleep", type=float, default=10, help="the seconds of a stand-in's task")
    options = parser.parse_args()

    far = FarPass(data := generated(options.folder, "dense", options.rows))
    blank = copy.deepcopy(far.state)
    far.run_round(far.reading), far.restore(blank)  # That warms the caches.
    opening, _ = timed(lambda: far.run_round(far.reading))
    with one_blas_thread:
        settling, _ = timed(lambda: copy.deepcopy(far.state.learner).settle(far.state.random))
        *_, last = planned = list(planned_rounds(far))
        parts = FAN_IN * [last.result]
        joining, _ = timed(lambda: pickle.dumps(loop._join_parts({"": joined}, list(map(pickle.loads, parts)))))
    cluster = measured_cluster(far, last.result, joining, options.workers, options.sleep)
    planning = planning_seconds(data)

    print(f"A worker takes {last.row_seconds * 1e6:.2f} µs for a row, and {joining * 1e3:.1f} ms for a join.")
    print(f"PROJECTION for {ROWS:.0e} rows. The first task takes {opening:.1f} s, and the rounds after it:")
    total, alone = opening, opening
    for number, each in enumerate(planned):
        durations = each.rows * spread(each.row_seconds, len(each.rows), number)
        seconds = each.cutting + round_seconds(cluster, durations, each.depth) + settling
        print(f"  {len(durations):6,} tasks of {durations.mean():.2f} s, in trees {each.depth} deep: {seconds:.1f} s")
        total, alone = total + seconds, alone + durations.sum()
    ideal = alone / options.workers
    print(f"Planning adds {planning:.1f} s. With it, the efficiency is {ideal / (total + planning):.0%}.")
    text = f"The pass takes {total:.1f} s on {options.workers:,} workers, at an efficiency of {ideal / total:.0%}"
    return verdicts([(f"{text} (target: {TARGET:.0%})", ideal / total >= TARGET)])


if __name__ == "__main__":
    sys.exit(main())
