"""Long rounds, whose results are joined before the coordinator merges them."""

import numpy as np
import pytest
from cases import make_table
from hypothesis import given, settings
from hypothesis import strategies as st
from nights import states
from reference import exact_fit

import fitonce
from fitonce.cluster.errors import Exhausted
from fitonce.cluster.share import sole_share
from fitonce.cluster.threads import Threads
from fitonce.pipeline.inference.estimate import measure_gap
from fitonce.pipeline.run import loop, tree
from fitonce.pipeline.run.scan import InTurn
from fitonce.pipeline.run.tree import Tree

FORMULA = "y ~ x*b + a + C(month)"


@pytest.fixture
def joins(deep_trees, monkeypatch):
    """The number of results in each join."""
    counts, join = [], loop._join_parts
    monkeypatch.setattr(loop, "_join_parts", lambda *given: counts.append(len(given[1])) or join(*given))
    return counts


def test_a_branch_joins_its_results_in_order():
    branches = InTurn().map(lambda _, item: item, None, "abcdefg", tree=Tree(tuple, depth=2, fan_in=2))
    assert list(branches) == [(("a", "b"), ("c", "d")), (("e", "f"), ("g",))]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 70), st.integers(1, 3), st.integers(2, 4), st.integers(1, 9), st.sampled_from([None, 1]))
def test_any_number_of_threads_makes_the_same_tree(items, depth, fan_in, threads, at_once):
    arguments = pow, 2, range(items), at_once, Tree(tuple, depth, fan_in)
    with Threads(threads) as pool, sole_share(pool) as share:
        assert list(share.executor().map(*arguments)) == list(InTurn().map(*arguments))
        assert share.account.peak_cores <= threads


def test_what_was_read_of_a_branch_is_joined_before_a_limit_is_named():
    def task(_, item):
        if item == 20:
            executor.deadline = 0
        return 1

    with Threads(1) as pool, sole_share(pool) as share:
        executor = share.executor()
        executor.cancel_overdue = lambda: None
        branches = executor.map(task, None, range(100), tree=Tree(sum, 2))
        assert [next(branches), next(branches)] == [16, 5]
        with pytest.raises(Exhausted, match="time"):
            next(branches)


@pytest.mark.parametrize("solver", ["online", "batch"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_fit_in_trees_is_the_exact_fit(joins, parquet, solver, family):
    frame = make_table(family, 200_000).sort_values("month" if solver == "batch" else "z")
    model = fitonce.fit(parquet(frame, rows=1000), FORMULA, family=family, solver=solver, keep_rows=2000)
    assert max(joins) == tree.FAN_IN
    assert model.rows == 200_000
    assert exact_fit(frame, FORMULA, family).gap(model) < (0.002 if (solver, family) == ("online", "poisson") else 1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"errors": "robust", "holdout": 0.2},
        {"l2": [0.1, 1000], "standardize": True},
        {"formula": "c(y, z) ~ x + a"},
        {"family": "multinomial", "formula": "a ~ x + b"},
    ],
    ids=str,
)
def test_joining_loses_nothing_that_a_pass_sums(parquet, request, options):
    frame = make_table("gaussian", 200_000)
    frame.loc[::50, "x"] = np.nan
    options = {"data": parquet(frame, rows=1000), "formula": FORMULA} | options

    def fitted():
        models = fitonce.fit(**options)
        return models if isinstance(models, fitonce.Model) else models["z"]

    plain = fitted()
    joins = request.getfixturevalue("joins")
    joined = fitted()
    assert joins
    assert measure_gap(joined.estimate, plain.estimate) < 1e-9
    assert (joined.rows, joined.rows_dropped, joined.bytes_read) == (plain.rows, plain.rows_dropped, plain.bytes_read)
    assert joined.standard_errors == pytest.approx(plain.standard_errors, rel=1e-6)
    assert (joined.deviance, joined.null_deviance) == pytest.approx((plain.deviance, plain.null_deviance), rel=1e-8)
    assert np.ravel(joined.learning_curve[-1:]) == pytest.approx(np.ravel(plain.learning_curve[-1:]), rel=1e-6)


def test_the_first_fault_in_a_branch_is_the_one_that_is_named(parquet, request):
    frame = make_table("poisson", 30_000)
    frame.loc[frame.index[12_345::700], "y"] = -1
    messages = []
    for _ in range(2):
        with pytest.raises(fitonce.InputError, match="y is -1") as caught:
            fitonce.fit(parquet(frame, "bad.parquet", 200), FORMULA, family="poisson", solver="batch", seed=3)
        messages.append(str(caught.value))
        request.getfixturevalue("joins")
    assert messages[0] == messages[1]


def test_a_fit_that_is_stopped_within_a_branch_uses_all_it_read_and_resumes_to_the_same_bits(joins, night, parquet):
    job = {"data": parquet(make_table("poisson", 30_000), rows=200), "formula": FORMULA, "family": "poisson"}
    job |= {"keep_rows": 2000, "passes": 1}
    whole = fitonce.fit(**job)
    record = night.run(job | {"out": "m"}, bytes_read=whole.bytes_read * 3 // 4)
    assert states(record) == {"job1": "partial"}
    assert record["jobs"][0]["used"]["bytes_read"] <= whole.bytes_read * 3 // 4
    assert night.model("m").rows > 0.68 * 30_000
    assert night.run(job | {"out": "m"})["jobs"][0]["resumed"]
    assert night.model("m").coefficients == whole.coefficients
