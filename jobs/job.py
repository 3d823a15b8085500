"""A fit from end to end: the data, the budget, the executor and the solver."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from operator import methodcaller
from typing import Any

from fitonce.cluster.deployment import Deployment
from fitonce.cluster.errors import ClusterError, Exhausted
from fitonce.cluster.machine import usable_cores, usable_memory
from fitonce.cluster.pool import Pool
from fitonce.cluster.share import Share, sole_share
from fitonce.jobs import streaming
from fitonce.jobs.options import Options
from fitonce.jobs.progress import watching
from fitonce.pipeline.budget import Budget
from fitonce.pipeline.families import chosen_family
from fitonce.pipeline.fit import Fit
from fitonce.pipeline.fitting import Fitting, Outcomes, Result
from fitonce.pipeline.formula import used_columns
from fitonce.pipeline.formula_parser import parse_formula
from fitonce.pipeline.held_out import Predictor
from fitonce.pipeline.model import Model
from fitonce.pipeline.plan import Plan, Reserved, Room, Sizes, choose_sizes, make_plan
from fitonce.pipeline.problem import Cost, Problem
from fitonce.pipeline.scan import Observer, OutOfTime, Scan
from fitonce.storage.errors import InputError
from fitonce.storage.formats import open_source
from fitonce.storage.order import shuffled
from fitonce.storage.source import Chunk, Source
from fitonce.storage.stream import StreamChunk
from fitonce.storage.units import parse_size


class Job:
    """Everything that can be checked from metadata is checked before a worker starts."""

    def __init__(self, data: object, formula: str, options: Options, opener: Callable[..., Source] = open_source):
        self.source = source = opener(data)
        streaming.limit(source, options)
        parsed = parse_formula(formula, source, options.weights, options.offset)
        chunks = source.chunks(used_columns(parsed.factors))
        if not chunks:
            raise InputError(f"{source.name} holds no rows.")
        self.options = options
        self.problem = Problem(source.name, chunks, parsed, Cost(chosen_family(options.family), float(options.l2)))
        threads = int(options.threads or max(usable_cores(), options.workers or 1))
        workers = int(options.workers or threads) if options.cluster == "local" else 0
        if workers > threads:
            raise InputError(f"--threads {threads} is too few for --workers {workers}: each worker needs one.")
        self._budget = Budget(
            memory=usable_memory() if options.memory is None else parse_size(options.memory),
            threads=threads,
            processes=workers,
            is_stated=options.memory is not None,
            has_own_threads=options.cluster in (None, "local"),
        )

    def varied(self, **options: Any) -> "Job":
        """For `solve` with other options of the solver. The data, the model and the budget stay."""
        job = copy.copy(self)
        job.options = replace(self.options, **options)
        return job

    def sizes(self, solver: str, problem: Problem | None = None) -> Sizes:
        keep_rows = self.options.keep_rows and int(self.options.keep_rows)
        return choose_sizes(problem or self.problem, self._budget, keep_rows, solver != "batch")

    @cached_property
    def own_sizes(self) -> Sizes:
        return self.sizes(self.options.solver)

    @cached_property
    def plan(self) -> Plan:
        """For running alone."""
        return make_plan(self.problem, self._budget, self.own_sizes)

    @contextmanager
    def alone(self) -> Iterator[Share]:
        """All of the threads or the cluster that the options name."""
        options, threads, workers = self.options, self.plan.threads, self._budget.processes
        if options.cluster is None:
            deployment = Deployment(kind="threads", threads_each=threads)
        elif workers:
            deployment = Deployment(kind="local", workers=workers, threads_each=-(-threads // workers))
        else:
            deployment, threads = Deployment(kind="address", address=options.cluster), options.threads or 0
        with deployment.open() as pool:
            check_workers(pool, self.problem.chunks)
            with sole_share(pool, threads or math.inf) as share:
                yield share

    def fit(self, progress: bool) -> Model:
        with self.alone() as share, watching(self.options.solver, progress) as observer:
            return self.solve(self.options.solver, share, observer).model

    def solve(
        self,
        solver: str,
        share: Share,
        observer: Observer,
        reserved: Reserved | None = None,
        chunks: Sequence[Chunk] | None = None,
        start: Predictor | None = None,
    ) -> Result:
        """Fit all rows or these chunks, for as long as the options allow."""
        problem = replace(self.problem, chunks=chunks) if chunks else self.problem
        sizes = self.sizes(solver, problem)
        fit = self.as_fit(solver, sizes, reserved or make_plan(problem, self._budget, sizes).room, problem)
        if isinstance(stream := problem.chunks[0], StreamChunk):
            with streaming.flowing(stream, self.options) as windows:
                result = _only_result(fit, Scan([stream], sizes.cuts, share.stint(), observer, stream=windows))
            return replace(result, model=streaming.with_ending(result.model, stream.source))
        stint = share.stint(self.options.seconds)
        scan = Scan(shuffled(problem.chunks, fit.seed), sizes.cuts, stint, observer, stint.deadline)
        return _only_result(replace(fit, start=start), scan)

    def as_fit(self, solver: str, sizes: Sizes, room: Room | Reserved, problem: Problem | None = None) -> Fit:
        options, problem = self.options, problem or self.problem
        unasked = 1 if problem.is_stream or solver == "stochastic" else None
        passes = unasked if options.passes == "auto" else int(options.passes)
        rule = options.scaling, float(options.gain)
        return Fit(problem, solver, passes, int(options.seed), sizes.keep_rows, room, *rule)


def _only_result(fit: Fit, scan: Scan) -> Result:
    ((_, outcome),) = within_budget(Fitting({"fit": fit}, scan))
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def within_budget(fitting: Fitting, on_stop: Callable[[], None] = lambda: None) -> Outcomes:
    """The outcomes, which are partial if a limit is reached. `on_stop` then sees the state while it can be resumed."""
    try:
        yield from fitting.outcomes()
        return
    except OutOfTime:
        limit = "time"
    except Exhausted as exhausted:
        limit = str(exhausted)
    on_stop()
    yield from fitting.best_so_far(limit)


def check_workers(pool: Pool, chunks: Sequence[Chunk]) -> None:
    pool.check_versions()
    ends = [chunk for chunk in (chunks[0], chunks[-1]) if not isinstance(chunk, StreamChunk)]
    for chunk in {chunk.file: chunk for chunk in ends}.values():
        for worker, answer in pool.everywhere(methodcaller("is_visible"), chunk).items():
            if answer is not True:
                cause = f" ({answer})" if isinstance(answer, Exception) else ""
                mend = "Every worker needs the data under the same path, and the packages and credentials to read it."
                raise ClusterError(f"Worker {worker} cannot see {chunk.file}{cause}. {mend}")
