import numpy as np
import pytest
from cases import make_table
from reference import exact_fit
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator

import fitonce


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", ["Regressor", "Classifier"])
def test_scikit_learns_checks(name):
    results = check_estimator(getattr(fitonce, name)(), on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    assert len(results) > 50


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
