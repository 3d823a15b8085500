"""What a solver is given, and what it hands back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fitonce.pipeline.design.cost import Cost
from fitonce.pipeline.design.covariance_sums import CovarianceSums
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.quadratic import Quadratic
from fitonce.pipeline.design.tally import Tally
from fitonce.pipeline.formula.terms import Formula
from fitonce.pipeline.numerics.arrays import Floats
from fitonce.pipeline.numerics.bordered import Bordered
from fitonce.storage.errors import InputError, abridge
from fitonce.storage.source import ENDLESS, Chunk, open_bytes


class NoModel(InputError):
    """The rows are sound, but too few or too alike to have a model."""


class AtTheEdge(InputError):
    """Some rows were expanded where the link gives them no possible mean."""


@dataclass(frozen=True)
class Problem:
    name: str
    chunks: Sequence[Chunk]
    formula: Formula
    cost: Cost
    pruned_rows: int = 0  # Of the chunks that the condition ruled out unread.
    glanced_bytes: int = 0  # Read before the pass.
    entries: float = 0.0  # That a row has in its bags, on average.
    cells: int = 0  # That it has at least, if it might be wide and is long enough for a look to pay.
    narrow_columns: int = 0  # That are read as float32.
    reading: dict[str, Any] = field(default_factory=dict)  # The options that the user gave for its text files.
    table: dict[str, Any] | None = None  # The format, id and version of a table with a log.

    @cached_property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    @cached_property
    def chunk_memory(self) -> int:
        """Of the largest."""
        return max(1, *(chunk.memory for chunk in self.chunks))

    @cached_property
    def open_bytes(self) -> int:
        return open_bytes(self.chunks)

    @property
    def is_stream(self) -> bool:
        return self.rows == ENDLESS

    def check_fittable(self, tally: Tally) -> None:
        """After a pass: refuse data on which there is no model."""
        if not tally.rows_read:
            raise NoModel(f"No row of {self.name} was read.")
        if not tally.rows:
            causes = [f"{name} is missing in {count:,}" for name, count in tally.missing.most_common()]
            causes += [f"{tally.weightless:,} have zero weight or exposure"] if tally.weightless else []
            causes += [f"{tally.unwanted:,} do not meet `where=`"] if tally.unwanted else []
            causes += [f"{tally.held.count:,} are held out"] if tally.held.count else []
            raise NoModel(f"None of the {tally.rows_read:,} rows of {self.name} can be used: {abridge(causes)}.")
        for extreme, counts in zip(self.cost.family.extremes, tally.cell_rows[1:], strict=True):
            if extreme is not None and counts[0] == tally.rows:
                raise NoModel(
                    f"{self.formula.response.name} is {extreme:g} in all {tally.rows:,} usable rows of {self.name}, "
                    f"so no {self.cost.family.name} model has a finite fit. Check the response."
                    + " It needs both classes."
                    * self.cost.family.has_classes
                )


def changed(name: str) -> InputError:
    """The error for a later pass that meets other rows than the first."""
    return InputError(f"The data changed during the fit, as seen while reading {name}. Run it again.")


@dataclass(frozen=True)
class Solution:
    """A solver's answer, in the layout's columns. No matrix here includes the penalty."""

    layout: Layout
    tally: Tally
    loss: Quadratic  # Around the estimate.
    covariance_sums: CovarianceSums
    structure: Bordered  # XᵀWX for some weights that are all well above zero: it shows which columns are collinear.
    rank: int  # How many columns were found independent.
    separated: Floats  # [column, direction]: directions in which the loss falls for ever.
    gradient_noise: Bordered | None  # The covariance of the gradient's error, where it is an estimate.
    is_converged: bool
    is_separation_sure: bool = True  # False if some of it rests on the kept sample alone.
    is_completely_separated: bool = False
    reported: Quadratic | None = None  # The loss around another rule's estimate, if that is the answer asked for.
    cost: Cost | None = None  # As it was minimised: with the α, the scales or the penalty that the fit settled on.
    value_variance: float = 0.0  # Of the loss, where it is an estimate.
    alpha_error: tuple[float, float] = (0.0, 0.0)  # As online/alpha.py gives it.
    errors_noise: float = 0.0  # The largest relative error that the sample leaves in a standard error.
    clusters: int | None = None  # How many there are, once `expected.noise` is summed over them.
    path: list[dict[str, Any]] = field(default_factory=list)  # The penalties that were tried.
    curve: list[list[float]] = field(default_factory=list)  # [rows, mean deviance of each before it was learned]

    def reporting(self, theta: Floats, value: float) -> "Solution":
        """With θ as the answer, whose loss is `value`. Its gap is then its distance from this solution."""
        # Without a likelihood, the solvers' curvature is only a safe stand-in for the true one.
        loss = (
            replace(self.loss, hessian=self.covariance_sums.information)
            if self.covariance_sums.has_curved_rows
            else self.loss
        )
        return replace(self, reported=replace(loss.at(theta), value=value))

    @property
    def answer(self) -> Quadratic:
        return self.reported or self.loss
