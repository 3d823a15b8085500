"""One pass beside the batch solver, other libraries and the bare decoding of the files. All are whole commands.

The peers come with `pip install '.[peers]'`, and those absent are left out. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from common import (
    CORES,
    DENSE,
    HERE,
    MIXED,
    MOST_GAP,
    Targets,
    at_least,
    at_most,
    fit_command,
    parser_of,
    run_parts,
    scaled,
)
from peers import PEERS
from race import Entry, beside_decoding, errand, exact_fit, exact_of, own_fit, race, run

USABLE_GAP = 0.01
FLIGHTS = {
    "formula": "I(arr_delay > 15) ~ distance + carrier + origin + dest + C(month) + C(hour)",
    "family": "binomial",
}
_FRENCH = "ClaimNb ~ Area + VehPower + {} + VehBrand + VehGas + log(Density) + Region"
_CLAIMS = {"family": "poisson", "offset": "log(Exposure)"}
_BELGIAN = "nclaims ~ ageph + bm + power + agec + coverage + sex + fuel + use + C(postcode)"
REAL = {
    "flights": ("flights", FLIGHTS),
    "freMTPL2": ("freMTPL2freq", {"formula": _FRENCH.format("VehAge + DrivAge + BonusMalus")} | _CLAIMS),
    "freMTPL2 with splines": (
        "freMTPL2freq",
        {"formula": _FRENCH.format("bs(VehAge, df=5) + bs(DrivAge, df=7) + BonusMalus")} | _CLAIMS,
    ),
    "beMTPL97 frequency": ("beMTPL97", {"formula": _BELGIAN, "family": "poisson", "offset": "log(expo)", "l2": 1}),
    "beMTPL97 severity": (
        "beMTPL97",
        {"formula": "average ~ coverage + ageph + bm + fuel", "family": "gamma", "weights": "nclaims"},
    ),
}
MANY_LEVELS = (5, 25, 70, 300, 4600)
BATCH, ON_DASK = ("--solver", "batch"), ("--cluster", "local")


def peer_fits(data: Path, *names: str) -> list[Entry]:
    for name in names:
        if not PEERS[name].is_installed:
            print(f"Left out {name}: it is not installed.")
    script = [sys.executable, HERE / "peers.py"]
    return [Entry(name, [*script, name, data, CORES], exact_of(data)) for name in names if PEERS[name].is_installed]


def peers(options: argparse.Namespace) -> Targets:
    data = scaled(options, "dense", 4_000_000)
    entries = [exact_fit(data), own_fit("fitonce", data), *peer_fits(data, *PEERS)]
    _, ours, *others = race(data.name, entries, options.repeats)
    if options.chart:
        runs = [(each.label, each.seconds, each.peak, each.gap) for each in (ours, *others)]
        title = f"Logistic regression of {ours.printed['rows']:,} rows of 50 columns, on {CORES} cores"
        errand("draw_race", options.chart, title, runs, module="chart")
    if accurate := [entry for entry in others if entry.gap <= USABLE_GAP]:
        best = min(accurate, key=lambda entry: entry.seconds)
        yield at_least(f"{data.name}, times as fast as {best.label}", best.seconds / ours.seconds, 8)
        yield at_most(f"{data.name}, share of the memory of {best.label}", ours.peak / best.peak, 0.2)


def dense(options: argparse.Namespace) -> Targets:
    data, tenth = (scaled(options, "dense", rows) for rows in (12_000_000, 1_200_000))
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        errand("write_sorted", ordered := Path(folder, data.name), data, "y")
        by_label = own_fit("online, sorted by the label", ordered, "--passes", 1, exact=exact_of(data))
        entries = [exact_fit(data), own_fit("batch on Dask", data, *BATCH, *ON_DASK), by_label]
        ours = own_fit("online", data)
        batch, *_ = race(data.name, [*entries, ours, *(others := peer_fits(data, "glum"))], options.repeats)
    decodes = {"decode": [], "decode, two columns at a time": [2]}
    fit, least = beside_decoding(ours, data, tenth, decodes, options.repeats)
    yield at_most(f"dense, {fit:.2f} s added over the decode's {least:.2f} s", fit / least, 1.3)
    yield at_most("dense, gap", ours.gap, MOST_GAP)
    yield at_most("Sorted by the label, gap after one pass", by_label.gap, USABLE_GAP)
    yield at_most("Sorted by the label, time over that in random order", by_label.seconds / ours.seconds, 2)
    yield at_most("Passes of the batch solver", batch.printed["passes"], 4)
    for glum in others:
        yield at_least("dense, times as fast as glum", glum.seconds / ours.seconds, 12)


def against_batch(label: str, ours: Entry, batch: Entry) -> Targets:
    yield at_most(f"{label}, the solver's seconds over batch's", ours.solving / batch.solving, 0.5)
    yield at_most(f"{label}, gap", ours.gap, MOST_GAP)


def mixed(options: argparse.Namespace) -> Targets:
    for rows, least in ((2_000_000, 6), (20_000_000, 25)):
        data = scaled(options, "mixed", rows)
        entries = [exact_fit(data), own_fit("online", data), *peer_fits(data, "glum")]
        batch, ours, *others = race(data.name, entries, options.repeats)
        yield from against_batch(data.name, ours, batch)
        for glum in others:
            yield at_least(f"{data.name}, times as fast as glum", glum.seconds / ours.seconds, least)
    data = scaled(options, "mixed", 2_000_000)
    if not (ordered := data.with_name(f"{data.name}-by-level")).exists():
        errand("write_sorted", ordered, data, "c7")
    for label, files, flags in (("sorted by a factor", ordered, ()), ("on Dask", data, ON_DASK)):
        entries = [own_fit(each, files, "--solver", each, *flags, exact=exact_of(data)) for each in ("online", "batch")]
        yield from against_batch(f"{data.name} {label}", *race(f"{data.name} {label}", entries, options.repeats))


def levels(options: argparse.Namespace) -> Targets:
    if not (data := options.folder / f"levels-{(rows := round(2_000_000 * options.scale))}").exists():
        errand("write_levels", data, rows, MANY_LEVELS)
    entries = [
        Entry(each, fit_command(data, MIXED, "--memory", "1GiB", "--solver", each)) for each in ("online", "batch")
    ]
    ours, _ = race("5,000 levels", entries, options.repeats)
    errors = sum(error is not None for error in ours.printed["standard_errors"].values())
    yield at_most(f"Peak MiB of a fit with {errors:,} standard errors", ours.peak, 1024)


def real(options: argparse.Namespace) -> Targets:
    for label, (name, model) in REAL.items():
        if not ((data := options.public / f"{name}.parquet").exists() and PEERS["glum"].is_installed):
            print(f"Left out {label}: it needs {data} and glum.")
            continue
        entries = [Entry(solver, fit_command(data, model, "--solver", solver)) for solver in ("online", "batch")]
        entries.append(Entry("glum", [sys.executable, HERE / "glum_formula.py", data, json.dumps(model)]))
        ours, *others = race(label, entries, options.repeats)
        for other in others:
            yield at_least(f"{label}, times as fast as {other.label}", other.seconds / ours.seconds, 1)


def start(options: argparse.Namespace) -> Targets:
    if not (data := options.folder / "narrow-100000").exists():
        errand("write_dense", data, 100_000, 19)
    imports = Entry("imports", [sys.executable, "-c", "import numba, pyarrow.parquet, scipy.linalg"])
    fit, _ = race("100,000 rows", [Entry("20 coefficients", fit_command(data, DENSE)), imports], 2 * options.repeats)
    yield at_most("A small fit over the imports", fit.seconds / imports.seconds, 1.5)
    first = Entry("first", fit_command(HERE.parent / "jobs/data/flights.parquet", FLIGHTS))
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as cache:
            run(first, env=os.environ | {"NUMBA_CACHE_DIR": cache})
    yield at_most("Seconds of the first fit after installing, on flights", first.seconds, 5)


if __name__ == "__main__":
    parts = [peers, dense, mixed, levels, real, start]
    parser = parser_of(__doc__, parts)
    parser.add_argument("--chart", type=Path, help="draw the part `peers` into this file")
    sys.exit(run_parts(parser.parse_args(), parts))
