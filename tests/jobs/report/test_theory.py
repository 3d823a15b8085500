"""The report's own mathematics, against simulation and SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from fitonce.jobs.report import statistics
from fitonce.jobs.report.population import Population


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_optimum_and_its_matrices_are_those_of_the_drawn_rows(family):
    population = Population(size=5, condition=20.0, family=family)
    *columns, y = population.draw(np.random.default_rng(0), 1_000_000).values()
    x = np.array([np.ones(len(y)), *columns])
    mean = (special.expit if family == "binomial" else np.exp)(population.theta @ x)
    scores, curvature = x * (mean - y), mean * (1 - mean) if family == "binomial" else mean
    assert np.abs(stats.ttest_1samp(scores, 0, axis=1).statistic).max() < 3.5
    np.testing.assert_allclose(x * curvature @ x.T / len(y), population.hessian, atol=0.01 * population.hessian.max())
    np.testing.assert_allclose(np.cov(scores), population.noise, atol=0.03 * population.noise.max())
    assert np.allclose(population.noise, population.hessian) == (family == "binomial")


def test_bands_are_students_and_errors_match_the_spread_of_their_estimates():
    random, x = np.random.default_rng(0), np.array([1.0, 2, 4])
    samples = random.gamma(5, size=(400, 30, 3)) * x**-2
    point = statistics.measured("", x, samples[0]).points[1]
    assert (point.low, point.high) == pytest.approx(stats.ttest_1samp(samples[0, :, 1], 0).confidence_interval())
    slopes = [statistics.exponent(x, sample) for sample in samples]
    ratios = [statistics.ratio(sample[:, 0] + sample[:, 1], sample[:, 0]) for sample in samples]
    for found, truth in ((slopes, -2), (ratios, 1.25)):
        values, errors, _ = np.array(found).T
        assert (values.mean(), errors.mean()) == (pytest.approx(truth, rel=0.01), pytest.approx(values.std(), rel=0.1))


@pytest.mark.parametrize(
    ("value", "error", "verdict"),
    [
        (1.09, 0.01, "holds"),
        (1.12, 0.01, "unclear"),
        (1.14, 0.01, "contradicted"),
        (0.8, 0, "contradicted"),
        (np.nan, 0, "unclear"),
    ],
)
def test_a_verdict_follows_from_the_numbers(value, error, verdict):
    assert statistics.near("", statistics.Measured(value, error, 100), 1.0).verdict == verdict
