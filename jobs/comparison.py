"""Both solvers on the same data and executor, with what each cost and how far apart they end."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import psutil

from fitonce.jobs.job import Job
from fitonce.jobs.options import Options
from fitonce.jobs.progress import watching
from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.estimate import measure_gap
from fitonce.pipeline.families import family_named
from fitonce.pipeline.inference import Inference
from fitonce.pipeline.layout import Layout, padded, placed
from fitonce.pipeline.model import Model, finite_or_none
from fitonce.pipeline.plan import format_size
from fitonce.pipeline.record import USABLE_GAP
from fitonce.pipeline.scan import Observer
from fitonce.pipeline.summary import aligned, explain_gap, heading, labelled

Trace = list[tuple[float, float]]  # (seconds, gap) of each estimate that a solver had on its way.


@dataclass(frozen=True)
class Comparison:
    online: Model
    batch: Model
    gap: float  # Measured: the online fit's, from the batch fit.
    peak_memory: dict[str, int]  # By solver: the summed resident bytes of this process and its children.
    traces: dict[str, Trace]
    where: str

    @property
    def is_usable(self) -> bool:
        return self.online.is_usable and self.batch.is_usable and not self.gap > USABLE_GAP

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(self.online.warnings + self.batch.warnings))

    def to_dict(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        fits = {
            model.solver: model.to_dict() | {"peak_memory": self.peak_memory[model.solver]}
            for model in (self.online, self.batch)
        }
        return fits | {"gap": finite_or_none(self.gap)}

    def summary(self) -> str:
        """The table that `compare` prints."""
        online, batch = models = self.online, self.batch
        kept = 0 if family_named(online.family).is_quadratic else min(online.keep_rows or 0, online.rows)
        table = [
            ["", "online", "batch"],
            ["Seconds", *(f"{model.seconds:.2f}" for model in models)],
            ["Passes", *(str(model.passes) for model in models)],
            ["Bytes read", *(format_size(model.bytes_read) for model in models)],
            ["Peak memory", *(format_size(self.peak_memory[model.solver]) for model in models)],
            ["Rows kept", f"{kept:,}", "0"],
            ["Deviance", *(f"{model.deviance:,.2f}" for model in models)],
            ["Estimated gap", *(f"{model.estimated_gap:.2g}" for model in models)],
            ["Converged", "", "yes" if batch.converged else "NO"],
        ]
        facts = [*heading(online), ("Model", f"{len(online.estimate.names):,} coefficients"), ("Run on", self.where)]
        warnings = [("Warning", warning) for warning in self.warnings]
        verdict = f"Measured gap {explain_gap(self.gap)}." if np.isfinite(self.gap) else "The gap cannot be measured."
        return "\n\n".join(filter(None, [labelled(facts), aligned(table), labelled(warnings), verdict]))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw both solvers' gap against time, as PNG, SVG or PDF."""
        from fitonce.jobs.plot import draw_traces

        draw_traces(
            self.traces, {model.solver: model.passes for model in (self.online, self.batch)}, self.online.formula, path
        )


class _Recorder(Observer):
    """Keeps the estimates, and passes the progress on."""

    def __init__(self, progress: Observer) -> None:
        self._progress = progress
        self._started = time.perf_counter()
        self.estimates: list[tuple[float, Layout, Floats]] = []

    def pass_began(self, number: int, rows: int, reason: str = "") -> None:
        self._progress.pass_began(number, rows, reason)

    def rows_read(self, task: int, rows: int) -> None:
        self._progress.rows_read(task, rows)

    def estimated(self, layout: Layout, theta: Floats) -> None:
        self.estimates.append((time.perf_counter() - self._started, layout, theta))


def compare_solvers(job: Job, progress: bool) -> Comparison:
    fits, peaks, recorders = {}, {}, {}
    with job.executor() as executor:
        # Loading the kernels happens once, and would be charged to whichever solver ran first.
        _warm_up()
        executor.everywhere(_warm_up)
        for solver in ("online", "batch"):
            with watching(solver, progress) as observer, _peak_memory() as peak:
                recorders[solver] = _Recorder(observer)
                fits[solver] = job.solve(solver, executor, recorders[solver])
            peaks[solver] = peak[0]
        where = executor.description
    (online, _), (batch, exact) = fits["online"], fits["batch"]
    traces = {
        solver: [
            (seconds, _gap_on_the_way(layout, theta, batch, exact)) for seconds, layout, theta in recorder.estimates
        ]
        for solver, recorder in recorders.items()
    }
    return Comparison(online, batch, measure_gap(online.estimate, batch.estimate), peaks, traces, where)


def _warm_up() -> None:
    """A tiny fit that touches every kernel."""
    table = {"y": np.arange(64) % 2, "x": np.sqrt(np.arange(64.0))}
    Job(table, "y ~ x", Options(family="binomial", keep_rows=32, passes=1, threads=1)).fit(progress=False)


def _gap_on_the_way(layout: Layout, theta: Floats, batch: Model, exact: Inference) -> float:
    """A solver's layout only grows, so its last one serves for all its estimates."""
    assert layout.centres is not None
    assert batch.layout.centres is not None
    theta = placed(padded(theta, layout.size), batch.layout.copy().merge(layout), batch.layout.size).copy()
    theta[0] += (batch.layout.centres - layout.centres) @ theta[1 : layout.dense_size]
    centres = np.array(exact.reporter.coding.centres)
    return measure_gap(
        replace(exact.estimate, centres=centres, centred=exact.reporter.coefficients(theta)), exact.estimate
    )


@contextmanager
def _peak_memory() -> Iterator[list[int]]:
    """Sample the summed resident memory of this process and its children. The peak is the list's one item."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    peak, ended = [0], threading.Event()

    def watch() -> None:
        while True:
            with suppress(psutil.Error):
                peak[0] = max(peak[0], sum(process.memory_info().rss for process in processes))
            if ended.wait(0.02):
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield peak
    finally:
        ended.set()
        watcher.join()
