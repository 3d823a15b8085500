"""The commands that make test data and the nightly report."""

import shlex
from typing import Any

import click

from fitonce.jobs.cli.flags import JSON, QUIET
from fitonce.jobs.cli.output import deliver
from fitonce.storage.errors import InputError, printable


@click.command()
@click.argument("workload")
@click.argument("out")
@click.option("--rows", type=int, required=True, metavar="N", help="How many rows to write.")
@click.option("--seed", type=int, default=0, metavar="N", help="Seeds the rows; the true model stays. Default: 0.")
@click.option("--moves", metavar="KIND", help="Of a panel's workers: random (default), or local, to nearby firms.")
@QUIET
def generate(workload: str, out: str, rows: int, seed: int, moves: str | None, quiet: bool) -> int:
    """Write a synthetic dataset: dense, mixed, wide, panel or two-gaussians.

    OUT is a Parquet file if it ends in .parquet, a Zarr store if in .zarr, and else a folder of Parquet files.
    """
    from fitonce.jobs import workloads

    workloads.generate(workload, out, rows, seed=seed, moves=moves, progress=not quiet)
    click.echo(printable(f"Wrote {rows:,} rows to {out}. Fit them with:"))
    click.echo(printable(f"  fitonce fit {shlex.quote(out)} {workloads.arguments_for(workload)}"))
    return 0


@click.command()
@click.argument("spec", required=False)
@click.option("--out", required=True, metavar="DIR", help="The folder of the pages and of the history.")
@click.option("--quick", is_flag=True, help="Smaller experiments with fewer repeats: about two minutes.")
@click.option("--only", metavar="N,N", help="Run just these experiments, of 1 to 9, or none.")
@click.option("--models", type=int, default=3, metavar="N", help="Time at most so many of your models. Default: 3.")
@click.option("--seed", type=int, metavar="N", help="Seeds the drawn rows and the subsets. Default: 0.")
@JSON
@QUIET
def report(spec: str | None, only: str | None, as_json: bool, quiet: bool, **options: Any) -> int:
    """Report on the night's jobs in DIR/index.html, and test the claims of the paper.

    The jobs are those of SPEC, or else all that ran in the last day or since the last report. Each run is added to the
    history in DIR. The exit status is 3 for a job that did not end well, a regression against recent nights, a
    contradicted claim or a failed experiment.

    \b
    SPEC may give a [budget], a [cluster], and your own data for experiments 5 to 8:
      [report]
      data = "flights/"
      formula = "I(arr_delay > 15) ~ distance + carrier"
      family = "binomial"
    """
    from fitonce.jobs.report import running

    numbers: list[int] | None = [] if only == "none" else None
    if only is not None and numbers is None:
        words = only.replace(",", " ").split()
        if not (words and all(word.isdecimal() and len(word) < 9 for word in words)):
            raise InputError(f"--only takes the numbers of experiments, such as 1,7, or none, and not {only!r}.")
        numbers = list(map(int, words))
    result = running.report(spec, only=numbers, progress=not quiet, **options)
    deliver([], result.to_dict if as_json else result.summary, [])
    return result.exit_status


COMMANDS = [generate, report]
