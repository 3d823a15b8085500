"""The resident memory of whole commands, measured from outside, against what was projected or allowed.

The rows take more room than a command has, so one that held on to them would fail.
"""

import json
import math
import mmap
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from lakes import Delta

import fitonce
from fitonce.jobs.workloads import Mixed
from fitonce.pipeline.run.budget import PROCESS_BYTES

MIB = 1 << 20
ROWS, COPIES = 200_000, 12  # 50 columns: 76 MiB in each of the files.
LOGISTIC = {"formula": "y ~ . - g", "family": "binomial"}
# A process's peak counts that of the one which started it, so a small one stands between the tests and the command.
STARTER = """
import resource, subprocess, sys
status = subprocess.call([sys.executable, "-m", "fitonce", *sys.argv[1:]], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status)
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A folder with `large` and `text`, many links to one file each, `small`, and a model of that."""
    folder, random = tmp_path_factory.mktemp("memory"), np.random.default_rng(0)
    columns = {f"x{number}": random.normal(size=ROWS).round(2) for number in range(48)}
    columns |= {"g": random.integers(0, 1200, ROWS), "y": 1.0 * (random.logistic(size=ROWS) < columns["x0"])}
    table = pa.table(columns | {"k": columns["g"] % 12})
    pq.write_table(table, folder / "one.parquet", row_group_size=50_000)
    pq.write_table(table.slice(0, 3000), folder / "small.parquet")
    pyarrow.csv.write_csv(table, folder / "one.csv")
    for name, suffix, copies in (("large", "parquet", COPIES), ("text", "csv", COPIES // 2)):
        (folder / name).mkdir()
        for copy in range(copies):
            os.link(folder / f"one.{suffix}", folder / name / f"{copy}.{suffix}")
    fitonce.fit(folder / "small.parquet", **LOGISTIC).save(folder / "model")
    return folder


def has_small_pages():
    """Else every heap and stack is resident in steps of up to 2 MiB."""
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return mmap.PAGESIZE == 4096 and setting.exists() and "[always]" not in setting.read_text()


def peak_of(night, *arguments):
    """The kernel's figure for the largest process, or the sampled sum of all if that is more."""
    starter, summed = night.spawn(sys.executable, "-c", STARTER, *arguments), 0
    while starter.poll() is None:
        with suppress(psutil.Error):
            # One that has been forked, but has not yet begun its own program, shows its parent's memory.
            family = [one for one in starter.children(recursive=True) if one.cmdline() != one.parent().cmdline()]
            summed = max(summed, sum(one.memory_info().rss for one in family))
        time.sleep(0.05)
    assert starter.returncode == 0, starter.err.read_text()
    return max(summed, int(starter.out.read_text()))


@pytest.fixture
def check(night, data):
    """Where the libraries alone take more than usual, each process is allowed the excess."""

    def check(limit, *arguments, processes=1):
        limit *= 1 if has_small_pages() else 1.25
        if (peak := peak_of(night, *arguments)) > limit:  # It may have had to compile, beside all that it held.
            idle = peak_of(night, "fit", data / "small.parquet", "y ~ x0")
            limit, peak = limit + processes * max(0, idle - PROCESS_BYTES), peak_of(night, *arguments)
        assert 50 * MIB < peak <= limit

    return check


def flags(options):
    return [options["formula"], *(f"--{key}={value}" for key, value in options.items() if key != "formula")]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("large", LOGISTIC),
        ("large", LOGISTIC | {"family": "gaussian", "solver": "batch"}),
        ("large", LOGISTIC | {"formula": "y ~ x0 + x1 + C(g)"}),
        ("large", LOGISTIC | {"holdout": 0.2, "errors": "robust"}),
        ("text", LOGISTIC),
        ("large", LOGISTIC | {"formula": "y ~ s(x0) + x1 + C(g // 2)", "l2": "1,100", "folds": 10}),
    ],
    ids=["online", "batch", "1,200 levels", "holdout", "CSV", "folds"],
)
def test_a_fit_stays_within_what_inspect_projects(check, data, name, options):
    options = options | {"threads": 2, "memory": "4GiB"}
    projected = fitonce.inspect(data / name, **options).to_dict()["fit"]["memory"]
    assert projected < PROCESS_BYTES + COPIES * ROWS * 50 * 8
    check(projected, "fit", data / name, *flags(options))


def test_the_footers_of_many_files_stay_within_what_inspect_projects(check, data, night):
    pq.write_table(pq.read_table(data / "small.parquet")[:20], one := night.folder / "one")
    (folder := night.folder / "many").mkdir()
    for copy in range(3000):
        os.link(one, folder / f"{copy}.parquet")
    options = {"formula": "x0 ~ x1", "threads": 2, "memory": "4GiB"}
    check(fitonce.inspect(folder, **options).to_dict()["fit"]["memory"], "fit", folder, *flags(options))


def test_the_log_of_many_files_stays_within_the_budget_that_a_refusal_names(check, data, night):
    table = Delta(night.folder / "table")
    table.append(pq.read_table(data / "small.parquet").to_pandas())
    (add,) = table.actions("add")
    far = json.loads(add["stats"])
    far["minValues"]["x1"] = far["maxValues"]["x1"] = 100
    table.commit(*({"add": add | {"path": f"{copy}.parquet", "stats": json.dumps(far)}} for copy in range(30_000)))
    options = {"formula": "x0 ~ x1", "where": "x1 < 50"}
    with pytest.raises(fitonce.InputError, match="the data's many files") as refusal:
        fitonce.fit(table.path, **options, memory="350MiB")
    needed = int(str(refusal.value).split("needs ")[1].split()[0])
    check(needed * MIB, "fit", table.path, *flags(options), f"--memory={needed}MiB")


@pytest.mark.parametrize(
    "options",
    [{"formula": "c(x0, x1, x2, x3, x4, x5) ~ . - g"}, LOGISTIC | {"formula": "c(y, I(x1 > 0)) ~ x2 + x3", "by": "k"}],
)
def test_several_models_keep_to_a_budget(check, data, options):
    check(700 * MIB, "fit", data / "large" / "[0-5].parquet", *flags(options), "--memory=700MiB", "--threads=2")


def test_a_fit_and_a_shuffle_keep_to_a_small_budget(check, data, night):
    check(450 * MIB, "fit", data / "large", *flags(LOGISTIC), "--memory=450MiB", "--threads=8")
    out = night.folder / "shuffled.parquet"
    check(600 * MIB, "convert", data / "large" / "[0-5].parquet", out, "--shuffle", "--memory=600MiB", "--threads=2")


@pytest.mark.parametrize("kind", ["predict", "evaluate"])
def test_scoring_stays_within_what_a_spec_projects(check, data, night, kind):
    out = {"out": "scores.parquet"} if kind == "predict" else {}
    job = {"kind": kind, "model": data / "model", "data": data / "large"} | out
    (planned,) = fitonce.run(night.spec(job), dry_run=True)["jobs"]
    more = [f"--{key}={value}" for key, value in out.items()]
    check(PROCESS_BYTES + planned["memory"], kind, data / "model", data / "large", "--threads=2", *more)


def test_a_spec_on_local_workers_stays_within_the_memory_that_it_asks_for(check, data, night):
    job, cluster = LOGISTIC | {"data": data / "large"}, {"kind": "local", "workers": 2}
    (planned,) = fitonce.run(night.spec(job, cluster=cluster), dry_run=True)["jobs"]
    budget = math.ceil(planned["alone"] / MIB) * MIB
    check(budget, "run", night.spec(job, cluster=cluster, memory=budget), processes=3)


@pytest.mark.parametrize("solver", ["online", "batch"])
def test_thousands_of_levels_with_separated_ones_keep_to_a_budget_that_holds_no_whole_hessians(check, night, solver):
    table = pa.table(Mixed([5, 40, 3000]).draw(np.random.default_rng(0), 150_000))
    pq.write_table(table, path := night.folder / "levels.parquet", row_group_size=20_000)
    options = {"formula": "y ~ .", "family": "poisson", "offset": "log(exposure)", "solver": solver, "memory": "640MiB"}
    check(640 * MIB, "fit", path, *flags(options), "--json")


def test_a_panel_that_is_larger_than_its_budget_keeps_to_it(check, data):
    formula = "y ~ " + " + ".join(f"x{number}" for number in range(30)) + " | g + x47"
    check(500 * MIB, "fit", data / "large", formula, "--errors=cluster:g+x46", "--memory=500MiB", "--threads=2")


def test_a_wide_fit_with_errors_of_its_numeric_terms_keeps_to_its_budget(check, data):
    options = LOGISTIC | {"formula": "y ~ x0 + x1 + x2 + C(g) + C(g):C(x3)", "l2": 10, "memory": "560MiB", "threads": 2}
    check(560 * MIB, "fit", data / "large" / "[0-3].parquet", *flags(options))
