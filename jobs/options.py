"""The options of a fit, checked before any data is read."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from fitonce.pipeline.batch import RULES
from fitonce.pipeline.families import chosen_family
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.online.stepper import SCALINGS
from fitonce.storage.errors import InputError, suggest
from fitonce.storage.units import parse_duration, parse_size

SOLVERS = {"online": ("hessian",), "batch": tuple(RULES), "stochastic": tuple(SCALINGS)}  # With their scalings.


@dataclass(frozen=True, kw_only=True)
class Options:
    family: str | Family = "gaussian"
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
    scaling: str = "hessian"
    gain: float = 1.0
    rows: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", chosen_family(self.family))
        if not isinstance(self.solver, str) or self.solver not in SOLVERS:
            raise InputError(f"Unknown solver {self.solver!r}. {suggest(str(self.solver), SOLVERS)}")
        self._check_rule()
        if self.passes != "auto" and not (str(self.passes).isdecimal() and int(self.passes) >= 1):
            raise InputError(f"--passes must be 'auto' or a whole number from 1, not {self.passes!r}.")
        if self.solver == "batch" and self.passes != "auto":
            raise InputError("--passes is for the online solver. The batch solver reads until it has converged.")
        if not (isinstance(self.l2, Real) and 0 <= float(self.l2) < math.inf):
            raise InputError(f"--l2 must be a finite number, zero or more, not {self.l2!r}.")
        for name, least in (("threads", 1), ("workers", 1), ("keep_rows", 1), ("seed", 0), ("rows", 1)):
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

    def _check_rule(self) -> None:
        if self.scaling not in SOLVERS[self.solver]:
            if others := [solver for solver, scalings in SOLVERS.items() if self.scaling in scalings]:
                raise InputError(f"--scaling {self.scaling} is for --solver {' or '.join(others)}, not {self.solver}.")
            raise InputError(f"Unknown scaling {self.scaling!r}. {suggest(str(self.scaling), SCALINGS)}")
        if not (isinstance(self.gain, Real) and 0 < float(self.gain) < math.inf):
            raise InputError(f"--gain must be a finite number above zero, not {self.gain!r}.")
        if self.gain != 1 and self.solver != "stochastic":
            raise InputError(f"--gain is for --solver stochastic, not {self.solver}.")

    @property
    def reads_again(self) -> bool:
        return self.solver == "batch" or (self.passes != "auto" and int(self.passes) > 1)

    @property
    def seconds(self) -> float:
        return math.inf if self.time is None else parse_duration(self.time)
