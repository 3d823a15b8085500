"""One model to be fitted: the problem, and every choice about how."""

from dataclasses import dataclass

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
