import numpy as np
import pytest
from cases import make_table

import fitonce
from fitonce.jobs.job import Job
from fitonce.jobs.options import Options
from fitonce.pipeline.design.layout import Layout


@pytest.mark.parametrize("rows", [4000, 300_000])
def test_a_refusal_names_a_budget_that_is_enough(rows, parquet):
    path = parquet(make_table(rows=rows), rows=20_000)
    with pytest.raises(fitonce.InputError, match=r"budget is 100 MiB, but this fit needs") as error:
        fitonce.fit(path, "y ~ x + a", family="binomial", memory="100MiB")
    enough = str(error.value).split("needs ")[1].split(",")[0]
    assert fitonce.fit(path, "y ~ x + a", family="binomial", memory=enough).is_usable


def test_the_footer_of_very_many_row_groups_counts_against_the_budget(parquet, tmp_path):
    table = {name: np.arange(6000.0) for name in "yabcdefghi"}
    tiny, usual = parquet(table, "tiny.parquet", rows=1), parquet(table, "usual.parquet", rows=1000)
    assert fitonce.fit(usual, "y ~ 1", memory="320MiB").rows == 6000
    with pytest.raises(fitonce.InputError, match="footers of very many Parquet row groups take 32"):
        fitonce.fit(tiny, "y ~ 1", memory="320MiB")
    with pytest.raises(fitonce.InputError, match="very many Parquet row groups"):
        fitonce.convert(tiny, tmp_path / "out.parquet", memory="320MiB")


@pytest.mark.parametrize("solver", ["online", "batch"])
def test_an_id_column_is_refused_by_name_before_its_hessian_is_made(solver):
    frame = make_table(rows=100_000).assign(customer=np.arange(100_000).astype(str))
    with pytest.raises(fitonce.InputError, match=r"customer has at least [\d,]+ levels"):
        fitonce.fit(frame, "y ~ x + a + customer", family="binomial", solver=solver, memory="1GiB")


def test_a_tight_budget_runs_fewer_threads_and_keeps_the_same_rows(parquet):
    path = parquet(make_table(rows=300_000), rows=100_000)
    few, many = (Job(path, "y ~ .", Options(family="binomial", memory="600MiB", threads=count)) for count in (1, 64))
    assert many.plan.threads < 64
    assert few.own_sizes == many.own_sizes


def test_a_thousand_levels_are_admitted_in_512_mib(tmp_path):
    fitonce.generate("mixed", tmp_path / "mixed", 250_000)
    options = Options(family="poisson", offset="log(exposure)", memory="512MiB")
    job = Job(tmp_path / "mixed", "y ~ .", options)
    layout = Layout.empty(job.problem.formula)
    job.plan.room.admit(job.own_sizes.cuts.opening_lanes, layout)
    assert 1043 <= layout.most_columns < 1500
