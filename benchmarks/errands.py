"""Work that a benchmark sends to another process, so as to stay small: its children inherit its peak memory."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
from common import CORES

import fitonce
from fitonce.cluster.share import sole_share
from fitonce.cluster.threads import Threads
from fitonce.jobs.workloads import CHUNK_ROWS, Dense, Mixed, Workload, write_workload
from fitonce.pipeline.inference.estimate import measure_gap
from fitonce.pipeline.run.scan import Observer
from fitonce.storage.formats import write_table


def _write_drawn(out: Path, rows: int, workload: Workload) -> None:
    with Threads(CORES) as threads, sole_share(threads) as share:
        write_workload(workload, out, rows, [0], share.executor(), Observer())


def write_dense(out: Path, rows: int, columns: int) -> None:
    _write_drawn(out, rows, Dense(columns))


def write_levels(out: Path, rows: int, levels: list[int]) -> None:
    _write_drawn(out, rows, Mixed(levels))


def write_outcomes(out: Path, rows: int, count: int, missing: float) -> None:
    """The columns of `dense`, outcomes y0, y1, …, and copies z0, z1, …, of which each is missing in its own rows."""
    dense = Dense()

    def draw(random: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        columns = dense.draw(random, rows)
        for number, column in enumerate(list(columns.values())[:count]):
            values = column / column.std() + columns["y"] + random.standard_normal(rows, np.float32)
            columns[f"y{number}"] = values
            columns[f"z{number}"] = np.where(random.random(rows) < missing, np.float32("nan"), values)
        return columns

    _write_drawn(out, rows, SimpleNamespace(draw=draw))


def write_sorted(out: Path, data: Path, column: str) -> None:
    table = pq.read_table(data).sort_by(column)
    write_table(out, (table.slice(start, CHUNK_ROWS) for start in range(0, len(table), CHUNK_ROWS)))


def gap(coefficients: dict[str, float], exact_model: Path) -> float:
    exact = fitonce.load(exact_model).estimate
    values = np.array([coefficients[name] for name in exact.names])
    return measure_gap(replace(exact, centres=np.zeros(len(values)), centred=values), exact)
