"""The options of a fit, checked before any data is read."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from fitonce.pipeline.families import family_named
from fitonce.storage.errors import InputError, suggest
from fitonce.storage.units import parse_duration, parse_size

SOLVERS = ("online", "batch")


@dataclass(frozen=True, kw_only=True)
class Options:
    family: str = "gaussian"
    solver: str = "online"
    passes: int | str = "auto"
    weights: str | None = None
    offset: str | None = None
    l2: float = 0.0
    memory: int | str | None = None
    threads: int | None = None
    time: float | str | None = None
    cluster: str | None = None
    workers: int | None = None
    keep_rows: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        family_named(self.family)
        if self.solver not in SOLVERS:
            raise InputError(f"Unknown solver {self.solver!r}. {suggest(str(self.solver), SOLVERS)}")
        if self.passes != "auto" and not (str(self.passes).isdecimal() and int(self.passes) >= 1):
            raise InputError(f"--passes must be 'auto' or a whole number from 1, not {self.passes!r}.")
        if self.solver == "batch" and self.passes != "auto":
            raise InputError("--passes is for the online solver. The batch solver reads until it has converged.")
        if not (isinstance(self.l2, Real) and 0 <= float(self.l2) < math.inf):
            raise InputError(f"--l2 must be a finite number, zero or more, not {self.l2!r}.")
        for name, least in (("threads", 1), ("workers", 1), ("keep_rows", 1), ("seed", 0)):
            value = getattr(self, name)
            if (value is not None or name == "seed") and not (isinstance(value, Integral) and int(value) >= least):
                raise InputError(f"--{name.replace('_', '-')} must be a whole number from {least}, not {value!r}.")
        for name in ("weights", "offset", "cluster"):
            if not isinstance(getattr(self, name), str | None):
                raise InputError(f"{name} must be text, not a {type(getattr(self, name)).__name__}.")
        if self.workers is not None and self.cluster != "local":
            raise InputError("--workers sizes a local cluster. Add --cluster local, or use --threads.")
        if self.memory is not None:
            parse_size(self.memory)
        if self.time is not None:
            parse_duration(self.time)

    @property
    def seconds(self) -> float:
        return math.inf if self.time is None else parse_duration(self.time)
