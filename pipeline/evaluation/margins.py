"""The sums behind average marginal effects, and their gradients in the coefficients."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from fitonce.pipeline.design.encoder import build_design
from fitonce.pipeline.design.extrapolation import Extrapolation, unseen_levels
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.matrix import Design, Power
from fitonce.pipeline.evaluation.predicting import Predicted
from fitonce.pipeline.evaluation.variables import Variable, levels_of
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.families.rates import means_and_rates, slopes_and_bends
from fitonce.pipeline.formula.counterfactual import Counterfactual, Slopes
from fitonce.pipeline.formula.frame import Cell, Frame
from fitonce.pipeline.formula.terms import Factor, Term
from fitonce.pipeline.numerics.arrays import Floats, Indices
from fitonce.storage.source import Batch

# A link's mean is analytic and bounded this far from the real line, which sets the pace of interpolation.
_STRIPS = {"logit": 3.0, "probit": 2.0, "cloglog": 1.5}
_DIGITS = 12
_GROUPS_PER_SWEEP = 32  # So many groups of a batch cost about as much again as its rows.
_SMALL_SUMS = 1 << 22
_SEPARATED = 1e-8  # Rows whose means move by a smaller share of the usual rate are at the edge of their range.

Sums = dict[int, list[Floats]]


@dataclass(frozen=True)
class Observed:
    """A batch as it is."""

    family: Family
    frame: Frame
    design: Design
    eta: Floats
    weight: Floats

    @cached_property
    def means_and_rates(self) -> tuple[Floats, Floats]:
        return means_and_rates(self.family, self.eta)


class Totals(NamedTuple):
    """Weighted sums over the rows, with the variable at each level. A slope counts as one level."""

    values: Floats  # [level, mean]
    gradients: Floats  # [level, mean, coefficient]
    uses: Floats  # [level, coefficient]: the squares of its own terms' entries. The last stand for unseen cells.


class Margin(ABC):
    """How one variable's sums are taken. It needs a design of just the terms that the variable moves."""

    def __init__(self, variable: Variable, layout: Layout, theta: Floats, family: Family) -> None:
        """The layout has no shear."""
        formula, self.variable, self.size, self.family = layout.formula, variable, layout.size, family
        terms = tuple(term for term in formula.terms if any(map(variable.moves, term.factors)))
        assert layout.centres is not None
        dense = [position for position, term in enumerate(formula.numeric_terms) if term in terms]
        centres = layout.centres[dense] * bool(variable.levels)
        self.own = Layout(replace(formula, terms=terms), centres, [], classes=layout.classes)
        columns = [0, *(1 + position for position in dense)]
        for term, cells in zip(formula.categorical_terms, layout.cells, strict=True):
            if term in terms:
                self.own.cells.append({cell: column for column, cell in enumerate(cells, len(columns))})
                columns += cells.values()
        # Of the own coefficients, but for the intercepts. One more column stands for unseen cells.
        self.places = layout.coefficients_of(np.array([*columns[1:], layout.columns]))
        self.theta = np.r_[np.zeros(layout.width), np.pad(theta, (0, layout.width))[self.places]]
        self.offset = formula.offset if formula.offset and variable.moves(formula.offset) else None

    @abstractmethod
    def sums(self, batch: Observed) -> Iterator[tuple[int, list[Floats]]]:
        """Those of one key add up."""

    def totals(self, sums: Sums) -> Totals:
        return Totals(*(np.array(parts) for parts in zip(*(sums[key] for key in sorted(sums)), strict=True)))

    @property
    def entries(self) -> int:
        """About how many numbers its sums hold."""
        return (len(self.variable.levels) or 1) * (self.own.width + 2) * self.size

    def _pulled(self, design: Design, vectors: Floats, is_own: bool, power: Power = 1) -> Floats:
        """Xᵀ·v for each [predictor, row], in the model's coefficients and those of an unseen cell."""
        width = self.own.width
        size = len(self.theta) if is_own else max(self.size + width, design.extent * width)
        sums = np.array([design.transposed_times(v if width > 1 else v[0], size, power=power) for v in vectors])
        if not is_own:
            return sums[:, : self.size + width]
        placed = np.zeros((len(sums), self.size + width))
        placed[:, self.places] = sums[:, width:]
        return placed

    def _uses(self, design: Design, weight: Floats) -> Floats:
        return np.asarray(self._pulled(design, np.atleast_2d(weight)[np.newaxis], True, power=2)[0])

    def _own_predictor(self, frame: Frame) -> tuple[Design, Floats]:
        design = build_design(frame, self.own, may_grow=False)
        return design, design.times(self.theta) + (frame.product([self.offset]) if self.offset else 0.0)

    def _of_others(self, design: Design, rates: Floats) -> Floats:
        gradient = self._pulled(design, rates, is_own=False)
        gradient[:, self.places] = 0
        return gradient


class Slope(Margin):
    def sums(self, batch: Observed) -> Iterator[tuple[int, list[Floats]]]:
        (means, rates), weight = batch.means_and_rates, batch.weight
        design, move = self._own_predictor(Slopes(batch.frame, self.variable.factor.expression))
        slopes, bends = slopes_and_bends(self.family, batch.eta, move, means, rates)
        gradient = self._pulled(design, rates * weight, is_own=True)
        if bends.any():
            gradient += self._pulled(batch.design, bends * weight, is_own=False)
        speeds = np.abs(rates).sum(axis=0)
        uses = [self._uses(design, speeds * weight), self._uses(design, weight)]
        yield 0, [slopes @ weight, gradient, *uses, np.array([speeds.mean(axis=0) @ weight, weight.sum()])]

    def totals(self, sums: Sums) -> Totals:
        value, gradient, felt, uses, (speed, weight) = sums[0]
        is_felt = felt * weight >= _SEPARATED * speed * uses
        return Totals(value[np.newaxis], gradient[np.newaxis], (uses * is_felt)[np.newaxis])


class EachLevel(Margin):
    """Predicts every row at every level."""

    def sums(self, batch: Observed) -> Iterator[tuple[int, list[Floats]]]:
        rest = batch.eta - self._own_predictor(batch.frame)[1]
        for key, level in enumerate(self.variable.levels):
            design, own = self._own_predictor(Counterfactual(batch.frame, self.variable.factor.expression, level))
            means, rates = means_and_rates(self.family, rest + own)
            rates = rates * batch.weight
            gradient = self._of_others(batch.design, rates) + self._pulled(design, rates, is_own=True)
            yield key, [means @ batch.weight, gradient, self._uses(design, batch.weight)]


class Shifts(Margin):
    """For a level that shifts the predictor alike in all rows that agree in the factors that it is crossed with.

    The sums are then smooth functions of the shift, and follow for all levels from those at a few nodes. One is enough
    under the log link, and under the identity, where the shift may be a slope too.
    """

    def __init__(self, variable: Variable, layout: Layout, theta: Floats, family: Family) -> None:
        super().__init__(variable, layout, theta, family)
        factors = dict.fromkeys(factor for term in self.own.formula.terms for factor in term.categorical)
        self.partners = {factor: _alone(layout, factor) for factor in factors if not variable.moves(factor)}
        self.shape = [partner.columns + 1 for partner in self.partners.values()]
        self.nodes = np.zeros(1)
        if family.link in _STRIPS:
            shifts = [self.theta[[0, *cells.values()]] for cells in self.own.cells]
            low, high = sum(map(np.min, shifts)), sum(map(np.max, shifts))
            self.middle, self.radius = (low + high) / 2, max((high - low) / 2, 1e-3)
            count = math.ceil(_DIGITS * math.log(10) / math.asinh(_STRIPS[family.link] / self.radius))
            self.nodes = self.middle + self.radius * chebyshev.chebpts1(min(count, len(variable.levels)))

    @property
    def is_quicker(self) -> bool:
        """And right."""
        terms, link, levels = self.own.formula.terms, self.family.link, len(self.variable.levels)
        moved = {factor for term in terms for factor in term.factors if self.variable.moves(factor)}
        is_plain = moved == {self.variable.factor} and self.variable.factor.is_categorical and not self.offset
        is_plain &= not (self.family.is_multiclass or any(term.has_bag for term in terms))
        is_shift = link == "identity" or (link in ("log", *_STRIPS) and all(term.is_partition for term in terms))
        sweeps = len(self.nodes) * (1 + math.prod(self.shape) / _GROUPS_PER_SWEEP)
        return is_plain and is_shift and sweeps < levels and self.entries <= max(super().entries, _SMALL_SUMS)

    @property
    def entries(self) -> int:
        return math.prod(self.shape) * len(self.nodes) * self.size

    def sums(self, batch: Observed) -> Iterator[tuple[int, list[Floats]]]:
        own, eta = self._own_predictor(batch.frame)
        entries = own.values if own.values.size else np.ones(own.codes.shape)
        rest = batch.eta - eta
        for key, rows in self._groups(batch.frame):
            design, weight = batch.design.take(rows) if self.partners else batch.design, batch.weight[rows]
            parts, values = [], entries[:, rows]
            for node in self.nodes:
                means, rates = means_and_rates(self.family, rest[rows] + node)
                rates = rates * weight
                parts.append((means[0] @ weight, self._of_others(design, rates)[0], values @ rates[0, 0]))
            yield key, [*map(np.array, zip(*parts, strict=True)), np.square(values) @ weight]

    def totals(self, sums: Sums) -> Totals:
        levels = np.arange(len(self.variable.levels))
        values, (gradients, uses) = np.zeros(len(levels)), np.zeros((2, len(levels), self.size + 1))
        for key, (means, of_others, of_own, squares) in sums.items():
            columns = self._columns(key)
            shifts, places = self.theta[columns], (levels[:, np.newaxis], self.places[columns - 1])
            shares = self._shares(shifts.sum(axis=1))
            values += shares @ means + (shifts @ of_own[0] if self.family.link == "identity" else 0.0)
            gradients += shares @ of_others
            np.add.at(gradients, places, shares @ of_own)
            np.add.at(uses, places, squares)
        return Totals(values[:, np.newaxis], gradients[:, np.newaxis], uses)

    def _groups(self, frame: Frame) -> Iterator[tuple[int, Indices]]:
        keys = np.zeros(frame.rows, np.int64)
        for partner, count in zip(self.partners.values(), self.shape, strict=True):
            codes, columns = partner.find(0, frame, may_grow=False)
            keys = keys * count + columns[codes]
        order = np.argsort(keys, kind="stable")
        for rows in np.split(order, 1 + np.flatnonzero(np.diff(keys[order]))):
            yield int(keys[rows[0]]), rows

    def _columns(self, key: int) -> Indices:
        """[level, term]: the own columns of a group's cells."""
        found: dict[Factor, Any] = {}
        for (factor, partner), column in zip(
            self.partners.items(), np.unravel_index(key, [*self.shape, 1]), strict=False
        ):
            found[factor] = next((level for (level,), own in partner.cells[0].items() if own == column), None)
        columns, unseen = [], self.own.columns
        for term, cells in zip(self.own.formula.terms, self.own.cells, strict=True):
            wanted = (tuple(found.get(factor, level) for factor in term.categorical) for level in self.variable.levels)
            columns.append([cells.get(cell, unseen) for cell in wanted])
        return np.transpose(columns)

    def _shares(self, shifts: Floats) -> Floats:
        """[level, node]: how the sums at the nodes make up those at these shifts."""
        if self.family.link not in _STRIPS:
            return np.exp(shifts * (self.family.link == "log"))[:, np.newaxis]
        at_shifts, at_nodes = (
            chebyshev.chebvander((points - self.middle) / self.radius, len(self.nodes) - 1)
            for points in (shifts, self.nodes)
        )
        return np.asarray(at_shifts @ np.linalg.inv(at_nodes))


def _alone(layout: Layout, factor: Factor) -> Layout:
    cells: dict[Cell, int] = {(level,): column for column, level in enumerate(levels_of(layout, factor), start=1)}
    return Layout(replace(layout.formula, terms=(Term((factor,)),)), np.zeros(0), [cells])


def margin_of(variable: Variable, layout: Layout, theta: Floats, family: Family) -> Margin:
    if not variable.levels:
        return Slope(variable, layout, theta, family)
    shifts = Shifts(variable, layout, theta, family)
    return shifts if shifts.is_quicker else EachLevel(variable, layout, theta, family)


class Margins:
    """The sums of some variables. A row with an unseen level is left out, unless that term is among the `shrunk`."""

    def __init__(self, margins: Sequence[Margin], shrunk: Collection[Term]) -> None:
        self._margins, self._shrunk = margins, shrunk
        self.rows, self.rows_met, self.weight, self.extrapolation = 0, 0, 0.0, Extrapolation()
        self.sums: list[Sums] = [{} for _ in margins]

    def add(self, batch: Batch, fits: Iterator[Predicted]) -> None:
        self.rows_met += batch.rows
        for fit in fits:
            frame, rows, eta = fit.frame, fit.rows, fit.outputs + fit.rows.offset
            unseen = unseen_levels(fit.layout, rows.design)
            self.extrapolation.note(frame, fit.layout.formula, unseen)
            if masks := [mask for term, mask in unseen if term not in self._shrunk]:
                is_unseen = np.any(masks, axis=0)
                frame.drop(is_unseen)
                rows, eta = rows.take(np.flatnonzero(~is_unseen)), eta[..., ~is_unseen]
            self.rows += len(rows)
            self.weight += float(rows.weight.sum())
            observed = Observed(self._margins[0].family, frame, rows.design, eta, rows.weight)
            for margin, sums in zip(self._margins, self.sums, strict=True):
                _add(sums, margin.sums(observed) if len(rows) else iter(()))

    def merge(self, other: "Margins") -> None:
        self.rows += other.rows
        self.rows_met += other.rows_met
        self.weight += other.weight
        self.extrapolation.merge(other.extrapolation)
        for sums, more in zip(self.sums, other.sums, strict=True):
            _add(sums, iter(more.items()))


@np.errstate(all="ignore")
def _add(sums: Sums, more: Iterator[tuple[int, list[Floats]]]) -> None:
    for key, parts in more:
        sums[key] = [old + new for old, new in zip(sums[key], parts, strict=True)] if key in sums else parts
