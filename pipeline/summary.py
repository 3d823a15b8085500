"""A model as text for a statistician."""

import textwrap
from collections.abc import Sequence

import numpy as np
from scipy import special

from fitonce.pipeline.estimate import Estimate
from fitonce.pipeline.families import family_named
from fitonce.pipeline.record import USABLE_GAP, Record
from fitonce.storage.errors import printable

_WIDTH = 110
_EXACT = 1e-10  # A smaller estimated gap is rounding.


def summarise(record: Record, estimate: Estimate) -> str:
    is_likelihood = record.errors == "model"
    has_dispersion = is_likelihood and family_named(record.family).has_dispersion
    degrees = record.rows - int((~estimate.is_aliased).sum())
    about = "About " if record.solver != "batch" and record.estimated_gap > _EXACT else ""
    fit = f"{about}{_number(record.deviance, 7)} on {degrees:,} degrees of freedom"
    if has_dispersion:
        fit += f"; dispersion {_number(record.dispersion)}"
    if not is_likelihood:
        fit = f"{about}{_number(record.deviance / 2, 7)} in all. It is no likelihood, so the standard errors are robust"
    if record.partial and np.isnan(record.deviance):
        fit = "Unknown"
    notes = [("Deviance" if is_likelihood else "Loss", fit), *(("Warning", warning) for warning in record.warnings)]
    sections = [
        labelled(heading(record)),
        _table(estimate, degrees if has_dispersion else None),
        labelled([*_references(record), *notes]),
        verdict(record),
    ]
    return "\n\n".join(sections)


def heading(record: Record) -> list[tuple[str, str]]:
    """What was fitted, to how many rows."""
    is_likelihood = record.errors == "model"
    family = f"{record.family}, {record.link} link" if is_likelihood else record.family
    event = f"models the probability that {record.event}" if is_likelihood else f"y is 1 where {record.event}"
    rule = f"{record.solver}, with the scaling {record.scaling}" + f" and a gain of {record.gain:g}" * (
        record.gain != 1
    )
    causes = [f"{column} missing in {count:,}" for column, count in record.missing.items()]
    if record.rows_without_weight:
        causes.append(f"zero weight or exposure in {record.rows_without_weight:,}")
    dropped = f"; {record.rows_dropped:,} dropped ({', '.join(causes)})" if record.rows_dropped else ""
    lines = {
        "Formula": record.formula,
        "Family": f"{family}; {event}" if record.event else family,
        "Weights": record.weights,
        "Offset": record.offset,
        "Penalty": f"L2, {record.l2:g}; the estimates are shrunk, so tests are approximate" if record.l2 else None,
        "Solver": rule if record.solver == "stochastic" or record.scaling != "hessian" else None,
        "Rows": f"{record.rows:,} used{dropped}",
    }
    return [(label, text) for label, text in lines.items() if text]


def labelled(lines: Sequence[tuple[str, str]]) -> str:
    return "\n".join(
        textwrap.fill(
            printable(text),
            _WIDTH,
            initial_indent=f"{label + ':':<11}",
            subsequent_indent=" " * 11,
            break_on_hyphens=False,
        )
        for label, text in lines
    )


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table whose first column is set to the left and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells
    )


def verdict(record: Record) -> str:
    """One line on the passes made and the distance from the exact fit."""
    passes = f"{record.passes} pass{'es' * (record.passes != 1)} over the data in {record.seconds:.1f} s"
    if record.partial:
        gap = f"estimated gap {explain_gap(record.estimated_gap)}" if record.estimated_gap >= 0 else "gap unknown"
        return f"PARTIAL: stopped in pass {record.passes} after {record.seconds:.1f} s; {gap}."
    if record.solver == "batch":
        outcome = "converged: this is the exact fit" if record.converged else "did NOT converge"
        gap = f"below {_EXACT:g}" if record.estimated_gap < _EXACT else f"{record.estimated_gap:.1g}"
        return f"{passes}; the batch solver {outcome} (estimated gap {gap})."
    if not record.converged:
        return f"{passes}; no coefficient has a finite estimate, so there is no gap to estimate."
    return f"{passes}; estimated gap {explain_gap(record.estimated_gap)}."


def explain_gap(gap: float) -> str:
    if gap < _EXACT:
        return f"below {_EXACT:g}: this is the exact fit"
    distance = np.format_float_positional(np.sqrt(gap), precision=1 + (gap > 1), fractional=False, trim="-")
    judgement = "" if gap <= USABLE_GAP else ", which is too far"
    return f"{gap:.2g}: about {distance} standard errors from the exact fit{judgement}"


def _references(record: Record) -> list[tuple[str, str]]:
    levels = ", ".join(f"{factor} = {level}" for factor, level in record.reference_levels.items())
    return [("Reference", levels)] if levels else []


def _table(estimate: Estimate, degrees: int | None) -> str:
    """With t statistics if the dispersion was estimated on some degrees of freedom, else z."""
    values, errors = estimate.values, estimate.errors
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = values / errors
    letter = "z" if degrees is None else "t"
    tails = 2 * (special.ndtr(-np.abs(scores)) if degrees is None else special.stdtr(degrees, -np.abs(scores)))
    margins = errors * (special.ndtri(0.975) if degrees is None else special.stdtrit(degrees, 0.975))
    rows = [["", "Estimate", "Std. error", letter, f"P>|{letter}|", "[2.5%", "97.5%]"]]
    for position, name in enumerate(estimate.names):
        value, margin, tail = values[position], margins[position], tails[position]
        if estimate.is_aliased[position]:
            cells = ["aliased"]
        elif estimate.is_separated[position]:
            cells = [_number(value), "separated"]
        elif np.isnan(margin):
            cells = [_number(value), "unknown"]
        else:
            score = f"{scores[position]:{'.2f' if abs(scores[position]) < 1e6 else '.2e'}}"
            cells = [_number(value), _number(errors[position], 4), score, "<0.0001" if tail < 1e-4 else f"{tail:.4f}"]
            cells += [_number(value - margin), _number(value + margin)]
        rows.append([name, *cells, *[""] * (6 - len(cells))])
    return aligned(rows)


def _number(value: float, digits: int = 5) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:#,.{digits}g}"
