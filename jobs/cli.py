"""The `fitonce` command. Each command imports what it needs when it runs, so that help comes at once."""

import gc
import io
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fitonce.cluster.errors import ClusterError
from fitonce.jobs.exit_status import DOUBT, FAULT, INTERRUPTED
from fitonce.jobs.outputs import NO_TIMED_PLOT, check_prediction_format, picture_format
from fitonce.jobs.queue.commands import COMMANDS, JSON, QUIET
from fitonce.storage.atomic import check_destination
from fitonce.storage.errors import InputError, printable
from fitonce.storage.secrets import redacted

if TYPE_CHECKING:
    from fitonce.jobs.comparison import Comparison
    from fitonce.jobs.job import Job
    from fitonce.pipeline.model import Model

_DEMO_DATA = Path(__file__).parent / "data" / "flights.parquet"
_DEMO_FORMULA = "I(arr_delay > 15) ~ distance + carrier + origin + C(month) + C(hour)"
_DEMO_KEEP_ROWS = 10_000  # Under a tenth of the rows: a sample that held them all would make it a batch fit.

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_PLOT = click.option("--plot", metavar="FILE", help="Draw both solvers' error against time (.png, .svg or .pdf).")
_FIT_PARAMETERS = [
    click.argument("data"),
    click.argument("formula"),
    click.option(
        "--family",
        default="gaussian",
        metavar="NAME",
        help="gaussian (default), binomial, poisson, gamma, squared-hinge, tanh-unit, or FILE.py:NAME for your own.",
    ),
    click.option("--weights", metavar="COLUMN", help="Prior weights, as in R's glm."),
    click.option("--offset", metavar="EXPRESSION", help="Added to the predictor, such as 'log(exposure)'."),
    click.option(
        "--l2",
        type=float,
        default=0.0,
        metavar="A",
        help="Add A/2 times the squared coefficients to half the deviance.",
    ),
    click.option(
        "--passes",
        default="auto",
        metavar="auto|N",
        help="auto (default): one, and up to five while the estimated gap is above 0.002.",
    ),
    click.option(
        "--keep-rows",
        type=int,
        metavar="N",
        help="Size of the sample that corrects the pass. Default: about 16 MiB of rows.",
    ),
    click.option(
        "--seed", type=int, default=0, metavar="N", help="Seeds the order of chunks and the sample. Default: 0."
    ),
    click.option("--memory", metavar="SIZE", help="Limit on all the job's processes together, such as 1GiB."),
    click.option("--threads", type=int, metavar="N", help="Threads in all. Default: one for each core."),
    click.option("--time", metavar="DURATION", help="Stop after, say, 10min, with the best model so far."),
    click.option(
        "--cluster", metavar="local|ADDRESS", help="Run on Dask workers: new local processes, or a scheduler's."
    ),
    click.option(
        "--workers", type=int, metavar="N", help="Processes of a local cluster. Default: one for each thread."
    ),
    click.option("--out", metavar="MODEL", help="Save the model, for predict."),
    JSON,
    QUIET,
]


def _with(parameters: Sequence[Decorator]) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for parameter in reversed(parameters):
            command = parameter(command)
        return command

    return decorate


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="fitonce")
def commands() -> None:
    """Fit regression models to data far larger than memory by reading it once.

    Start with `fitonce demo`. The exit status is 0 for a usable result, 2 for a fault in the call or the data, and
    3 for a result that is partial, did not converge or is too far from the exact fit.
    """


@commands.command()
@_with(_FIT_PARAMETERS)
@click.option(
    "--solver",
    default="online",
    metavar="NAME",
    help="online (default); batch: exact, in several passes; or stochastic: one example at a time.",
)
@click.option(
    "--scaling",
    default="hessian",
    metavar="NAME",
    help="What multiplies the gradient. stochastic: hessian (default), fisher, diagonal, scalar or averaged. "
    "batch: hessian or scalar.",
)
@click.option("--gain", type=float, default=1.0, metavar="C", help="Multiplies each stochastic step. Default: 1.")
@click.option("--rows", type=int, metavar="N", help="Stop a stream after so many rows.")
def fit(data: str, formula: str, out: str | None, as_json: bool, quiet: bool, **options: Any) -> int:
    """Fit a model and print its coefficients.

    DATA is a Parquet file, folder or quoted glob, a Zarr store, an fsspec URL, or - for an Arrow IPC stream on
    standard input. --time, --rows or Ctrl-C stops a stream, and the rows so far are fitted.

    \b
    Example:
      fitonce fit flights/ 'I(arr_delay > 15) ~ distance + carrier + C(month)' --family binomial
    """
    model = _job(data, formula, options, [out]).fit(not quiet)
    return _report(model, as_json, [partial(model.save, out)] if out else [])


@commands.command()
@_with([*_FIT_PARAMETERS, _PLOT])
def compare(
    data: str, formula: str, out: str | None, as_json: bool, quiet: bool, plot: str | None, **options: Any
) -> int:
    """Run the online and the exact batch solver side by side.

    DATA and FORMULA are as for fit. --out saves the online model.

    With --time, each solver has that long: online for as many rows as it can read, batch for the largest subset on
    which it converges. Both are then judged on the same held-out rows.
    """
    from fitonce.jobs.comparing import compare_alone

    if plot:
        picture_format(plot)
        if options.get("time"):
            raise InputError(NO_TIMED_PLOT)
    comparison = compare_alone(_job(data, formula, options, [out, plot]), not quiet)
    writes = [partial(write, path) for write, path in ((comparison.online.save, out), (comparison.plot, plot)) if path]
    return _report(comparison, as_json, writes) or (DOUBT if out and comparison.online.partial else 0)


@commands.command()
@_with([_PLOT, JSON, QUIET])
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


@commands.command()
@click.argument("model")
@click.argument("data")
@click.option("--out", required=True, metavar="FILE", help="The Parquet file to write.")
@click.option(
    "--unseen",
    default="null",
    metavar="POLICY",
    help="For a level that the fit never saw: null (default), reference (its term adds nothing), or error.",
)
@click.option("--family", metavar="FILE.py:NAME", help="The loss or model of your own that MODEL is a fit of.")
@QUIET
def predict(model: str, data: str, out: str, unseen: str, family: str | None, quiet: bool) -> int:
    """Write each row's predicted mean, in the order of DATA."""
    from fitonce.jobs.prediction import write_predictions
    from fitonce.jobs.progress import watching
    from fitonce.pipeline.model import load

    check_prediction_format(out)
    fitted = load(model, family)
    scoring = fitted.scoring(data, unseen)
    check_destination(out, inputs=[model, *(chunk.file for chunk in scoring.chunks)])
    with watching("predict", not quiet) as observer:
        sentence, warnings = write_predictions(fitted, scoring, out, observer)
    _warn(warnings)
    click.echo(printable(sentence))
    return DOUBT if fitted.partial else 0


@commands.command()
@click.argument("workload")
@click.argument("out")
@click.option("--rows", type=int, required=True, metavar="N", help="How many rows to write.")
@click.option("--seed", type=int, default=0, metavar="N", help="Seeds the rows; the true model stays. Default: 0.")
@QUIET
def generate(workload: str, out: str, rows: int, seed: int, quiet: bool) -> int:
    """Write a synthetic dataset: dense, mixed or two-gaussians.

    OUT is a Parquet file if it ends in .parquet, a Zarr store if in .zarr, and else a folder of Parquet files.
    """
    from fitonce.jobs import workloads

    workloads.generate(workload, out, rows, seed=seed, progress=not quiet)
    click.echo(printable(f"Wrote {rows:,} rows to {out}. Fit them with:"))
    click.echo(printable(f"  fitonce fit {shlex.quote(out)} {workloads.WORKLOADS[workload]().arguments}"))
    return 0


@commands.command()
@click.argument("spec", required=False)
@click.option("--out", required=True, metavar="DIR", help="The folder of the page and of the history.")
@click.option("--quick", is_flag=True, help="Smaller experiments with fewer repeats: about two minutes.")
@click.option("--only", metavar="N,N", help="Run just these experiments, of 1 to 8.")
@click.option("--seed", type=int, metavar="N", help="Seeds the drawn rows and the subsets. Default: 0.")
@JSON
@QUIET
def report(spec: str | None, only: str | None, as_json: bool, quiet: bool, **options: Any) -> int:
    """Test the claims of the paper, and write DIR/index.html.

    Each run is added to the history in DIR. The exit status is 3 for a regression against recent runs, a contradicted
    claim or a failed experiment.

    \b
    SPEC may give a [budget], a [cluster], and your own data for experiments 5 to 8:
      [report]
      data = "flights/"
      formula = "I(arr_delay > 15) ~ distance + carrier"
      family = "binomial"
    """
    from fitonce.jobs.report import running

    words = None if only is None else only.replace(",", " ").split()
    if words is not None and not all(word.isdecimal() and len(word) < 9 for word in words):
        raise InputError(f"--only takes the numbers of experiments, such as 1,7, and not {only!r}.")
    numbers = None if words is None else list(map(int, words))
    result = running.report(spec, only=numbers, progress=not quiet, **options)
    click.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result.summary())
    return result.exit_status


@contextmanager
def _loading_libraries() -> Iterator[None]:
    """They make many objects that last. Searching them for garbage, now and at the exit, takes a while."""
    is_first = "fitonce.jobs.job" not in sys.modules and gc.isenabled()
    if is_first:
        gc.disable()
    try:
        yield
    finally:
        if is_first:
            gc.freeze()
            gc.enable()


def _job(data: str, formula: str, options: dict[str, Any], outputs: Sequence[str | None]) -> "Job":
    with _loading_libraries():
        from fitonce.jobs.job import Job
        from fitonce.jobs.options import Options

        job = Job(data, formula, Options(**options))
    for output in outputs:
        if output is not None:
            check_destination(output, inputs=[chunk.file for chunk in job.problem.chunks])
    return job


def _report(result: "Model | Comparison", as_json: bool, writes: Sequence[Callable[[], None]]) -> int:
    try:  # Neither a full disk nor a closed pipe may cost the user both the files and the table.
        for write in writes:
            write()
    finally:
        click.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result.summary())
    if as_json or not sys.stdout.isatty():  # Else the user has just seen them, under the table.
        _warn(result.warnings)
    return 0 if result.is_usable else DOUBT


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and turn each fault that the user can mend into one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that the terminal cannot show may not cost a table.
    try:
        return int(commands.main(arguments, prog_name="fitonce", standalone_mode=False))
    except click.ClickException as error:
        error.show()
    except (InputError, ClusterError) as error:
        for line in error.args:
            click.echo(f"Error: {printable(redacted(line))}", err=True)
    except MemoryError:
        click.echo("Error: out of memory. State what is free with --memory, and the fit will keep to it.", err=True)
    except click.Abort:
        click.echo("Interrupted.", err=True)
        sys.stderr.flush()
        os._exit(INTERRUPTED)  # A normal exit would wait for the running tasks.
    return FAULT
