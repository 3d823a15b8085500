"""Running a solver for as many passes as it needs, and writing up the result."""

import time
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from fitonce.pipeline.batch import BatchSolver
from fitonce.pipeline.inference import Inference, infer
from fitonce.pipeline.model import Model
from fitonce.pipeline.online.solver import OnlineSolver
from fitonce.pipeline.plan import Plan
from fitonce.pipeline.problem import Problem, Solution
from fitonce.pipeline.record import USABLE_GAP
from fitonce.pipeline.scan import Executor, Observer
from fitonce.storage.errors import abridge

_GOOD_GAP = 0.002
_MOST_AUTO_PASSES = 5


@dataclass(frozen=True)
class Method:
    solver: str
    passes: int | None  # None: as many as the estimated gap calls for.
    seed: int


def run(
    problem: Problem, method: Method, plan: Plan, executor: Executor, observer: Observer
) -> tuple[Model, Inference]:
    started = time.perf_counter()
    is_online = method.solver == "online"
    solver: OnlineSolver | BatchSolver
    with threadpool_limits(1):  # The executor's threads are the whole budget.
        if is_online:
            solver = OnlineSolver(problem, plan, executor, observer, method.seed)
        else:
            solver = BatchSolver(problem, plan, executor, observer)
        solution = solver.solve()
        inference = infer(solution, problem.cost)
        while isinstance(solver, OnlineSolver) and (
            reason := _reason_to_go_on(method, solver.passes, solution, inference)
        ):
            solution = solver.refine(solution, reason)
            inference = infer(solution, problem.cost)
    formula, family, tally, estimate = problem.formula, problem.cost.family, solution.tally, inference.estimate
    event = tally.classes.get(True)
    model = Model(
        formula=formula.text,
        family=family.name,
        link=family.link,
        weights=formula.weights.name if formula.weights else None,
        offset=formula.offset.name if formula.offset else None,
        l2=problem.cost.l2,
        solver=method.solver,
        seed=method.seed if is_online else None,
        keep_rows=plan.keep_rows if is_online else None,
        event=f"{formula.response.name} is {event[0]}" if event else None,
        reference_levels=inference.reporter.coding.references,
        rows=tally.rows,
        rows_dropped=tally.dropped,
        missing=dict(tally.missing),
        rows_without_weight=tally.weightless,
        deviance=max(0.0, 2 * solution.loss.value),
        dispersion=inference.dispersion,
        passes=solver.passes,
        bytes_read=solver.bytes_read,
        seconds=time.perf_counter() - started,
        estimated_gap=inference.estimated_gap,
        converged=solution.is_converged and not (estimate.is_separated | estimate.is_aliased).all(),
        warnings=_warnings(problem, solution, inference, solver.passes, is_online),
        estimate=estimate,
        layout=solution.layout,
        theta=inference.theta,
    )
    return model, inference


def _reason_to_go_on(method: Method, passes: int, solution: Solution, inference: Inference) -> str:
    if method.passes is not None:
        return f"Pass {passes + 1} of {method.passes}." if passes < method.passes else ""
    if passes >= _MOST_AUTO_PASSES:
        return ""
    if not inference.estimated_gap <= _GOOD_GAP:
        return f"The estimated gap is {inference.estimated_gap:.2g}, above {_GOOD_GAP}: reading the data again."
    if not solution.is_separation_sure:
        return "Some coefficients look separated in the kept sample: reading the data again to make sure."
    return ""


def _warnings(problem: Problem, solution: Solution, inference: Inference, passes: int, is_online: bool) -> list[str]:
    estimate, warnings = inference.estimate, solution.tally.meter.warnings(problem.name)
    if estimate.is_aliased.any():
        warnings.append(
            f"Collinear with earlier columns, so left out (aliased): "
            f"{abridge(estimate.names_where(estimate.is_aliased), 20)}. "
            "If a column's mean dwarfs its spread, as with years "
            "or timestamps in a power or an interaction, subtract a typical value first: I(year - 2020)."
        )
    if estimate.is_separated.any():
        warnings.append(
            f"Separated, so without a finite estimate or a standard error: "
            f"{abridge(estimate.names_where(estimate.is_separated), 20)}. They predict some rows' "
            f"{problem.formula.response.name} perfectly. A penalty such as --l2 1 gives them finite values."
        )
    if not solution.is_separation_sure:
        warnings.append("Some of this separation was seen in the kept sample alone. --solver batch makes sure.")
    if problem.cost.family.has_dispersion and solution.tally.rows <= (~estimate.is_aliased).sum():
        warnings.append("There are no more rows than coefficients, so the standard errors are unknown.")
    if not solution.is_converged:
        warnings.append(f"The solver did not converge in {passes} passes. A penalty such as --l2 1 may help.")
    if not inference.estimated_gap <= USABLE_GAP:
        mend = " Allow more --passes, raise --keep-rows, or use --solver batch." if is_online else ""
        warnings.append(
            f"The estimated gap is {inference.estimated_gap:.2g}, above {USABLE_GAP}: these coefficients are not yet "
            f"those of the exact fit.{mend}"
        )
    return warnings
