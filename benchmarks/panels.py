"""Fixed effects beside R's fixest. All are whole commands, reading included, and fitonce runs under a memory budget.

It needs Rscript with fixest, arrow and jsonlite. The exit status is 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from common import CORES, HERE, Targets, at_least, at_most, fit_command, generated, parser_of, run_parts
from race import Entry, race

TERMS = "x0 + x1 + x2 + x3 + x4 | worker + firm + year"
FORMULAS = {"gaussian": f"y ~ {TERMS}", "poisson": f"count ~ {TERMS}"}


def panel(folder: Path, rows: float, moves: str) -> Path:
    return Path(generated(folder, "panel", round(rows), f"-{moves}", "--moves", moves))


def ours(label: str, data: Path, family: str, *flags: str, memory: str = "1GiB") -> Entry:
    return Entry(label, fit_command(data, {"formula": FORMULAS[family], "family": family}, "--memory", memory, *flags))


def fixest(label: str, data: Path, family: str) -> Entry:
    return Entry(label, ["Rscript", HERE / "fixest.R", data, FORMULAS[family], family, CORES, "--json"])


def agreement(own: Entry, theirs: Entry) -> Targets:
    (values, errors), (their_values, their_errors) = (
        (entry.printed["coefficients"], entry.printed["standard_errors"]) for entry in (own, theirs)
    )
    distance = max(abs(values[name] - their_values[name]) / their_errors[name] for name in values)
    yield at_most(f"{theirs.label}, distance in its standard errors", distance, 0.005)
    error = max(abs(errors[name] / their_errors[name] - 1) for name in values)
    yield at_most(f"{theirs.label}, relative difference of the errors", error, 0.005)
    yield at_most(f"{theirs.label}, difference of the rows", abs(own.printed["rows"] - theirs.printed["rows"]), 0)


def squares(options: argparse.Namespace) -> Targets:
    random, local = (panel(options.folder, 10_000_000 * options.scale, moves) for moves in ("random", "local"))
    own = [ours("fitonce, random", random, "gaussian"), ours("fitonce, local", local, "gaussian")]
    own.append(ours("fitonce, random, clustered two ways", random, "gaussian", "--errors", "cluster:worker+firm"))
    theirs = [fixest("fixest, random", random, "gaussian"), fixest("fixest, local", local, "gaussian")]
    yield from raced(f"gaussian, {random.name}", own, theirs, options.repeats, 3, 1.5)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        data = panel(Path(folder), 100_000_000 * options.scale, "random")
        (large,) = race(f"gaussian, {data.name}", [ours("fitonce", data, "gaussian", memory="2GiB")], options.repeats)
    print(f"  It wrote {large.printed['bytes_spilled'] / 1e9:.1f} GB to the temporary folder.")
    yield at_most("Ten times the rows and levels, over the time of a tenth", large.seconds / own[0].seconds, 15)
    yield at_most("Ten times the rows and levels, peak MiB", large.peak, 2048)


def poisson(options: argparse.Namespace) -> Targets:
    random, local = (panel(options.folder, 2_000_000 * options.scale, moves) for moves in ("random", "local"))
    own = [ours("fitonce, random", random, "poisson"), ours("fitonce, local", local, "poisson")]
    return raced(f"poisson, {random.name}", own, [fixest("fixest, random", random, "poisson")], options.repeats, 2, 3)


def raced(title: str, own: list[Entry], theirs: list[Entry], repeats: int, lead: float, slowing: float) -> Targets:
    """Both lists begin with the random moves, and go on with the local ones."""
    race(title, own + theirs, repeats)
    yield at_least(f"{title}, times as fast as fixest", theirs[0].seconds / own[0].seconds, lead)
    yield at_most(f"{title}, local moves over random ones", own[1].seconds / own[0].seconds, slowing)
    yield at_most(f"{title}, peak MiB", max(entry.peak for entry in own), 1024)
    for pair in zip(own, theirs, strict=False):
        yield from agreement(*pair)


if __name__ == "__main__":
    sys.exit(run_parts(parser_of(__doc__, parts := [squares, poisson]).parse_args(), parts))
