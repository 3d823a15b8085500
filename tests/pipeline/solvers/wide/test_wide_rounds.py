"""The rounds of a first pass whose tasks learn."""

import math
import os

import numpy as np
import pytest
from cases import Serial, Stopped
from distributed import LocalCluster
from resuming import advance
from wide_cases import FORMULA, L2, clicks, exact_ridge

import fitonce
from fitonce.jobs.job import Job
from fitonce.jobs.options import Options
from fitonce.pipeline.fitting import Fitting
from fitonce.pipeline.persist import checkpoint
from fitonce.pipeline.run import tree, wide_plan
from fitonce.pipeline.run.plan import Reserved
from fitonce.pipeline.run.scan import Observer, Scan
from fitonce.pipeline.solvers.wide import first_pass
from fitonce.pipeline.solvers.wide.learner import WideLearner

FRAME = clicks(rows=12_000)
EXACT = exact_ridge(FRAME)
OPTIONS = {"family": "binomial", "l2": L2, "curvature": "hybrid", "keep_rows": 250, "passes": 1}


def fit(data, formula=FORMULA, **changes):
    return fitonce.fit(data, formula, **OPTIONS | changes)


@pytest.fixture(autouse=True)
def all_data_is_long(monkeypatch):
    monkeypatch.setattr(wide_plan, "_MOST_SPILL_BYTES", 0)


@pytest.fixture
def included(monkeypatch):
    """The rows of each summary that a learner in this process takes from a task."""
    rows, include = [], WideLearner.include
    monkeypatch.setattr(WideLearner, "include", lambda own, part: (rows.append(part.summed_rows), include(own, part)))
    return rows


@pytest.mark.parametrize(
    ("curvature", "order"), [("hybrid", "user"), ("hybrid", "y"), ("block", "x"), ("low-rank", []), ("diagonal", [])]
)
def test_tasks_come_about_as_near_as_learning_in_turn(curvature, order, parquet, monkeypatch, included):
    path = parquet(FRAME.sort_values(order), rows=100)
    model = fit(path, curvature=curvature)
    assert sum(included) > len(FRAME) / 2
    monkeypatch.setattr(first_pass, "OPENING_BLOCKS", math.inf)
    assert model.rows == len(FRAME)
    assert EXACT.gap(model) < 1.5 * EXACT.gap(fit(path, curvature=curvature))


def test_least_squares_with_all_columns_in_the_head_are_exact(parquet):
    frame = clicks("gaussian", 12_000, 20)
    model = fit(parquet(frame, rows=100), family="gaussian")
    assert exact_ridge(frame, "gaussian").gap(model) < 1e-4


def test_many_copies_of_a_column_do_not_make_the_rounds_overshoot(parquet, included):
    """The diagonal understates their curvature twentyfold."""
    random = np.random.default_rng(0)
    x = random.normal(size=15_000)
    table = {f"x{number}": x for number in range(20)} | {"y": random.normal(x)}
    model = fit(parquet(table, rows=100), "y ~ .", family="gaussian", curvature="diagonal", keep_rows=100)
    assert sum(included) > len(x) / 2
    assert model.predict(table) == pytest.approx(np.polyval(np.polyfit(x, table["y"], 1), x), abs=0.2)


def test_several_workers_learn_and_give_the_bits_of_threads(parquet, tmp_path):
    path, notes = parquet(FRAME, rows=100), tmp_path / "learners"

    def note_learners():
        from fitonce.pipeline.solvers.wide.task_learner import WideTaskLearner

        finished = WideTaskLearner.finished

        def noted(learner):
            with notes.open("a") as file:
                print(os.getpid(), learner.tally.rows, file=file)
            return finished(learner)

        WideTaskLearner.finished = noted

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, cluster.get_client() as client:
        client.run(note_learners)
        there = fit(path, cluster=cluster.scheduler_address)
    processes, rows = np.loadtxt(notes, int).T
    assert len(set(processes) - {os.getpid()}) == 2
    assert rows.sum() > len(FRAME) / 2
    assert there.coefficients == fit(path, threads=1).coefficients == fit(path, threads=2).coefficients


@pytest.mark.parametrize("curvature", ["hybrid", "low-rank"])
def test_a_fit_that_is_stopped_within_its_rounds_ends_with_the_same_bits(curvature, parquet, tmp_path):
    path, saved, within = parquet(FRAME[:7000], rows=100), tmp_path / "saved", 0
    job = Job(path, FORMULA, Options(**OPTIONS | {"curvature": curvature}))
    for tasks in (21, 1, 1):
        assert not advance(job, saved, tasks)
        state = checkpoint.read(saved, {"fit": job.problem})["fit"].state
        within += bool(state.round_start and state.round_start.summed_rows < state.learner.summed_rows)
    assert within
    assert advance(job, saved, np.inf).coefficients == fit(path, curvature=curvature).coefficients


def test_a_fit_whose_time_runs_out_within_a_round_has_learned_the_rows_that_it_counts(parquet):
    job = Job(parquet(FRAME, rows=100), FORMULA, Options(**OPTIONS))
    scan = Scan(job.problem.chunks, job.own_sizes.cuts, Serial(21), Observer())
    fitting = Fitting({"fit": job.as_fit("online", job.own_sizes, Reserved(1000))}, scan)
    with pytest.raises(Stopped):
        dict(fitting.outcomes())
    state = fitting.progress["fit"].state
    assert state.round_start.summed_rows < state.learner.summed_rows
    model = dict(fitting.best_so_far("time"))["fit"].model
    assert exact_ridge(FRAME[: model.rows]).gap(model) < 0.01


@pytest.mark.parametrize(("curvature", "passes"), [("hybrid", 1), ("hybrid", "auto"), ("low-rank", "auto")])
def test_results_are_joined_in_a_tree_and_without_room_further_passes_read_the_source(
    curvature, passes, parquet, monkeypatch, included, no_disk
):
    flat = fit(path := parquet(FRAME, rows=100), curvature=curvature, passes=passes)
    rows = sum(included)
    monkeypatch.setattr(tree, "_MOST_PARTS", 1)
    model = fit(path, curvature=curvature, passes=passes)
    assert sum(included) > 2 * rows  # Some were joined on their way.
    assert (model.rows, model.bytes_spilled) == (len(FRAME), 0)
    if passes == 1:
        assert model.coefficients == pytest.approx(flat.coefficients, abs=1e-6)
    else:
        assert model.passes > 1
        assert EXACT.gap(model) <= model.estimated_gap <= 0.01


def test_with_room_a_second_read_makes_the_spill_that_standard_errors_need(parquet, included):
    model, whole = (fit(parquet(FRAME, rows=100), passes="auto", curvature=name) for name in ("hybrid", "full"))
    assert sum(included) > len(FRAME) / 2
    assert (model.passes, model.is_usable) == (2, True)
    assert EXACT.gap(model) < 0.01
    assert model.standard_errors["x"] == pytest.approx(whole.standard_errors["x"], rel=0.01)
