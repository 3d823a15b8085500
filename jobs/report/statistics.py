"""From repeated measurements to means, bands, slopes and checks. Repeats run along the first axis."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fitonce.jobs.report.findings import Check, Point, Series, Trend

_THREE_SIGMA = 0.99865


class Measured(NamedTuple):
    value: float
    error: float
    repeats: int

    def times(self, factor: float) -> "Measured":
        return Measured(self.value * factor, self.error * abs(factor), self.repeats)

    def margin(self, confidence: float) -> float:
        return self.error * float(special.stdtrit(max(self.repeats - 1, 1), confidence))


UNKNOWN = Measured(math.nan, 0.0, 0)


def mean(samples: ArrayLike) -> Measured:
    values = np.asarray(samples, np.float64)
    error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else 0.0
    return Measured(float(values.mean()), float(error), len(values))


def geometric_mean(samples: ArrayLike) -> Measured:
    logs = mean(np.log(samples))
    return Measured(math.exp(logs.value), math.exp(logs.value) * logs.error, logs.repeats)


def ratio(above: ArrayLike, below: ArrayLike) -> Measured:
    """Of two means over the same repeats. What they have in common cancels from its error."""
    top, bottom = np.asarray(above), np.asarray(below)
    value = float(top.mean() / bottom.mean())
    return mean((top - value * bottom) / bottom.mean())._replace(value=value)


def exponent(x: ArrayLike, samples: ArrayLike) -> Measured:
    """The slope of the mean against x on logarithmic axes. Its error is the jackknife's, over the repeats."""
    values, logs = np.asarray(samples, np.float64), np.log(x)
    if len(np.unique(logs)) < 2 or not (values > 0).all():
        return UNKNOWN
    count, total = len(values), values.sum(axis=0)
    slopes = np.polyfit(logs, np.log([total, *(total - values)]).T, 1)[0]
    return Measured(float(slopes[0]), float(slopes[1:].std() * math.sqrt(count - 1)), count)


def measured(name: str, x: ArrayLike, samples: ArrayLike, is_geometric: bool = False) -> Series:
    """Means with their 95% bands. Geometric ones suit times, and values that span powers of ten."""
    points = []
    for position, values in zip(np.asarray(x).tolist(), np.asarray(samples, np.float64).T, strict=True):
        middle = mean(np.log(values) if is_geometric else values)
        band = middle.value + middle.margin(0.975) * np.array([0, -1, 1])
        y, low, high = (np.exp(band) if is_geometric else band).tolist()
        if np.isfinite([y, low, high]).all():
            points.append(Point(x=position, y=y, low=low, high=high))
    return Series(name=name, points=points)


def theory(name: str, x: ArrayLike, y: ArrayLike, of: str = "") -> Series:
    pairs = zip(*(values.tolist() for values in np.broadcast_arrays(x, y)), strict=True)
    points = [Point(x=position, y=value) for position, value in pairs if math.isfinite(value)]
    return Series(name=name, points=points, is_theory=True, of=of)


def power_law(name: str, series: Series, power: float, through: int = -1) -> Series:
    """A line of this slope through a point of a series."""
    x, anchor = np.array([point.x for point in series.points]), series.points[through]
    return theory(name, x, anchor.y * (x / anchor.x) ** power, series.name)


def check(
    claim: str,
    found: Measured,
    expected: float | None = None,
    within: Sequence[float | None] = (None, None),
    is_binding: bool = True,
) -> Check:
    facts: dict[str, Any] = {"value": None}
    if math.isfinite(found.value) and math.isfinite(found.error):
        facts = {
            "value": found.value,
            "error": found.error,
            "margin": found.margin(_THREE_SIGMA if is_binding else 0.975),
        }
    return Check(claim=claim, theory=expected, least=within[0], most=within[1], is_binding=is_binding, **facts)


def near(claim: str, found: Measured, expected: float, share: float = 0.1) -> Check:
    return check(claim, found, expected, sorted([expected * (1 - share), expected * (1 + share)]))


def trend(name: str, found: Measured, factor: float, floor: float = 0.0) -> list[Trend]:
    is_known = math.isfinite(found.value) and math.isfinite(found.error)
    return [Trend(name=name, value=found.value, error=found.error, factor=factor, floor=floor)] if is_known else []
