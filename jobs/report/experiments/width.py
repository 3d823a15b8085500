"""Scaling with columns and with cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from fitonce.cluster.pool import Pool
from fitonce.jobs.comparing import warm_up
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.settings import ClusterSpec
from fitonce.jobs.report import statistics as stats
from fitonce.jobs.report.findings import Chart, Evidence
from fitonce.jobs.report.lab import Lab
from fitonce.jobs.report.population import Population
from fitonce.pipeline.formula import used_columns
from fitonce.storage.order import shuffled
from fitonce.storage.subset import first_rows
from fitonce.storage.units import MIB

TITLE = "Scaling with columns and with workers"
CLAIM = "A Φ of full rank costs O(p²) a row for p coefficients. Sums over rows add, so more cores shorten a pass."

_SOLVERS = ("online", "batch")
_WIDTHS = 5
_LEAST_EFFICIENCY = 0.6
_WORKER_BYTES = 200 * MIB  # For a task, beside the process's libraries.


def _columns(lab: Lab, found: Evidence) -> str:
    effort = lab.effort
    job = lab.own_data.job if lab.own_data else lab.generated(Population(effort.columns + 1), "wide", effort.wide_rows)
    terms, rows = job.problem.formula.terms, min(effort.wide_rows, job.problem.rows)
    counts = sorted({-(-len(terms) >> halvings) for halvings in range(_WIDTHS)})
    counts = counts if lab.own_data is None or len(terms) > _WIDTHS else list(range(1, len(terms) + 1))
    seconds, sizes = np.empty((len(_SOLVERS), effort.timed_repeats, len(counts))), np.empty(len(counts))
    for repeat, position, solver in np.ndindex(effort.timed_repeats, len(counts), len(_SOLVERS)):
        narrow, formula = job.varied(), replace(job.problem.formula, terms=terms[: counts[position]])
        narrow.problem = replace(job.problem, formula=formula, chunks=job.source.chunks(used_columns(formula.factors)))
        model = lab.fit(narrow, _SOLVERS[solver], first_rows(shuffled(narrow.problem.chunks, lab.seed), rows)).model
        seconds[solver, repeat, position], sizes[position] = model.seconds, len(model.estimate.names)
    curves = [stats.measured(name, sizes, seconds[solver], True) for solver, name in enumerate(_SOLVERS)]
    lines = [stats.power_law(name, curves[0], power) for name, power in (("O(p)", 1), ("O(p²)", 2))] if counts else []
    found.charts.append(Chart(title="Columns", x_label="Coefficients p", y_label="Seconds", series=curves + lines))
    for solver, name in enumerate(_SOLVERS):
        slope = stats.exponent(sizes[-3:], seconds[solver, :, -3:])
        found.checks.append(stats.check(f"Time, {name}: exponent in p", slope, 2.0, (None, 2.25), is_binding=False))
    return (
        f"Columns: {rows:,} rows of {'the data' if lab.own_data else 'a logistic model'}, and ever more of its terms."
    )


@contextmanager
def _pools(lab: Lab, found: Evidence) -> Iterator[dict[str, Pool]]:
    """The spec's cluster. If it names none: threads, and as many worker processes as the budget holds."""
    if lab.pool is not lab.threads:
        yield {"workers": lab.pool}
        return
    local = Capacity(lab.capacity.budget, ClusterSpec())
    if lab.is_cluster_given or local.cores < 2:
        yield {"threads": lab.pool}
    elif local.workers < 2 or local.limits.memory < local.cores * _WORKER_BYTES:
        found.notes.append("Worker processes are left out: the memory budget does not hold them.")
        yield {"threads": lab.pool}
    else:
        with replace(local.deployment(lab.scratch), has_dashboard=False).open() as workers:
            workers.everywhere(warm_up)
            yield {"threads": lab.pool, "workers": workers}


def _cores(lab: Lab, found: Evidence) -> str:
    subject = lab.subject
    rows, repeats = subject.ladder(1)[0], lab.effort.timed_repeats
    chunks, series, most = subject.subset(rows, lab.seed), [], 1
    with _pools(lab, found) as pools:
        for name, pool in pools.items():
            top = int(min(pool.cores(), lab.capacity.cores))
            counts, most = sorted({min(top, 1 << power) for power in range(top.bit_length() + 1)}), max(most, top)
            lab.fit(
                subject.job, "online", subject.subset(subject.ladder(3)[0], lab.seed), pool=pool
            )  # Opens the files.
            seconds = np.array(
                [
                    [lab.fit(subject.job, "online", chunks, pool=pool, cores=count).model.seconds for count in counts]
                    for _ in range(repeats)
                ]
            )
            series.append(stats.measured(name, counts, seconds, True))
            if top > 1:
                speed = stats.geometric_mean(seconds[:, 0] / seconds[:, -1])
                claim, least = f"Speed on {top} cores over one, {name}", _LEAST_EFFICIENCY * top
                found.checks.append(stats.check(claim, speed, top, (least, None), is_binding=False))
    if most == 1:
        found.notes.append("There is one core, so nothing can be said of more.")
    counts = [point.x for point in series[0].points]
    series.append(stats.theory("1 / cores", counts, series[0].points[0].y / np.array(counts)))
    found.charts.append(Chart(title="Cores", x_label="Cores", y_label="Seconds of the online pass", series=series))
    return f"Cores: one pass over {rows:,} rows. The coordinator's work counts as a core's."


def run(lab: Lab) -> Evidence:
    found = Evidence()
    found.method = f"{_columns(lab, found)} {_cores(lab, found)} {lab.effort.timed_repeats} repeats of each."
    return found
