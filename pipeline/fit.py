"""One model to be fitted: the problem, and every choice about how."""

from dataclasses import dataclass

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.online.learner import Learner
from fitonce.pipeline.online.stepper import Stepper
from fitonce.pipeline.path import Path
from fitonce.pipeline.plan import Reserved, Room, Wide
from fitonce.pipeline.problem import Problem
from fitonce.pipeline.triangle import FEW_ROWS
from fitonce.pipeline.wide.learner import WideLearner


@dataclass(frozen=True)
class Fit:
    problem: Problem
    solver: str
    passes: int | None  # None: as many as the estimated gap calls for.
    seed: int
    keep_rows: int
    room: Room | Reserved
    scaling: str = "hessian"  # The paper's Φ.
    gain: float = 1.0
    start: tuple[Layout, Floats] | None = None  # For the batch solver, instead of its own first guess.
    path: Path | None = None
    keeps_state: bool = False
    earlier: Learner | WideLearner | None = None  # To go on from. The fit changes it.
    earlier_rows: int = 0  # That it had read.
    wide: Wide | None = None  # What it is fitted with if it is wide, or once it outgrows its room.
    wide_room: Room | None = None  # For the latter. With `wide` and without this, it is wide from the start.

    def stepper(self) -> Stepper | None:
        return Stepper(self.scaling, self.gain) if self.solver == "stochastic" else None

    def new_layout(self) -> Layout:
        problem, cost = self.problem, self.problem.cost
        is_plain = self.solver != "stochastic" and self.scaling == "hessian" and not (self.start or self.path)
        qr = "yes" if problem.rows <= FEW_ROWS and not self.keeps_state else "maybe"
        may_have_triangle = is_plain and cost.family.is_quadratic and cost.errors == "model" and not cost.l1
        return Layout.empty(problem.formula, cost.family.modelled, qr if may_have_triangle else "no")
