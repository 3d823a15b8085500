"""The commands that fit a model."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fitonce.jobs.cli.flags import DISPLAY, JSON, OUT, QUIET, Sectioned, declared_flags, flag, flags
from fitonce.jobs.cli.loading import loading_libraries
from fitonce.jobs.cli.output import Display, check_outputs, deliver
from fitonce.jobs.cli.running import with_cluster
from fitonce.jobs.cli.text_flags import reads_text
from fitonce.jobs.exit_status import DOUBT
from fitonce.jobs.outputs import NO_PLOT_OF_SEVERAL, NO_TIMED_PLOT
from fitonce.storage.errors import InputError

if TYPE_CHECKING:
    from fitonce.pipeline.model.fitted import Model

_DEMO_DATA = Path(__file__).parents[1] / "data" / "flights.parquet"
_DEMO_FORMULA = "I(arr_delay > 15) ~ distance + carrier + origin + C(month) + C(hour)"
_DEMO_KEEP_ROWS = 10_000  # Under a tenth of the rows: a sample that held them all would make it a batch fit.

_PROBLEM = flags(click.argument("data"), click.argument("formula"))
_TRACES = flag("--plot", "FILE", "Draw both solvers' error against time (.png, .svg or .pdf).")


@click.command(cls=Sectioned)
@flags(_PROBLEM, declared_flags("fit"), OUT, DISPLAY, QUIET)
@reads_text
def fit(data: object, formula: str, out: str | None, quiet: bool, **options: Any) -> int:
    """Fit a model and print its coefficients.

    DATA is a Parquet, CSV or LIBSVM file, folder or quoted glob, a Zarr store, a Delta Lake or Iceberg table (sales@v12
    is one version), an fsspec URL, or - for text or an Arrow IPC stream on standard input. --time, --rows or Ctrl-C
    stops a stream, and the rows so far are fitted.

    FORMULA is written as in R: 'y ~ a + log(b) + C(c)', or 'y ~ .' for all other columns. Fixed effects
    and instruments follow bars: 'y ~ x | firm + year | price ~ cost'. 'c(y1, y2) ~ x' fits a model for each
    outcome, and --out then names a folder.

    \b
    Examples:
      fitonce fit sales.csv 'price ~ area + town'
      fitonce fit flights/ 'I(arr_delay > 15) ~ distance + carrier + C(month)' --family binomial
    """
    with loading_libraries():
        from fitonce.jobs.several import SeveralJob, job_for
        from fitonce.jobs.states import Update

        display = Display.taken_from(options)
        work = (Update if options["state"] else job_for)(data, formula, with_cluster(**options))
    if isinstance(work, SeveralJob):
        if display.plot:
            raise InputError(NO_PLOT_OF_SEVERAL)
        check_outputs(work.written(out) if out else [], work.files)
        return display.show(work.run_all(not quiet), out)
    check_outputs([out, display.plot, options["state"]], work.files)
    return _run(work.run, quiet, display, out)


@click.command(cls=Sectioned)
@flags(click.argument("old", metavar="STATE"), click.argument("data"), declared_flags("update"), OUT, DISPLAY, QUIET)
@reads_text
def update(old: str, data: object, out: str | None, state: str | None, quiet: bool, **options: Any) -> int:
    """Add new files to a fit, without reading the old ones.

    STATE is from `fit --state`, and is rewritten. Files of DATA that it has seen are skipped. If one of them has
    changed since, it is named, and the exit status is 3. If some are gone and others are new, as after a compaction,
    rows might count twice, and it refuses.

    A Delta Lake or Iceberg table is followed by its log: compactions are ignored, and after a delete it is refitted.
    """
    with loading_libraries():
        from fitonce.jobs.states import Update
        from fitonce.pipeline.persist import state_file

        display = Display.taken_from(options)
        work = Update(data, state_file.read(old), with_cluster(**options, state=state or old))
    check_outputs([out, display.plot, state or old], work.files)
    check_outputs([out, display.plot], [old])
    return _run(work.run, quiet, display, out)


@click.command()
@click.argument("states", metavar="STATE...", nargs=-1, required=True)
@flags(declared_flags("merge"), OUT, DISPLAY, QUIET)
def merge(states: tuple[str, ...], out: str | None, quiet: bool, **options: Any) -> int:
    """Join states that were fitted on separate shards.

    They must have one formula, with the same knots and scales: fit all but the first with --like.
    """
    from fitonce.jobs import api

    display = Display.taken_from(options)
    check_outputs([out, display.plot, options["state"]], [])
    check_outputs([out, display.plot], states)
    return display.show(api.merge(states, **options), out)


@click.command(cls=Sectioned)
@flags(_PROBLEM, declared_flags("compare"), OUT, _TRACES, JSON, QUIET)
@reads_text
def compare(
    data: object, formula: str, out: str | None, as_json: bool, quiet: bool, plot: str | None, **options: Any
) -> int:
    """Run the online and the exact batch solver side by side.

    DATA and FORMULA are as for fit. --out saves the online model.

    With --time, each solver has that long: online for as many rows as it can read, batch for the largest subset on
    which it converges. Both are then judged on the same held-out rows.
    """
    from fitonce.storage.files.pictures import picture_format

    if plot and picture_format(plot) and options.get("time"):
        raise InputError(NO_TIMED_PLOT)
    with loading_libraries():
        from fitonce.jobs.comparing import compare_alone
        from fitonce.jobs.job import Job

        job = Job(data, formula, with_cluster(**options))
    check_outputs([out, plot], job.files)
    comparison = compare_alone(job, not quiet)
    writes = [partial(write, path) for write, path in ((comparison.online.save, out), (comparison.plot, plot)) if path]
    deliver(writes, comparison.to_dict if as_json else comparison.summary, comparison.warnings)
    return 0 if comparison.is_usable and not (out and comparison.online.partial) else DOUBT


@click.command()
@flags(_TRACES, JSON, QUIET)
@click.pass_context
def demo(context: click.Context, /, **options: Any) -> int:
    """Compare the solvers on real flights that come with fitonce."""
    arguments = [str(_DEMO_DATA), _DEMO_FORMULA, "--family", "binomial", "--keep-rows", str(_DEMO_KEEP_ROWS)]
    if not options["as_json"]:
        click.echo("Which flights from New York arrived late in 2013? The rows are grouped by date. This runs:\n")
        click.echo(f"  fitonce compare {shlex.join(arguments)}\n")
        click.echo("Watch the passes and the gap. To see the time that one pass saves, compare on larger data:\n")
        click.echo("  fitonce generate dense big --rows 5000000 && fitonce compare big 'y ~ .' --family binomial\n")
    status: int = context.invoke(
        compare, data=arguments[0], formula=_DEMO_FORMULA, family="binomial", keep_rows=_DEMO_KEEP_ROWS, **options
    )
    return status


def _run(fit: "Callable[[bool], Model]", quiet: bool, display: Display, out: str | None) -> int:
    """A state that cannot be written is a fault, but the model is still shown and saved."""
    from fitonce.jobs.states import StateNotWritten

    try:
        return display.show(fit(not quiet), out)
    except StateNotWritten as fault:
        try:
            display.show(fault.model, out)
        except InputError as second:
            raise InputError(*fault.lines, *second.lines) from second
        raise


COMMANDS = [fit, update, merge, compare, demo]
