"""A fit from end to end: the data, the budget, the executor and the solver."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any

from fitonce.cluster.errors import Exhausted
from fitonce.cluster.share import Share
from fitonce.jobs import streaming
from fitonce.jobs.budgeting import alone, budget_of
from fitonce.jobs.options import Options
from fitonce.jobs.posing import pose, problem_on
from fitonce.jobs.progress import watching
from fitonce.pipeline.fit import Fit
from fitonce.pipeline.fitting import Fitting, Outcomes, Result
from fitonce.pipeline.held_out import Predictor
from fitonce.pipeline.model import Model
from fitonce.pipeline.online.learner import Learner
from fitonce.pipeline.plan import Plan, Reserved, Room, Sizes, choose_sizes, make_plan
from fitonce.pipeline.problem import Problem
from fitonce.pipeline.scan import Observer, OutOfTime, Scan
from fitonce.pipeline.state_file import Knowledge
from fitonce.pipeline.text_columns import text_columns
from fitonce.storage.errors import InputError
from fitonce.storage.formats import knowing_text, open_source
from fitonce.storage.order import shuffled
from fitonce.storage.source import Chunk, Source
from fitonce.storage.stream import StreamChunk


class Job:
    """Everything that can be checked from metadata is checked before a worker starts."""

    def __init__(
        self,
        data: object,
        formula: str | Knowledge,
        options: Options,
        opener: Callable[..., Source] = open_source,
        earlier: Learner | None = None,
    ) -> None:
        """With what a state knows in place of a formula, the job goes on from that state's learner."""
        data = knowing_text(data, text_columns(earlier.layout)) if earlier else data
        self.source = source = opener(data)
        streaming.limit(source, options)
        if isinstance(formula, Knowledge):
            self.problem, self.objective = problem_on(source, formula.formula, formula.objective), formula.objective
        else:
            self.problem, self.objective = pose(source, formula, options)
        self.options, self.earlier, self.keeps_state = options, earlier, bool(options.state or earlier)
        self._budget = budget_of(options)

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

    def alone(self) -> AbstractContextManager[Share]:
        return alone(self.options, self.problem.chunks, self.plan.threads)

    @property
    def files(self) -> list[str]:
        return [chunk.file for chunk in self.problem.chunks]

    def run(self, progress: bool) -> Model:
        return self.fit(progress).model

    def fit(self, progress: bool) -> Result:
        with self.alone() as share, watching(self.options.solver, progress) as observer:
            return self.solve(self.options.solver, share, observer)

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
        unasked = 1 if problem.is_stream or solver == "stochastic" or self.earlier else None
        passes = unasked if options.passes == "auto" else int(options.passes)
        rule = options.scaling, float(options.gain)
        fit = Fit(problem, solver, passes, int(options.seed), sizes.keep_rows, room, *rule)
        fit = replace(fit, path=self.objective.path(), keeps_state=self.keeps_state)
        return replace(fit, earlier=self.earlier, earlier_rows=self.earlier.tally.rows_read) if self.earlier else fit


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
