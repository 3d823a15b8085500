"""From a wide solver's answer to a model, which says what is not known of it."""

import numpy as np

from fitonce.pipeline.fit import Fit
from fitonce.pipeline.record import USABLE_GAP, finite_or_none
from fitonce.pipeline.wide.learner import Answer
from fitonce.pipeline.wide.model import WideModel, largest
from fitonce.pipeline.wide.names import name_of
from fitonce.pipeline.wide.state import WideState
from fitonce.pipeline.wide.suspicions import SORTED
from fitonce.pipeline.write_up import facts_of, held_out, held_out_doubts, stopped


def write_up_wide(fit: Fit, state: WideState, answer: Answer, limit: str = "") -> WideModel:
    """`limit` names what stopped the solver early, if anything did."""
    learner, problem, theta = state.learner, fit.problem, answer.theta.ravel()
    layout, tally, cost = learner.layout, learner.tally, learner.cost
    evaluation, rows = held_out(layout, tally, theta, cost), fit.earlier_rows + problem.rows
    is_exact = answer.is_exact and not limit
    doubt = stopped(limit, tally, rows, state.passes) if limit else "" if is_exact else _doubt(fit, state, answer)
    null_deviance = tally.baseline.null_deviance(cost.family, layout.formula.has_intercept)
    facts = facts_of(fit, tally, cost, evaluation)
    facts["keep_rows"] = facts["keep_rows"] and learner.keep_rows
    return WideModel(
        **facts,
        reference_levels={},
        deviance=2 * answer.loss,
        null_deviance=finite_or_none(float(null_deviance)),
        dispersion=float(getattr(cost.family, "alpha", np.nan if cost.family.has_dispersion else 1.0)),
        learning_curve=state.curve,
        passes=state.passes,
        bytes_read=state.bytes_read + problem.glanced_bytes,
        seconds=state.seconds,
        estimated_gap=answer.gap if is_exact else np.nan,
        converged=not doubt,
        partial=bool(limit),
        warnings=[
            *tally.meter.warnings(problem.name),
            *([] if limit else [_unknowns(fit, state, answer)]),
            *filter(None, [doubt]),
            *held_out_doubts(layout, evaluation),
        ],
        curvature=learner.curvature.name,
        estimate=largest(layout, theta),
        layout=layout,
        theta=theta,
    )


def _unknowns(fit: Fit, state: WideState, answer: Answer) -> str:
    curvature = state.learner.curvature
    shape = f" ({curvature.description})" * bool(curvature.description and state.learner.summed_rows)
    cause = f"The curvature is {curvature.name}{shape}, so the standard errors"
    if answer.is_exact:
        return f"{cause} are unknown."
    if np.isfinite(answer.gap):
        return f"{cause} and the gap are unknown. By that curvature the gap was near {answer.gap:.0e} in the last pass."
    mend = (
        "" if fit.problem.is_stream or fit.earlier else " --passes N refines the fit, and `compare` measures its gap."
    )
    return f"{cause} and the gap are unknown.{mend}"


def _doubt(fit: Fit, state: WideState, answer: Answer) -> str:
    if fit.solver == "batch" or (state.passes == 1 and np.isfinite(answer.gap)):
        return f"The solver did not converge in {state.passes} passes. A stronger --l2 may help."
    if answer.gap <= USABLE_GAP:
        return ""
    learner, again = state.learner, ", or allow more --passes" * (not (fit.problem.is_stream or fit.earlier))
    doubt = "these coefficients may be far from those of the exact fit"
    if learner.order.unrest > SORTED:
        return f"The data looks sorted, so {doubt}. Shuffle it with `fitonce convert --shuffle`{again}."
    if learner.offset_column:
        name = name_of(learner.layout, learner.offset_column)
        return f"The values of {name} vary little for their size, so {doubt}. Subtract a typical one{again}."
    return f"The gap seems to be above {USABLE_GAP}, so {doubt}. Raise --keep-rows{again}." * (answer.gap > USABLE_GAP)
