"""A very long pass takes its rest in one round, once θ is known well enough."""

import numpy as np
import pandas as pd
import pytest

import fitonce
from fitonce.pipeline.inference.estimate import measure_gap
from fitonce.pipeline.solvers.online import rounds

ROWS, CHUNK_ROWS, KEPT = 3_000_000, 5000, 5000


@pytest.fixture
def growths(monkeypatch):
    """Of each round: its rows, as a multiple of those before it."""
    found, begin = [], rounds.OnlinePass.begin_round

    def noted(reading, tasks):
        found.append(sum(task.rows for task in tasks) / max(reading.cursor.rows, 1))
        begin(reading, tasks)

    monkeypatch.setattr(rounds, "LEAP_ROWS", 100_000)
    monkeypatch.setattr(rounds.OnlinePass, "begin_round", noted)
    return found


def table(spread_of_chunks):
    random = np.random.default_rng(0)
    x, effects = random.normal(size=ROWS), random.normal(0, spread_of_chunks, ROWS // CHUNK_ROWS)
    return pd.DataFrame({"x": x, "y": random.logistic(size=ROWS) < x - 0.5 + effects.repeat(CHUNK_ROWS)})


@pytest.mark.parametrize(("spread_of_chunks", "leaps"), [(0, True), (1, False)])
def test_it_leaps_only_where_that_costs_no_accuracy(growths, parquet, spread_of_chunks, leaps):
    job = {"data": parquet(table(spread_of_chunks), rows=CHUNK_ROWS), "formula": "y ~ x", "family": "binomial"}
    model = fitonce.fit(**job, keep_rows=KEPT, passes=1)
    assert (growths[-1] > 4.5) == leaps
    assert measure_gap(model.estimate, fitonce.fit(**job, solver="batch").estimate) < 0.002


@pytest.mark.parametrize("passes", [1, 2])
def test_a_leap_sends_back_no_more_rows_than_other_rounds(growths, parquet, monkeypatch, passes):
    def merge(reading, part, merge=rounds.OnlinePass.merge):
        sent[len(growths)] = sent.get(len(growths), 0) + sum(map(len, part.kept))
        merge(reading, part)

    sent = {}
    monkeypatch.setattr(rounds.OnlinePass, "merge", merge)
    fitonce.fit(parquet(table(0), rows=CHUNK_ROWS), "y ~ x", family="binomial", keep_rows=KEPT, passes=passes)
    assert growths[-1] > 4.5
    assert KEPT / 2 < sent[len(growths)] < 2 * KEPT
