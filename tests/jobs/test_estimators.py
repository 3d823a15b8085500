from contextlib import suppress
from unittest import SkipTest

import numpy as np
import pytest
from cases import make_table
from reference import exact_fit
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import estimator_checks_generator

import fitonce

EVERY_SPARSE_FORMAT = ("check_estimator_sparse_array", "check_estimator_sparse_matrix")


@pytest.mark.parametrize("name", ["Regressor", "Classifier"])
def test_scikit_learns_checks(name, thorough):
    checks = list(estimator_checks_generator(getattr(fitonce, name)()))
    assert len(checks) > 50
    for estimator, check in checks:
        if thorough or check.func.__name__ not in EVERY_SPARSE_FORMAT:
            with suppress(SkipTest):
                check(estimator)


@pytest.mark.parametrize("target", ["b", "a"])
def test_partial_fits_of_sorted_classes_end_at_logistic_regression(target):
    frame = make_table("gaussian").sort_values(target)
    x, y, ours = frame[["x", "y", "z"]], frame[target], fitonce.Classifier()
    for start in range(0, 4000, 800):
        ours.partial_fit(x[start : start + 800], y[start : start + 800], classes=y.unique())
    theirs = LogisticRegression(solver="newton-cg", tol=1e-10).fit(x, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    np.testing.assert_allclose(ours.predict_proba(x), theirs.predict_proba(x), atol=1e-5)


def test_a_regressor_goes_on_from_its_fit():
    frame, ours = make_table("gamma"), fitonce.Regressor("gamma", keep_rows=400)
    ours.fit(frame[["x", "z"]][:2000], frame.y[:2000], frame.w[:2000]).partial_fit(
        frame[["x", "z"]][2000:], frame.y[2000:], frame.w[2000:]
    )
    expected = exact_fit(frame, "y ~ x + z", "gamma", weights="w")
    assert (np.abs(np.r_[ours.intercept_, ours.coef_] - expected.coefficients) < 0.1 * expected.errors).all()
    with pytest.raises(fitonce.InputError, match="parameters have changed"):
        ours.set_params(l2=5).partial_fit(frame[["x", "z"]], frame.y)


@pytest.mark.parametrize(("classes", "fit_intercept"), [(2, False), (3, True)])
def test_a_sparse_matrix_gives_the_fit_of_the_dense_one(classes, fit_intercept):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 14)) * (random.random((300, 14)) < 0.3)
    x[:200, 5] = 0
    y, ours = random.integers(classes, size=200), fitonce.Classifier(fit_intercept=fit_intercept)
    theirs = LogisticRegression(solver="newton-cg", tol=1e-10, fit_intercept=fit_intercept).fit(x[:200], y)
    ours.partial_fit(sparse.coo_array(x[:100]), y[:100], range(classes)).partial_fit(x[100:200], y[100:])
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    for form in (np.asarray, sparse.csc_matrix):
        np.testing.assert_allclose(ours.predict_proba(form(x)), theirs.predict_proba(x), atol=1e-5)


def test_a_matrix_too_wide_to_be_dense_is_fitted():
    x = sparse.csr_array((np.ones(4000), (np.arange(4000), np.arange(4000) % 2 * 4_999_999)))
    ours = fitonce.Regressor(fit_intercept=False).fit(x, np.arange(4000) % 2 + 1.0)
    assert ours.coef_[[0, 1, -1]] == pytest.approx([1, 0, 2])
