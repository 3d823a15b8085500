"""A fit from CSV beside Arrow's bare parse of the same file. All are whole commands.

Arrow parses in two ways, and the faster is the floor: the whole file into memory with `read_csv`, and ranges of lines
that are thrown away, with the types given. The exit status is 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from common import FITONCE, MIB, MOST_GAP, Targets, at_most, parser_of, run_parts, scaled
from race import beside_decoding, exact_fit, exact_of, own_fit, race, run

PARSES = {"Arrow, the whole file": [], "Arrow, 1 MiB at a time": [MIB]}


def measure(options: argparse.Namespace, workload: str) -> Targets:
    stored, tenth = (scaled(options, workload, rows) for rows in (4_000_000, 400_000))
    if not exact_of(stored).exists():
        run(exact_fit(stored))
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        texts = [Path(folder, f"{data.name}.csv") for data in (stored, tenth)]
        for data, text in zip((stored, tenth), texts, strict=True):
            subprocess.run([*FITONCE, "convert", data, text, "--quiet"], check=True, stdout=subprocess.DEVNULL)
        ours = own_fit("fitonce", texts[0], exact=exact_of(stored))
        race(f"{texts[0].name}, {texts[0].stat().st_size // MIB:,} MiB", [ours], options.repeats)
        fit, parse = beside_decoding(ours, *texts, PARSES, options.repeats)
    yield at_most(f"{workload}, {fit:.2f} s added over Arrow's {parse:.2f} s", fit / parse, 1.5)
    yield at_most(f"{workload}, gap", ours.gap, MOST_GAP)


def dense(options: argparse.Namespace) -> Targets:
    return measure(options, "dense")


def mixed(options: argparse.Namespace) -> Targets:
    return measure(options, "mixed")


if __name__ == "__main__":
    sys.exit(run_parts(parser_of(__doc__, parts := [dense, mixed]).parse_args(), parts))
