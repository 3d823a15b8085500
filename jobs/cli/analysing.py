"""The commands that compare saved models, and tell what their variables do."""

from dataclasses import replace
from functools import partial
from typing import Any

import click

from fitonce.jobs.cli.flags import JSON, LEVEL, QUIET, Sectioned, declared_flags, flag, flags, switch
from fitonce.jobs.cli.output import check_outputs, deliver, warn
from fitonce.jobs.cli.running import with_cluster
from fitonce.jobs.cli.spelling import with_flags
from fitonce.jobs.cli.text_flags import TEXT_FLAGS, reads_text, take_text_flags
from fitonce.jobs.exit_status import DOUBT
from fitonce.storage.errors import InputError, printable

_TEXT_FLAGS = [decorator for name, decorator in TEXT_FLAGS.items() if name != "format"]  # That is the table's.


@click.command(cls=Sectioned)
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@flag("--data", "DATA", "The data that they were fitted to. It makes the deviances and tests exact.")
@flag("--label", "TEXT", "The heading of a model's column. Repeat it for each. Default: the file's.", multiple=True)
@flag("--out", "FILE", "Write the table: .txt, .md, .html, .tex or .csv.")
@flag("--format", "NAME", "text, markdown, html, latex or csv. Default: by the ending of --out, or text.")
@flags(declared_flags("evaluate"), JSON, QUIET, *_TEXT_FLAGS)
def table(
    models: tuple[str, ...],
    data: str | None,
    label: tuple[str, ...],
    out: str | None,
    format: str | None,
    where: str | None,
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> int:
    """Show models side by side, and test those that are nested.

    Each is tested against the nearest earlier one that is nested in it, or that it is nested in.
    """
    from fitonce.jobs.analysing import labelled, run_alone
    from fitonce.pipeline.model.table import PreparedTable
    from fitonce.pipeline.model.table_formats import format_of
    from fitonce.storage.files.text_options import with_text_options

    if format and as_json and not out:
        raise InputError("--json prints no table. Leave `format=` out, or add `out=`.")
    format, fitted = format_of(out, format), labelled(models, label)
    told = take_text_flags(options)
    workers = with_cluster(**options)
    work = PreparedTable(fitted, data and with_text_options(data, told), where)
    check_outputs([out], [*models, *(chunk.file for chunk in work.chunks)])
    found = run_alone(work, "table", not quiet, workers)
    found = replace(found, notes=list(map(with_flags, found.notes)))
    writes = [partial(found.save, out, format)] if out else []
    if as_json:
        deliver(writes, found.to_dict, found.warnings)
    elif out:
        writes[0]()
        warn(found.notes + found.warnings)
        click.echo(printable(f"Wrote {out}."))
    else:
        click.echo(found.render(format))
        warn(found.notes + found.warnings if format == "csv" else [])
    return 0 if all(model.is_usable for model in fitted.values()) else DOUBT


@click.command(cls=Sectioned)
@flags(click.argument("model"), click.argument("data"))
@flag("--variables", "NAME", "Just this column or factor. May be repeated. Default: all.", multiple=True)
@switch("--pairs", "Compare all pairs of levels, and not just each with the reference.")
@flags(LEVEL, declared_flags("evaluate"), JSON, QUIET)
@reads_text
def effects(
    model: str,
    data: object,
    variables: tuple[str, ...],
    pairs: bool,
    level: float,
    where: str | None,
    as_json: bool,
    quiet: bool,
    **workers: Any,
) -> int:
    """Show each variable's average marginal effect over DATA.

    For a number it is the slope of the predicted mean, and for a level the difference from the reference level.
    """
    from fitonce.jobs.analysing import run_alone
    from fitonce.pipeline.model.effects import PreparedEffects
    from fitonce.pipeline.model.loading import load

    fitted, options = load(model), with_cluster(**workers)
    work = PreparedEffects(fitted, data, variables or None, pairs, where, level)
    found = run_alone(work, "effects", not quiet, options)
    deliver([], found.to_dict if as_json else found.summary, found.warnings)
    return 0 if fitted.is_usable else DOUBT


@click.command(name="test")
@click.argument("model")
@click.argument("hypotheses", nargs=-1, required=True, metavar="HYPOTHESIS...")
@flags(LEVEL, JSON)
def wald(model: str, hypotheses: tuple[str, ...], level: float, as_json: bool) -> int:
    """Test linear hypotheses on a model's coefficients, each alone and jointly.

    \b
    Coefficients are named as in the summary:
      fitonce test MODEL 'city[T.Oslo] = city[T.Rome]' 'x + 2*z = 1'
    """
    from fitonce.pipeline.model.hypotheses import test
    from fitonce.pipeline.model.loading import load

    fitted = load(model)
    found = test(fitted, hypotheses, level)
    deliver([], found.to_dict if as_json else found.summary, found.warnings)
    return 0 if fitted.is_usable else DOUBT


COMMANDS = [table, effects, wald]
