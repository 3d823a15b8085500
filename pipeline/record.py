"""The facts of a fit: what was asked, what was read, and how far to trust the result."""

from dataclasses import dataclass, field, fields

from fitonce.pipeline.frame import Level

USABLE_GAP = 0.01


@dataclass(frozen=True, eq=False)
class Record:
    formula: str
    family: str
    link: str
    weights: str | None
    offset: str | None
    l2: float
    solver: str
    seed: int | None  # None for the batch solver, as is keep_rows.
    keep_rows: int | None
    event: str | None  # The label whose probability a binomial model gives.
    reference_levels: dict[str, Level]
    rows: int
    rows_dropped: int
    missing: dict[str, int]  # Rows by column. A row may count in several.
    rows_without_weight: int
    deviance: float
    dispersion: float
    passes: int
    bytes_read: int
    seconds: float
    estimated_gap: float
    converged: bool
    warnings: list[str]
    partial: bool = field(default=False, kw_only=True)  # Whether a budget stopped the solver early.
    scaling: str = field(default="hessian", kw_only=True)  # The paper's Φ, which `gain` multiplies.
    gain: float = field(default=1.0, kw_only=True)
    errors: str = field(default="model", kw_only=True)  # "robust" for a loss that is no likelihood.

    @property
    def is_usable(self) -> bool:
        """Whether the solver ran to its end and converged, to an estimated gap of at most 0.01."""
        return self.converged and not self.partial and self.estimated_gap <= USABLE_GAP

    def record(self) -> "Record":
        return Record(**{fact.name: getattr(self, fact.name) for fact in fields(Record)})
