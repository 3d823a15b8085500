"""From a solution to a model, with every doubt about it in words."""

import math

from fitonce.pipeline.families.nonlinear import Nonlinear
from fitonce.pipeline.families.own import OWN
from fitonce.pipeline.fit import Fit
from fitonce.pipeline.inference import Inference
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.model import Model
from fitonce.pipeline.problem import Problem, Solution
from fitonce.pipeline.record import USABLE_GAP
from fitonce.storage.errors import abridge

_MENDS = {
    "online": " Allow more --passes, raise --keep-rows, or use --solver batch.",
    "stream": " Raise --keep-rows, or send the rows in a random order.",
    "stochastic": " One example at a time needs many rows in a random order; --solver online does not.",
    "batch": "",
}


def write_up(
    fit: Fit, solution: Solution, inference: Inference, passes: int, bytes_read: int, seconds: float, limit: str
) -> Model:
    """`limit` names what stopped the solver early, if anything did."""
    problem, tally, estimate, is_online = fit.problem, solution.tally, inference.estimate, fit.solver != "batch"
    formula, family, event = problem.formula, problem.cost.family, tally.classes.get(True)
    # The exact fits of n and of all N rows are N/n − 1 apart, in expectation, if the n are like the rest.
    shortness = 1.0 if problem.is_stream else problem.rows / tally.rows_read
    gap = inference.estimated_gap * shortness + (shortness - 1)
    doubts = [_stopped(limit, solution, problem.rows, passes)] if limit else _shortfalls(fit, solution, gap, passes)
    is_nonlinear, loss = isinstance(family, Nonlinear), solution.answer.value
    return Model(
        formula=formula.text,
        family=family.name,
        link=family.link,
        weights=formula.weights.name if formula.weights else None,
        offset=formula.offset.name if formula.offset else None,
        l2=problem.cost.l2,
        solver=fit.solver,
        seed=fit.seed if is_online else None,
        keep_rows=fit.keep_rows if is_online else None,
        event=f"{formula.response.name} is {event[0]}" if event else None,
        reference_levels=inference.reporter.coding.references,
        rows=tally.rows,
        rows_dropped=tally.dropped,
        missing=dict(tally.missing),
        rows_without_weight=tally.weightless,
        deviance=0.0 if loss < 0 else 2 * loss,
        dispersion=inference.dispersion,
        passes=passes,
        bytes_read=bytes_read,
        seconds=seconds,
        estimated_gap=gap,
        converged=solution.is_converged and not (estimate.is_separated | estimate.is_aliased).all(),
        partial=bool(limit),
        warnings=_warnings(problem, solution, inference) + doubts,
        estimate=estimate,
        scaling=fit.scaling,
        gain=fit.gain,
        errors="model" if family.is_likelihood else "robust",
        layout=Layout.uncentred(formula) if is_nonlinear else solution.layout,
        theta=estimate.centred if is_nonlinear else inference.theta,
        own=family if family.name.startswith(OWN) else None,
    )


def _warnings(problem: Problem, solution: Solution, inference: Inference) -> list[str]:
    warnings, estimate = solution.tally.meter.warnings(problem.name), inference.estimate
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
    if not inference.has_firm_errors:
        warnings.append(
            "The standard errors and the gap cannot be trusted: the loss curves upwards at too few rows. If it has a "
            "scale, as Huber's has, match that to the residuals. If classes are all but separated, add --l2."
        )
    if not solution.is_separation_sure:
        warnings.append("Some of this separation was seen in the kept sample alone. --solver batch makes sure.")
    if problem.cost.family.has_dispersion and solution.tally.rows <= (~estimate.is_aliased).sum():
        warnings.append("There are no more rows than coefficients, so the standard errors are unknown.")
    return warnings


def _shortfalls(fit: Fit, solution: Solution, gap: float, passes: int) -> list[str]:
    warnings = []
    if not solution.is_converged:
        mend = "A penalty such as --l2 1" if fit.scaling == "hessian" else "--scaling hessian"
        warnings.append(f"The solver did not converge in {passes} passes. {mend} may help.")
    if not gap <= USABLE_GAP:
        mend = _MENDS["stream" if fit.problem.is_stream and fit.solver == "online" else fit.solver]
        warnings.append(
            f"The estimated gap is {gap:.2g}, above {USABLE_GAP}: these coefficients are not yet "
            f"those of the exact fit.{mend}"
        )
    return warnings


def _stopped(limit: str, solution: Solution, rows: int, passes: int) -> str:
    read = solution.tally.rows_read
    if read < rows:
        extent = f"after {read:,} of {rows:,} rows. If the files are sorted, those may be unlike the rest"
    else:
        extent = f"in pass {passes}, so this is the best of the passes before it"
    is_rough = math.isnan(solution.loss.value)
    rough = " It is the batch solver's first guess, whose standard errors are rough too." * is_rough
    return f"Partial: the {limit} ran out {extent}.{rough}"
