"""Specs share a read among unlike fits, and resume any solver, since one loop runs them all."""

import numpy as np
import pandas as pd
import pytest
from nights import assert_same_fit, by_name, states
from wide_cases import FORMULA, L2, clicks, exact_ridge

import fitonce
from fitonce.jobs.workloads import TwoGaussians
from fitonce.pipeline.inference.estimate import measure_gap
from fitonce.storage.parquet.chunk import ParquetChunk


def alone(job, **changes):
    return fitonce.fit(**{key: value for key, value in (job | changes).items() if key not in ("name", "out")})


@pytest.fixture
def dense_and_wide(parquet):
    common = {"data": parquet(clicks(rows=20_000)), "family": "binomial", "keep_rows": 2000}
    dense = common | {"name": "dense", "out": "dense", "formula": "y ~ x + shop"}
    return dense, common | {"name": "wide", "out": "wide", "formula": FORMULA, "l2": L2, "curvature": "hybrid"}


@pytest.fixture
def chunks_read(monkeypatch):
    """Each chunk that is opened for a pass, counted apart from fitonce's own meters."""
    opened, read = [], ParquetChunk.read

    def counted(chunk, *arguments):
        opened.append(chunk)
        return read(chunk, *arguments)

    monkeypatch.setattr(ParquetChunk, "read", counted)
    return opened


def test_a_dense_and_a_wide_fit_read_the_data_once(night, dense_and_wide, chunks_read):
    dense, wide = (job | {"passes": 1} for job in dense_and_wide)
    night.run(wide, name="alone.toml")
    wide_alone, chunks_alone = night.model("wide"), len(chunks_read)
    chunks_read.clear()
    record = night.run(dense, wide)
    assert states(record) == {"dense": "done", "wide": "done"}
    assert by_name(record)["dense"]["granted"]["shared_with"] == ["wide"]
    assert len(chunks_read) - chunks_alone < 40 / 2  # Of the 40, planning looks at a few for each job.
    read = sum(job["used"]["bytes_read"] for job in record["jobs"])
    assert read == wide_alone.bytes_read + night.planning_bytes(dense, wide)
    assert measure_gap(night.model("dense").estimate, alone(dense).estimate) < 2e-3
    exact = exact_ridge(clicks(rows=20_000))
    assert (night.model("wide").curvature, night.model("wide").rows) == ("hybrid", 20_000)
    assert exact.gap(night.model("wide")) < 1.5 * exact.gap(wide_alone)


def test_the_wide_fit_reads_on_once_the_dense_one_is_done(night, dense_and_wide, no_disk):
    dense, wide = dense_and_wide
    record = night.run(dense, wide)
    assert record["exit_status"] == 0
    assert night.model("dense").passes == 1 < night.model("wide").passes
    read = sum(job["used"]["bytes_read"] for job in record["jobs"])
    assert read == night.model("wide").bytes_read + night.planning_bytes(dense, wide)
    assert exact_ridge(clicks(rows=20_000)).gap(night.model("wide")) < 0.01


def test_a_shared_read_of_a_dense_and_a_wide_fit_resumes(night, dense_and_wide):
    night.run(*dense_and_wide, name="calm.toml")
    dense, wide = night.model("dense"), night.model("wide")
    assert set(states(night.run(*dense_and_wide, bytes_read=dense.bytes_read * 3 // 4)).values()) == {"partial"}
    resumed = night.run(*dense_and_wide)
    assert [(job["resumed"], job["state"]) for job in resumed["jobs"]] == [(True, "done")] * 2
    assert_same_fit(night.model("dense"), dense)
    assert night.model("wide").coefficients == pytest.approx(wide.coefficients, abs=1e-9)
    read_twice = night.model("wide").bytes_read - wide.bytes_read  # Of the task that was stopped.
    assert 0 <= read_twice < wide.bytes_read / wide.passes


@pytest.mark.parametrize(
    "options", [{"passes": 2}, {"solver": "stochastic", "passes": 2}, {"solver": "batch"}], ids=str
)
def test_a_nonlinear_fit_resumes_to_the_result_of_an_undisturbed_one(night, parquet, options):
    frame = pd.DataFrame(TwoGaussians().draw(np.random.default_rng(0), 20_000))
    job = {"data": parquet(frame), "formula": "y ~ x0 + x1 + x2", "family": "tanh-unit", "keep_rows": 1000, "out": "m"}
    job |= options
    whole = alone(job)
    (stopped,) = night.run(job, bytes_read=whole.bytes_read // 2 - 1)["jobs"]
    assert (stopped["state"], night.model("m").partial) == ("partial", True)
    (resumed,) = night.run(job)["jobs"]
    assert (resumed["state"], resumed["resumed"]) == ("done", True)
    assert_same_fit(night.model("m"), whole)
    assert night.model("m").standard_errors == pytest.approx(whole.standard_errors, rel=1e-6)
    # The batch solver reads its interrupted pass again, and that of its lowest point.
    read_twice = 2 * whole.bytes_read / whole.passes if whole.solver == "batch" else 0
    assert 0 <= stopped["used"]["bytes_read"] + resumed["used"]["bytes_read"] - whole.bytes_read <= read_twice
    assert not night.checkpoints()
