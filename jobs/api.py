"""The functions behind `fitonce.fit` and `fitonce.compare`."""

from typing import Any

import pyarrow as pa

from fitonce.jobs.comparing import compare_alone
from fitonce.jobs.comparison import Comparison
from fitonce.jobs.job import Job
from fitonce.jobs.options import Options
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.model import Model


def fit(
    data: object,
    formula: str,
    *,
    family: str | Family = "gaussian",
    solver: str = "online",
    passes: int | str = "auto",
    weights: str | None = None,
    offset: str | None = None,
    l2: float = 0.0,
    memory: int | str | None = None,
    threads: int | None = None,
    time: float | str | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    keep_rows: int | None = None,
    seed: int = 0,
    scaling: str = "hessian",
    gain: float = 1.0,
    rows: int | None = None,
    progress: bool = False,
) -> Model:
    """Fit a regression model to a path, glob, URL, an Arrow, pandas or Polars table, or an iterator of tables.

    The options are those of `fitonce fit`, and `progress` shows its progress bar. A fault in the call or the data
    raises InputError. Doubts about the result are in the model's `warnings`, and `is_usable` sums them up.
    """
    options = Options(
        family=family,
        solver=solver,
        passes=passes,
        weights=weights,
        offset=offset,
        l2=l2,
        memory=memory,
        threads=threads,
        time=time,
        cluster=cluster,
        workers=workers,
        keep_rows=keep_rows,
        seed=seed,
        scaling=scaling,
        gain=gain,
        rows=rows,
    )
    if isinstance(data, pa.RecordBatchReader) and not options.reads_again:  # Else it is read into memory.
        data = (batch for batch in data)
    return Job(data, formula, options).fit(progress)


def compare(data: object, formula: str, *, progress: bool = False, **options: Any) -> Comparison:
    """Fit with both solvers and measure the gap between them. The options are those of `fit`, but for `solver`.

    With `time`, each solver has that long, and both are judged on rows that neither saw.
    """
    return compare_alone(Job(data, formula, Options(solver="online", **options)), progress)
