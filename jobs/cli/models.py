"""The commands that use a saved model."""

from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from fitonce.jobs.cli.flags import DISPLAY, JSON, LEVEL, QUIET, Sectioned, declared_flags, flag, flags, switch
from fitonce.jobs.cli.output import Display, check_outputs, deliver, warn
from fitonce.jobs.cli.running import with_cluster
from fitonce.jobs.cli.text_flags import reads_text
from fitonce.jobs.exit_status import DOUBT
from fitonce.jobs.option import Group
from fitonce.jobs.outputs import check_prediction_format
from fitonce.storage.errors import printable

if TYPE_CHECKING:
    from fitonce.jobs.analysing import Prepared
    from fitonce.jobs.options import Options

Result = TypeVar("Result")

_MODEL = click.argument("model")
_DATA = click.argument("data")
_OWN_FAMILY = flag("--family", "FILE.py:NAME", "The loss or model of your own that MODEL is a fit of.")
_HOLDOUT = flag("--holdout", "ROWS", "Use just the rows that a fit with the same --holdout holds out.", Group.ROWS)


@click.command(cls=Sectioned)
@flags(_MODEL, _DATA)
@click.option("--out", required=True, metavar="FILE", help="The file to write: Parquet, or .csv or .tsv.")
@flag("--interval", "P", "Add the ends of each mean's confidence interval at this level, such as 0.95.", type=float)
@flag("--keep", "COLUMN", "Carry this column of DATA along, such as an id. May be repeated.", multiple=True)
@switch("--no-offset", "Leave the offset out, as for a rate per unit of exposure.")
@flag(
    "--unseen",
    "POLICY",
    "For a level that the fit never saw: null, reference (adds nothing), or error. Default: reference in a "
    "penalised term, and else null.",
)
@flags(_OWN_FAMILY, declared_flags("predict"), QUIET)
@reads_text
def predict(
    model: str,
    data: object,
    out: str,
    interval: float | None,
    keep: tuple[str, ...],
    no_offset: bool,
    unseen: str | None,
    family: str | None,
    quiet: bool,
    **workers: Any,
) -> int:
    """Write each row's predicted mean, in the order of DATA."""
    from fitonce.jobs.budgeting import alone
    from fitonce.jobs.prediction import write_predictions
    from fitonce.jobs.progress import watching
    from fitonce.pipeline.model.loading import load

    check_prediction_format(out)
    fitted, options = load(model, family), with_cluster(**workers)
    scoring = fitted.scoring(data, unseen, offset=not no_offset, interval=interval, keep=keep)
    check_outputs([out], [model, *(chunk.file for chunk in scoring.chunks)])
    with alone(options, scoring.chunks) as share, watching("predict", not quiet) as observer:
        sentence, warnings = write_predictions(fitted, scoring, out, share.executor(), observer)
    warn(warnings)
    click.echo(printable(sentence))
    return DOUBT if fitted.partial else 0


@click.command(cls=Sectioned)
@flags(_MODEL, _DATA)
@flag("--by", "FACTOR", "Actual against expected by this. May be repeated. Default: the model's.", multiple=True)
@flag("--plot", "FILE", "Draw the calibration, and actual against expected (.png, .svg or .pdf).")
@flags(_OWN_FAMILY, declared_flags("evaluate"), _HOLDOUT, JSON, QUIET)
@reads_text
def evaluate(
    model: str,
    data: object,
    by: tuple[str, ...],
    plot: str | None,
    where: str | None,
    holdout: str | None,
    family: str | None,
    as_json: bool,
    **running: Any,
) -> int:
    """Measure how well a model predicts DATA.

    It shows the deviance, log loss, AUC, RMSE and Gini index where they apply, the calibration by decile, and actual
    against expected by factor.
    """
    from fitonce.pipeline.model.loading import load
    from fitonce.storage.files.pictures import picture_format

    if plot:
        picture_format(plot)
    fitted, quiet = load(model, family), running.pop("quiet")
    workers = with_cluster(**running)
    found = _run(fitted.prepare_evaluation(data, by or None, where, holdout), "evaluate", model, plot, quiet, workers)
    deliver([partial(found.plot, plot)] if plot else [], found.to_dict if as_json else found.summary, found.warnings)
    return DOUBT if fitted.partial else 0


@click.command()
@flags(_MODEL, DISPLAY)
def summary(model: str, **options: Any) -> int:
    """Show a saved model, as fit did."""
    from fitonce.pipeline.model.loading import load

    display = Display.taken_from(options)
    check_outputs([display.plot], [model])
    return display.show(load(model))


@click.command(cls=Sectioned)
@flags(_MODEL, click.argument("data", default=""))
@click.option("--out", required=True, metavar="FILE", help="The picture to write: .png, .svg or .pdf.")
@flag("--term", "NAME", "A column, a term or an interaction to draw. May be repeated. Default: all.", multiple=True)
@flags(LEVEL, _OWN_FAMILY, declared_flags("evaluate"), _HOLDOUT, QUIET)
@reads_text
def plot(
    model: str,
    data: object,
    out: str,
    term: tuple[str, ...],
    level: float,
    family: str | None,
    where: str | None,
    holdout: str | None,
    **running: Any,
) -> int:
    """Draw what each term does, with its intervals.

    With DATA, each curve stands over bars of exposure, beside actual against expected.
    """
    from fitonce.pipeline.model.loading import load
    from fitonce.storage.files.pictures import picture_format

    picture_format(out)
    fitted, quiet, workers = load(model, family), running.pop("quiet"), with_cluster(**running)
    prepared = fitted.prepare_explanation(data or None, term or None, where=where, holdout=holdout, level=level)
    found = _run(prepared, "plot", model, out, quiet, workers)
    found.plot(out)
    warn(found.warnings)
    click.echo(printable(f"Wrote {out}."))
    return 0 if fitted.is_usable else DOUBT


@click.command(cls=Sectioned)
@_MODEL
@click.option("--out", required=True, metavar="FILE", help="Its name ends in .sql, .json, .csv, .parquet or .html.")
@switch("--fixed-effects", "Write each level's effect and connected group, as .csv or .parquet.")
@switch("--rating", "Write a base, and a relativity for each level or band, as .csv or .parquet.")
@flag("--data", "DATA", "For the page or the rating table: the rows that give exposure and ranges.", default="")
@flag("--dialect", "NAME", "duckdb (default), postgres, bigquery or spark.", Group.SQL)
@flag("--table", "NAME", "The table or view to score. Default: data.", Group.SQL)
@flag("--keep", "COLUMN", "Carry this column along, such as an id. May be repeated.", Group.SQL, multiple=True)
@switch("--no-offset", "Leave the offset out.", Group.SQL)
@flag("--unseen", "POLICY", "null or reference, as for predict.", Group.SQL)
@flags(LEVEL, _OWN_FAMILY, declared_flags("evaluate"), _HOLDOUT, QUIET)
@reads_text
def export(
    model: str, out: str, data: object, keep: tuple[str, ...], no_offset: bool, family: str | None, **options: Any
) -> int:
    """Write a model for other programs, or for people.

    SQL and JSON have all that scoring needs, and CSV and Parquet the coefficient table. HTML is a page that explains
    the model.
    """
    from fitonce.pipeline.model.exporting import PreparedExport
    from fitonce.pipeline.model.loading import load

    quiet = options.pop("quiet")
    workers = with_cluster(**{name: options.pop(name) for name in ("threads", "cluster", "workers")})
    options |= {"data": data or None, "keep": keep or None, "offset": False if no_offset else None}
    fitted = load(model, family)
    warn(_run(PreparedExport(fitted, out, **options), "export", model, out, quiet, workers))
    click.echo(printable(f"Wrote {out}."))
    return 0 if fitted.is_usable else DOUBT


def _run(
    work: "Prepared[Result]", command: str, model: str, out: str | None, quiet: bool, workers: "Options"
) -> Result:
    from fitonce.jobs.analysing import run_alone

    check_outputs([out], [model, *(chunk.file for chunk in work.chunks)])
    return run_alone(work, command, not quiet, workers)


COMMANDS = [predict, evaluate, summary, plot, export]
