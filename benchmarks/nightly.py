"""The time of a quick report, and the README's chart from experiment 6 at its full size.

The exit status is 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from common import Targets, at_most, parser_of, run_parts

import fitonce
from fitonce.jobs.report.drawing import draw_chart
from fitonce.jobs.report.presets import FULL


def quick(options: argparse.Namespace) -> Targets:
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        report = fitonce.report(out=folder, quick=True)
    print(report.summary())
    yield at_most("Seconds of a quick report", report.seconds, 180)
    yield at_most("Its flags", len(report.flags), 0)


def dilemma(options: argparse.Namespace) -> Targets:
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        (spec := Path(folder, "spec.toml")).write_text(f"[report]\nrows = {round(FULL.rows * options.scale)}\n")
        (experiment,) = fitonce.report(spec, out=folder, only=[6], models=0).experiments
    print(experiment.error or experiment.method)
    if options.chart:
        options.chart.write_text(draw_chart(experiment.charts[0], "chart"), "utf-8")
    for check in experiment.checks:
        yield f"{check.claim}: {check.value:.2f} ± {check.error:.2f}, {check.verdict}", check.verdict == "holds"


if __name__ == "__main__":
    parser = parser_of(__doc__, parts := [quick, dilemma])
    parser.add_argument("--chart", type=Path, help="draw experiment 6 into this SVG file")
    given = parser.parse_args()
    os.environ["FITONCE_HOME"] = str(given.folder / "home")  # Your own jobs are no part of these targets.
    sys.exit(run_parts(given, parts))
