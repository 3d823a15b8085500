"""A fit from end to end: the data, the budget, the executor and the solver."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from fitonce.cluster.errors import Exhausted
from fitonce.cluster.share import Share
from fitonce.jobs import streaming
from fitonce.jobs.budgeting import alone, budget_of
from fitonce.jobs.options import Options
from fitonce.jobs.problems import Like, bind_model, problem_on, read_like
from fitonce.jobs.progress import watching
from fitonce.pipeline.curvature import CURVATURES
from fitonce.pipeline.curvature.base import Curvature
from fitonce.pipeline.design.layout import equal_entries
from fitonce.pipeline.design.text_columns import text_columns
from fitonce.pipeline.evaluation.predicting import Predictor
from fitonce.pipeline.fitting import Fitting, Outcomes, Result
from fitonce.pipeline.formula.binder import Binder
from fitonce.pipeline.formula.parser import has_bar
from fitonce.pipeline.model.fitted import Model
from fitonce.pipeline.persist.state_file import StateInfo
from fitonce.pipeline.run.panel_plan import choose_panel
from fitonce.pipeline.run.plan import Plan, Reserved, Room, Sizes, Wide, choose_sizes, make_plan
from fitonce.pipeline.run.problem import Problem
from fitonce.pipeline.run.scan import Observer, Scan, Stopped
from fitonce.pipeline.run.wide_plan import MOST_FULL, choose_wide
from fitonce.pipeline.solvers.fit import Fit
from fitonce.pipeline.solvers.learner import Learner
from fitonce.pipeline.solvers.objective import Objective
from fitonce.storage.errors import InputError
from fitonce.storage.formats import open_source, with_known_columns
from fitonce.storage.memory.stream import StreamChunk
from fitonce.storage.shuffle.order import shuffled
from fitonce.storage.source import Chunk, Source
from fitonce.storage.text.source import TextSource

_MANY_COLUMNS = 1500  # For fewer, a whole Hessian is set aside: that is little, and it is never too little.


class Job:
    """Everything that can be checked from metadata is checked before a worker starts."""

    count = 1  # Of its models.

    def __init__(
        self,
        data: object,
        formula: str | StateInfo,
        options: Options,
        opener: Callable[..., Source] = open_source,
        earlier: Learner | None = None,
    ) -> None:
        """With what a state knows in place of a formula, the job goes on from that state's learner."""
        self.has_bar = formula.formula.has_bar if isinstance(formula, StateInfo) else has_bar(formula)
        options.check_formula(self.has_bar)
        like = read_like(options.like)
        text = text_columns(earlier.layout) if earlier else like.text_columns
        self.source = source = opener(with_known_columns(data, text))
        streaming.limit(source, options, self.has_bar)
        budget = budget_of(options)
        if isinstance(source, TextSource) and budget.has_own_threads:
            source.threads = budget.threads
        if isinstance(formula, StateInfo):
            self.problem, self.objective = problem_on(source, formula.formula, formula.objective), formula.objective
        else:
            self.problem, self.objective = self._posed(formula, options, like)
        self.budget = budget_of(options, source)  # A table has opened its footers only now.
        self.options, self.earlier, self.keeps_state = options, earlier, bool(options.state or earlier)

    def _posed(self, formula: str, options: Options, like: Like) -> tuple[Problem, Objective]:
        bound, objective = bind_model(binder := Binder(self.source, like.formula), formula, options, like)
        return problem_on(self.source, bound, objective, binder.glance.meter.bytes_read), objective

    def written(self, out: str) -> list[str]:
        """The files that its result is saved as."""
        return [out]

    def varied(self, **options: Any) -> "Job":
        """For `solve` with other options of the solver. The data, the model and the budget stay."""
        job = copy.copy(self)
        job.options = replace(self.options, **options)
        return job

    def widened(self) -> "Job":
        """For one that `may_widen`: the same, wide from the start."""
        job = self.varied(curvature=self.curvature)
        vars(job).pop("own_sizes", None)
        job.is_wide, job.may_border = True, False
        return job

    @property
    def curvature(self) -> str:
        """That which it has if it is wide."""
        if self._earlier_stand_in:
            return self._earlier_stand_in.name
        return self.options.curvature if self.options.curvature in CURVATURES else "hybrid"

    @property
    def may_widen(self) -> bool:
        has_obstacle = self.options.obstacle_to_width(self.objective) or self.problem.formula.is_restrained
        return self.options.curvature == "auto" and not has_obstacle

    @property
    def grows_linearly(self) -> bool:
        """Whether its memory grows with its columns, and not with their square."""
        return self.has_bar or self.is_wide

    @property
    def most_full(self) -> float:
        """The coefficients beyond which it widens, however much room there is. A state that has more stays as it is."""
        return math.inf if self.earlier and self.earlier.layout.size > MOST_FULL else MOST_FULL

    @cached_property
    def is_wide(self) -> bool:
        """From the start. Else it may still widen, once its levels are found."""
        if self.options.curvature in CURVATURES or self._earlier_stand_in:
            return True
        if not self.may_widen:
            return False
        problem = self.problem
        if (1 + len(problem.formula.numeric_terms) + problem.cells) * problem.cost.family.width > self.most_full:
            return True
        try:
            make_plan(problem, self.budget, self._full_sizes(self.options.solver, problem))
        except InputError:
            return True
        return False

    @cached_property
    def may_border(self) -> bool:
        """A lasso, bounds, robust errors, classes, tokens and the paper's cruder rules work on whole matrices."""
        cost, terms = self.problem.cost, self.problem.formula.categorical_terms
        has_kinks = self.objective.l1 != 0 or self.problem.formula.has_bounds
        is_newton = self.options.solver != "stochastic" and self.options.scaling == "hessian" and not has_kinks
        is_plain = cost.errors == "model" and cost.family.is_likelihood and cost.family.width == 1
        return (
            is_newton and is_plain and bool(terms) and not (self.grows_linearly or any(term.has_bag for term in terms))
        )

    def equal_columns(self, columns: int, border: int) -> int:
        """Those of a whole Hessian that needs as much memory. The border is what lies outside the largest factor."""
        return math.isqrt(equal_entries(columns, border)) if self.may_border and columns >= _MANY_COLUMNS else columns

    def sizes(self, solver: str, problem: Problem | None = None) -> Sizes:
        problem = problem or self.problem
        if self.has_bar:
            return choose_panel(problem, self.budget.part(self.count))
        return self._wide(problem).sizes if self.is_wide else self._full_sizes(solver, problem)

    def _full_sizes(self, solver: str, problem: Problem) -> Sizes:
        return choose_sizes(problem, self.budget, self._keep_rows, solver != "batch")

    def _wide(self, problem: Problem) -> Wide:
        held = self._earlier_stand_in.capacity if self._earlier_stand_in else None
        sweeps_again = not (problem.is_stream or self.earlier)
        return choose_wide(problem, self.budget.part(self.count), self._keep_rows, self.curvature, sweeps_again, held)

    def _passes(self, solver: str, problem: Problem) -> int | None:
        unasked = 1 if problem.is_stream or solver == "stochastic" or self.earlier else None
        return unasked if self.options.passes == "auto" else int(self.options.passes)

    @property
    def _earlier_stand_in(self) -> Curvature | None:
        return self.earlier.stand_in if self.earlier else None

    @property
    def _keep_rows(self) -> int | None:
        return self.options.keep_rows and int(self.options.keep_rows)

    @cached_property
    def own_sizes(self) -> Sizes:
        return self.sizes(self.options.solver)

    @cached_property
    def plan(self) -> Plan:
        """For running alone."""
        return make_plan(self.problem, self.budget.part(self.count if self.grows_linearly else 1), self.own_sizes)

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
        fit = self.as_fit(solver, sizes, reserved or make_plan(problem, self.budget, sizes).room, problem)
        with self.scan(problem, sizes, share, observer) as scan:
            result = _only_result(replace(fit, start=start), scan)
        return replace(result, model=self.finished(result.model))

    @contextmanager
    def scan(self, problem: Problem, sizes: Sizes, share: Share, observer: Observer) -> Iterator[Scan]:
        if isinstance(stream := problem.chunks[0], StreamChunk):
            with streaming.windows(stream, self.options) as windows:
                yield Scan([stream], sizes.cuts, share.executor(), observer, stream=windows)
        else:
            executor = share.executor(self.options.seconds)
            chunks = shuffled(problem.chunks, int(self.options.seed))
            yield Scan(chunks, sizes.cuts, executor, observer, executor.deadline)

    def finished(self, model: Model) -> Model:
        """With how its stream ended, if it had one."""
        first = self.problem.chunks[0]
        return streaming.with_stop_reason(model, first.source) if isinstance(first, StreamChunk) else model

    def as_fit(self, solver: str, sizes: Sizes, room: Room | Reserved, problem: Problem | None = None) -> Fit:
        options, problem = self.options, problem or self.problem
        passes, rule = self._passes(solver, problem), (options.scaling, float(options.gain))
        room = replace(room, may_border=self.may_border) if isinstance(room, Room) else room
        fit = Fit(problem, solver, passes, int(options.seed), sizes.keep_rows, room, *rule)
        fit = replace(fit, path=self.objective.path(), keeps_state=self.keeps_state, options=options.recorded)
        fit = replace(fit, most_task_rows=sizes.most_task_rows)
        if self.is_wide:
            fit = replace(fit, wide=self._wide(problem))
        elif self.may_widen and isinstance(room, Room):
            wide, limit = self._wide(problem), int(min(room.limit, self.most_full))
            fit = replace(
                fit,
                room=replace(room, limit=limit),
                wide=wide,
                wide_room=Room(self.budget.part(self.count), wide.sizes.footprint),
            )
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
    except (Stopped, Exhausted) as stop:
        limit = str(stop)
    on_stop()
    yield from fitting.best_so_far(limit)
