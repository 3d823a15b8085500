"""What wide.py does in other processes: files, scores, and scikit-learn's fits.

Usage, for the timed L-BFGS: wide_errands.py TRAIN ITERATIONS
"""

import gzip
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_TEST_ROWS = 500_000
_GROUP_ROWS = 125_000
_STEP = 10  # Iterations between the tries of L-BFGS.


def wide_files(folder: Path, rows: int, levels: tuple[int, ...] | None) -> Path:
    """Parquet and Vowpal Wabbit's text, of the same rows; and both for test rows, with their true log odds."""
    from fitonce.jobs.workloads import Wide

    data, workload = folder / f"wide-{rows}.parquet", Wide(levels or Wide.LEVELS)
    if not Path(f"{data}.test").exists():
        with open(f"{data}.txt", "wb") as text:
            writer = None
            for start in range(0, rows, _GROUP_ROWS):
                table = pa.table(workload.draw(np.random.default_rng([0, start]), _GROUP_ROWS))
                writer = writer or pq.ParquetWriter(data, table.schema)
                writer.write_table(table)
                _write_text(table, text)
            writer.close()
        columns, eta = workload.draw_with_predictor(np.random.default_rng(1), _TEST_ROWS)
        with open(f"{data}.test.txt", "wb") as text:
            _write_text(pa.table(columns), text)
        pq.write_table(pa.table(columns | {"eta": eta}), f"{data}.test")
    return data


def _write_text(table: pa.Table, file: Any) -> None:
    import pyarrow.compute as pc
    from pyarrow import csv

    fields = [pc.binary_join_element_wise(name, table[name], "") for name in table.column_names if name != "y"]
    lines = pc.binary_join_element_wise(pc.if_else(pc.equal(table["y"], 1), "1 |", "-1 |"), *fields, " ")
    csv.write_csv(pa.table({"line": lines}), file, csv.WriteOptions(include_header=False, quoting_style="none"))


def _excess(chances: np.ndarray, data: Path) -> float:
    """The expected log loss, less that of the true coefficients."""
    from scipy.special import expit, rel_entr

    truth = expit(pq.read_table(f"{data}.test", columns=["eta"])[0].to_numpy())
    return float(np.mean(rel_entr(truth, chances) + rel_entr(1 - truth, 1 - chances)))


def measured_gap(model: str, data: Path) -> float:
    """From the batch fit, as `compare` measures it."""
    from fitonce.jobs.job import Job
    from fitonce.jobs.options import Options
    from fitonce.pipeline.model.distance import measure_wide_gap
    from fitonce.pipeline.run.loop import complete
    from fitonce.pipeline.run.scan import InTurn, Observer, Scan

    exact = _load(f"{data}.exact")
    job = Job(data, exact.formula, Options(family=exact.family, l2=exact.l2))
    scan = Scan(job.problem.chunks, job.own_sizes.cuts, InTurn(), Observer())
    return complete(measure_wide_gap(_load(model), exact, scan))


def first_pass_seconds(data: Path, copies: int) -> tuple[float, float]:
    """CPU seconds of the coordinator, its scheduler included, and of two local workers, on so many copies of a file."""
    import psutil

    from fitonce.jobs.job import Job
    from fitonce.jobs.options import Options
    from fitonce.pipeline.run.loop import complete
    from fitonce.pipeline.run.scan import Observer
    from fitonce.pipeline.solvers.wide.first_pass import FirstPass
    from fitonce.pipeline.solvers.wide.state import WideState

    def spent() -> np.ndarray:
        children = psutil.Process().children(recursive=True)
        return np.array([time.process_time(), sum(sum(child.cpu_times()[:2]) for child in children)])

    with tempfile.TemporaryDirectory(dir=data.parent) as folder:
        for copy in range(copies):
            Path(folder, f"{copy}.parquet").hardlink_to(data)
        job = Job(folder, "y ~ .", Options(family="binomial", l2=11.1, curvature="hybrid", cluster="local", workers=2))
        fit = job.as_fit("online", job.own_sizes, job.plan.room)
        with job.alone() as share, job.scan(job.problem, job.own_sizes, share, Observer()) as scan:
            before = spent()
            complete(each for each in [FirstPass(fit, scan, WideState.initial(fit))])
            return tuple((spent() - before).tolist())


def _load(path: str) -> Any:
    import fitonce

    return fitonce.load(path)


def excess(path: str, data: Path) -> tuple[float, int]:
    model = _load(path)
    return _excess(
        np.concatenate(list(model.scoring(f"{data}.test", "reference").batches())), data
    ), model.coefficient_count


def excess_of_vowpal_wabbit(path: str, data: Path) -> float:
    from scipy.special import expit
    from vowpalwabbit import Workspace

    with tempfile.NamedTemporaryFile() as out:
        Workspace(arg_list=["-i", path, "-t", "--data", f"{data}.test.txt", "-p", out.name, "--quiet"]).finish()
        return _excess(expit(np.loadtxt(out.name)), data)


def seconds(path: str) -> float:
    return _load(path).seconds


def passes_and_gap(path: str) -> tuple[int, float]:
    return (model := _load(path)).passes, model.estimated_gap


def accuracy(path: str, test: Path) -> float:
    return _load(path).evaluate(test).accuracy


def fashion_files(folder: Path, images: Path, kind: str) -> list[Path]:
    paths = [folder / f"fashion-{part}-{kind}.parquet" for part in ("train", "t10k")]
    for path, part in zip(paths, ("train", "t10k"), strict=True):
        if not path.exists():
            pixels, labels = (
                np.frombuffer(
                    gzip.decompress((images / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=offset
                )
                for name, offset in (("images-idx3", 16), ("labels-idx1", 8))
            )
            vectors = pa.FixedSizeListArray.from_arrays((pixels / 255).astype(kind), 784)
            pq.write_table(pa.table({"X": vectors, "y": labels}), path, row_group_size=4096)
    return paths


def _arrays(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = pq.read_table(path)
    return table["X"].combine_chunks().flatten().to_numpy().reshape(len(table), -1), table["y"].to_numpy()


def _logistic(arrays: tuple[np.ndarray, np.ndarray], **options: Any) -> Any:
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):  # It is stopped early on purpose.
        return LogisticRegression(C=1, **options).fit(*arrays)


def converged_accuracy(train: Path, test: Path) -> float:
    if not (kept := Path(f"{train}.converged")).exists():
        kept.write_text(str(_logistic(_arrays(train), max_iter=5000).score(*_arrays(test))))
    return float(kept.read_text())


def steps_to_reach(train: Path, test: Path, wanted: float) -> int:
    """The fewest iterations of L-BFGS, to within 5, that give this accuracy on the test rows."""
    fitted, judged, steps = _arrays(train), _arrays(test), 5 * _STEP

    def reaches(steps: int) -> bool:
        return _logistic(fitted, max_iter=steps).score(*judged) >= wanted

    while steps > _STEP and reaches(steps):
        steps -= _STEP
    while steps < 30 * _STEP and not reaches(steps := steps + _STEP):
        pass
    return steps - _STEP // 2 if reaches(steps - _STEP // 2) else steps


def a9a_losses(folder: Path) -> tuple[float, float]:
    from sklearn.datasets import load_svmlight_files
    from sklearn.metrics import log_loss

    import fitonce

    train, test = folder / "a9a.gz", folder / "a9a.t.gz"
    x, y, test_x, test_y = load_svmlight_files([train, test])
    x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    peer = log_loss(test_y, _logistic((x, y), solver="liblinear").predict_proba(test_x))
    model = fitonce.fit(train, "y ~ X", family="binomial", l2=1, passes=1, keep_rows=len(y) // 10)
    return model.evaluate(test).log_loss, peer


if __name__ == "__main__":
    _logistic(_arrays(Path(sys.argv[1])), max_iter=int(sys.argv[2]))
