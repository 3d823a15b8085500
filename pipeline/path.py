"""Fits for many penalties, of which the held-out rows choose one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fitonce.pipeline.cost import Cost
from fitonce.pipeline.design import Rows
from fitonce.pipeline.encoder import Encoder
from fitonce.pipeline.inference import infer
from fitonce.pipeline.judging import held_scan, judging_layout
from fitonce.pipeline.layout import padded
from fitonce.pipeline.problem import NoModel, Solution
from fitonce.pipeline.record import finite_or_none
from fitonce.storage.source import Meter

PENALTIES = 20
STAND_IN = 1e-12  # The ridge during a pass whose penalty is yet to be chosen. Any makes it code every level.
_PROHIBITIVE = 1e100

Solve = Callable[[Cost, Solution | None], Solution]


@dataclass(frozen=True)
class Path:
    name: str  # "l1" or "l2".
    values: tuple[float, ...]  # None at all: as the data suggests.
    other: float  # The penalty that stays.

    def cost(self, base: Cost, value: float) -> Cost:
        l1, l2 = (value, self.other) if self.name == "l1" else (self.other, value)
        return replace(base, l1=l1, l2=l2)


def tuned(solve: Solve, cost: Cost, path: Path) -> Solution:
    """From the strongest penalty down, each fit setting out from the one before it."""
    last = None if path.values else solve(path.cost(cost, _PROHIBITIVE if path.name == "l1" else 1.0), None)
    values = sorted(path.values, reverse=True) if last is None else _suggested(path.name, last)
    steps: list[dict[str, Any]] = []
    best, least, held = None, np.inf, list[Rows]()
    for value in values:
        last = solve(path.cost(last.cost if last and last.cost else cost, value), last)
        held = held or _held_rows(last, cost)
        inference, fitted = infer(last, cost), last.cost or cost
        estimate, size = (
            inference.estimate,
            max(last.layout.size, *(rows.design.extent * last.layout.width for rows in held)),
        )
        theta = padded(inference.theta, size)
        # Deviances under two values of α cannot be compared, so all are taken with the pass's.
        losses = [cost.family.weighted_terms(rows.target, rows.predictor(theta), rows.weight).loss for rows in held]
        deviance = float(2 * sum(loss.sum() for loss in losses) / sum(rows.weight.sum() for rows in held))
        coefficients = {
            name: value for name, value in zip(estimate.names, estimate.values.tolist(), strict=True) if value
        }
        if best is None or deviance < least:
            best, least = last, min(least, deviance)
        steps.append(
            {"l1": fitted.l1, "l2": fitted.l2, "held_out_deviance": finite_or_none(deviance)}
            | {
                "estimated_gap": finite_or_none(inference.estimated_gap),
                "nonzero": len(coefficients),
                "coefficients": coefficients,
            }
        )
    assert best
    return replace(best, path=steps)


def _suggested(name: str, first: Solution) -> list[float]:
    """From where all coefficients are zero, or nearly, down to where the penalty is slight against their errors."""
    assert first.cost
    size, tally = first.layout.size, first.tally
    scales = replace(first.cost, l1=1.0).lasso(size)
    assert scales is not None
    is_penalised = (scales > 0) & (first.loss.hessian.diagonal() > 0)
    if not is_penalised.any():
        raise NoModel("There is no coefficient to penalise. Add terms, or leave the penalty out.")
    information = first.loss.hessian.diagonal()[is_penalised] / np.square(scales[is_penalised])
    if name == "l2":
        highest, lowest = np.quantile(information, 0.75), np.quantile(information, 0.25) / tally.rows / 10
    else:
        dispersion = first.cost.dispersion(2 * first.loss.value, tally.rows, tally)
        highest = np.max(np.abs(first.loss.gradient[is_penalised]) / scales[is_penalised])
        lowest = np.sqrt(dispersion * np.quantile(information, 0.25)) / 10
    top = float(highest) or 1.0
    return [float(f"{value:.3g}") for value in np.geomspace(1.005 * top, min(lowest, top / 100), PENALTIES)]


def _held_rows(solution: Solution, cost: Cost) -> list[Rows]:
    """A level that the fit never saw adds nothing."""
    rows: list[Rows] = []
    if solution.tally.held.count:
        encoder = Encoder(judging_layout(solution.layout), cost.family, Meter())
        scan = held_scan(solution.tally.held, solution.layout.formula)
        blocks = (
            encoder.encode(batches) for task in scan.tasks(scan.rows) for batches in task.blocks(scan.pace, Meter())
        )
        rows = [block for block in blocks if block is not None]
    if not rows:
        raise NoModel("No usable row was held out, so no penalty can be chosen. Check --holdout.")
    return rows
