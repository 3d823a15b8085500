"""A fitted model."""

import math
import os
import warnings
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from fitonce.pipeline import model_file
from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.estimate import Estimate
from fitonce.pipeline.families import chosen_family, family_named
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.families.nonlinear import NONLINEAR, Nonlinear
from fitonce.pipeline.families.own import OWN
from fitonce.pipeline.gauss_newton.tangent import Tangents
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.predictor import Scoring
from fitonce.pipeline.record import Record
from fitonce.pipeline.summary import summarise
from fitonce.storage.errors import InputError
from fitonce.storage.formats import open_source


@dataclass(frozen=True, repr=False, eq=False)
class Model(Record):
    """Coefficients, and the record of the fit that found them. It holds no row of data."""

    estimate: Estimate
    layout: Layout
    theta: Floats  # The coefficients of the layout's columns, for predicting; or a nonlinear model's parameters.
    own: Family | None = field(default=None, kw_only=True)  # The user's loss or model, which no file holds.

    @property
    def coefficients(self) -> dict[str, float | None]:
        """By name. None where a column is aliased: collinear with those before it."""
        return self._by_name(self.estimate.values)

    @property
    def standard_errors(self) -> dict[str, float | None]:
        """By name. None where a coefficient is aliased or separated."""
        return self._by_name(self.estimate.errors)

    def _by_name(self, values: Floats) -> dict[str, float | None]:
        return dict(zip(self.estimate.names, map(finite_or_none, values.tolist()), strict=True))

    def summary(self) -> str:
        """The coefficient table, as the `fit` command prints it."""
        return summarise(self, self.estimate)

    def __repr__(self) -> str:
        return f"<fitonce.Model {self.family}: {self.formula!r}, {self.rows:,} rows>"

    def to_dict(self) -> dict[str, Any]:
        """What `fit --json` prints."""
        return {
            "coefficients": self.coefficients,
            "standard_errors": self.standard_errors,
            "aliased": self.estimate.names_where(self.estimate.is_aliased),
            "separated": self.estimate.names_where(self.estimate.is_separated),
            **{key: finite_or_none(value) for key, value in asdict(self.record()).items()},
        }

    def scoring(self, data: object, unseen: str = "null") -> Scoring:
        """Predictions batch by batch, for data larger than memory."""
        is_plain = self.family.startswith(OWN) and self.link == "identity"  # The predictor is the prediction.
        family = family_named("gaussian") if is_plain else self.definition()
        return Scoring(self.layout, self.theta, family, open_source(data), unseen)

    def definition(self) -> Family:
        """The family, loss or nonlinear model that was fitted."""
        if self.family.startswith(OWN) and not self.own:
            raise InputError(
                f"This model needs the code of {self.family}, which no model file holds. "
                "Give it with --family FILE.py:NAME, or as fitonce.load(path, family=...)."
            )
        return self.own or family_named(self.family)

    def predict(self, data: object, *, unseen: str = "null") -> Floats:
        """The mean of each row, offset included, in the input's order. NaN where a feature is missing.

        A level that the fit never saw gives NaN too, with a warning. With `unseen="reference"` its term adds
        nothing instead, and with `unseen="error"` it raises InputError.
        """
        scoring = self.scoring(data, unseen)
        means = np.concatenate([np.zeros(0), *scoring.batches()])
        for warning in scoring.warnings():
            warnings.warn(warning, stacklevel=2)
        return means

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, atomically, for `fitonce.load`."""
        theta = np.zeros(self.layout.size) if self.link == NONLINEAR else self.theta
        model_file.write(path, self.record(), self.estimate, self.layout, theta)


def load(path: str | os.PathLike[str], family: str | Family | None = None) -> Model:
    """Read a model that `Model.save` or `fit --out` wrote. `family` is the loss or model of your own that it fitted."""
    record, estimate, layout, theta = model_file.read(path)
    own = None if family is None else chosen_family(family)
    if own and (own.name, own.link) != (record.family, record.link):
        raise InputError(f"{path} is a fit of {record.family} ({record.link}), not of {own.name} ({own.link}).")
    if isinstance(own, Nonlinear) and list(Tangents(own, layout.formula).start) != estimate.names:
        raise InputError(f"{own.name} now has other parameters than it had when {path} was fitted.")
    theta = estimate.centred if record.link == NONLINEAR else theta
    return Model(**vars(record), estimate=estimate, layout=layout, theta=theta, own=own)


def finite_or_none(value: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
