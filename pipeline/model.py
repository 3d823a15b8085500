"""A fitted model."""

import math
import os
import warnings
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fitonce.pipeline import model_file
from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.estimate import Estimate
from fitonce.pipeline.families import family_named
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.predictor import Scoring
from fitonce.pipeline.record import Record
from fitonce.pipeline.summary import summarise
from fitonce.storage.formats import open_source


@dataclass(frozen=True, repr=False, eq=False)
class Model(Record):
    """Coefficients, and the record of the fit that found them. It holds no row of data."""

    estimate: Estimate
    layout: Layout
    theta: Floats  # The coefficients of the layout's columns, for predicting.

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
        return Scoring(self.layout, self.theta, family_named(self.family), open_source(data), unseen)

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
        model_file.write(path, self.record(), self.estimate, self.layout, self.theta)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` or `fit --out` wrote."""
    record, estimate, layout, theta = model_file.read(path)
    return Model(**vars(record), estimate=estimate, layout=layout, theta=theta)


def finite_or_none(value: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
