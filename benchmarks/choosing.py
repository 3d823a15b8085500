"""Robust errors, cross-validation and several outcomes beside one fit, and smooths beside mgcv's `bam`.

All are whole commands. The smooths need R with mgcv, arrow and jsonlite. The exit status is 1 if a target is missed.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from common import CORES, HERE, Targets, at_least, at_most, fit_command, parser_of, run_parts, scaled
from race import Entry, errand, model_of, race

SMOOTHED = ("DrivAge", "VehAge", "BonusMalus", "Density")
OUTCOMES, MISSING = 10, 0.02
ROBUST, RIDGES = "--errors robust", "--l2 auto --standardize"


def extras(options: argparse.Namespace) -> Targets:
    for workload, rows, choices in (
        ("dense", 12_000_000, [ROBUST, RIDGES, f"{RIDGES} --folds 10", "--l1 auto --standardize"]),
        ("mixed", 20_000_000, [ROBUST, RIDGES]),
    ):
        data = scaled(options, workload, rows)
        entries = [
            Entry(flags or "one fit", fit_command(data, model_of(data), *flags.split())) for flags in ["", *choices]
        ]
        one, *others = race(data.name, entries, options.repeats)
        for entry in others:
            most = 1.5 if entry.label == ROBUST else 2 if workload == "dense" else 3
            yield at_most(f"{workload}, {entry.label}, over one fit", entry.seconds / one.seconds, most)


def outcomes(options: argparse.Namespace) -> Targets:
    terms = " + ".join(f"x{number}" for number in range(50))
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        errand("write_outcomes", data := Path(folder, "rows"), round(12_000_000 * options.scale), OUTCOMES, MISSING)
        for letter, title in (("y", "none missing"), ("z", f"each missing in {MISSING:.0%}")):
            names = [f"{letter}{number}" for number in range(OUTCOMES)]
            formulas = {"one": f"{names[0]} ~ {terms}", "ten": f"c({', '.join(names)}) ~ {terms}"}
            entries = [Entry(label, fit_command(data, {"formula": text})) for label, text in formulas.items()]
            one, ten = race(f"outcomes, {title}", entries, options.repeats)
            yield at_most(f"Ten outcomes over one, {title}", ten.seconds / one.seconds, 2)


def smooths(options: argparse.Namespace) -> Targets:
    if not ((data := options.public / "freMTPL2freq.parquet").exists() and shutil.which("Rscript")):
        print(f"Left out the smooths: they need {data} and R.")
        return
    factors = "VehBrand + VehGas + Region"
    ours = f"ClaimNb ~ {' + '.join(f's({name})' for name in SMOOTHED)} + {factors}"
    smooths = " + ".join(f"s({name}, bs = 'cr', k = 20)" for name in SMOOTHED)
    bam = ["Rscript", HERE / "bam.R", data, f"ClaimNb ~ {smooths} + {factors} + offset(log(Exposure))"]
    claims = {"formula": ours, "family": "poisson", "offset": "log(Exposure)"}
    entries = [  # The threads are those of BLAS or those of mgcv, which do not work together.
        Entry("fitonce", fit_command(data, claims)),
        Entry("bam", [*bam, 1, "FALSE", "--json"]),
        Entry("bam, discrete", ["env", "OPENBLAS_NUM_THREADS=1", *bam, CORES, "TRUE", "--json"]),
    ]
    fit, *peers = race("freMTPL2, four smooths", entries, options.repeats)
    fit.printed["edf"] = [smooth["edf"] for smooth in fit.printed["smooths"].values()]
    for entry in entries:
        print(f"  {entry.label}: deviance {entry.printed['deviance']:,.0f}, {sum(entry.printed['edf']):.1f} edf")
    for peer in peers:
        yield at_least(f"Smooths, times as fast as {peer.label}", peer.seconds / fit.seconds, 1)


if __name__ == "__main__":
    sys.exit(run_parts(parser_of(__doc__, parts := [extras, outcomes, smooths]).parse_args(), parts))
