"""One model to be fitted: the problem, and every choice about how."""

from dataclasses import dataclass

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.online.stepper import Stepper
from fitonce.pipeline.plan import Reserved, Room
from fitonce.pipeline.problem import Problem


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

    def stepper(self) -> Stepper | None:
        return Stepper(self.scaling, self.gain) if self.solver == "stochastic" else None
