"""The commands that look at data, and rewrite it."""

from typing import Any

import click

from fitonce.jobs.commands.flags import JSON, MEMORY, QUIET, WORKERS, flag, flags, switch
from fitonce.jobs.commands.output import deliver
from fitonce.jobs.commands.text_flags import reads_text


@click.command()
@flags(click.argument("data"), click.argument("out"))
@switch("--shuffle", "Put the rows in a uniformly random order. It needs room beside OUT for a second copy.")
@flag("--seed", "N", "Seeds the shuffle. Default: 0.", 0)
@flag("--drop", "COLUMN", "Leave this column out. May be repeated.", (), str, multiple=True)
@flags(MEMORY, WORKERS, JSON, QUIET)
@reads_text
def convert(data: object, out: str, as_json: bool, quiet: bool, **options: Any) -> int:
    """Write DATA in another format, or shuffled, without loading it.

    OUT must be new. It is a Parquet file if it ends in .parquet, a Zarr store if in .zarr, text if in .csv or .tsv
    (add .gz, .bz2 or .zst to compress it), and else a folder of Parquet files.
    """
    from fitonce.jobs import converting
    from fitonce.jobs.stop import Stop

    with Stop():  # Any signal to end then removes the working files.
        done = converting.convert(data, out, progress=not quiet, **options)
    deliver([], done.to_dict if as_json else done.summary, done.warnings)
    return 0


COMMANDS = [convert]
