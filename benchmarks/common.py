"""What the benchmarks share: their data, a command run as a fresh process and watched from outside, and verdicts."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
CORES = len(psutil.Process().cpu_affinity()) if psutil.LINUX else os.cpu_count()
MIB = 1 << 20
MOST_GAP = 0.001
FITONCE = [sys.executable, "-m", "fitonce"]
DENSE = {"formula": "y ~ .", "family": "binomial"}
MIXED = {"formula": "y ~ .", "family": "poisson", "offset": "log(exposure)"}
Targets = Iterator[tuple[str, bool]]
Part = Callable[[argparse.Namespace], Targets]


@dataclass
class Watched:
    record: dict
    peak: int  # The summed resident bytes of all its processes.
    read: int  # Bytes that they asked the system for, libraries included.


def generated(folder: Path, workload: str, rows: int, suffix: str = "", *flags: str) -> str:
    data = folder.absolute() / f"{workload}-{rows}{suffix}"
    if not data.exists():
        command = [*FITONCE, "generate", workload, data, "--rows", str(rows), "--quiet", *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return str(data)


def scaled(options: argparse.Namespace, workload: str, rows: int) -> Path:
    return Path(generated(options.folder, workload, round(rows * options.scale)))


def fit_command(data: Path, model: dict[str, str], *flags: object) -> list[object]:
    options = [word for key in model if key != "formula" for word in (f"--{key}", model[key])]
    return [*FITONCE, "fit", data, model["formula"], *options, "--json", "--quiet", *flags]


def run_spec(budget: dict, cluster: dict, jobs: list[dict], *flags: str, every: float = 0.02) -> Watched:
    tables = [("[budget]", budget), ("[cluster]", cluster), *(("[[job]]", job) for job in jobs)]
    lines = [line for head, keys in tables for line in (head, *(f"{key} = {json.dumps(keys[key])}" for key in keys))]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.toml").write_text("\n".join(lines))
        return watched([*FITONCE, "run", "spec.toml", "--json", "--quiet", *flags], folder, every)


def watched(command: list[str], folder: str, every: float = 0.02) -> Watched:
    """Run a command that prints JSON, in this folder."""
    with tempfile.TemporaryFile() as out:
        process = psutil.Popen(command, cwd=folder, stdout=out, env=os.environ | {"FITONCE_HOME": f"{folder}/home"})
        peak = read = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                # A parent takes over the count of a child that has ended, so it is read first.
                read = max(read, sum(member.io_counters().read_chars for member in family if psutil.LINUX))
            time.sleep(every)
        out.seek(0)
        if process.returncode:
            raise SystemExit(f"Failed with status {process.returncode}: {out.read().decode()[:2000]}")
        return Watched(json.load(out), peak, read)


def parser_of(description: str, parts: list[Part]) -> argparse.ArgumentParser:
    parser, names = argparse.ArgumentParser(description=description), [part.__name__ for part in parts]
    parser.add_argument("folder", type=Path, help="where the data is generated, and kept unless it serves just once")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--repeats", type=int, default=3, help="at most; slow commands run less often")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the generated rows")
    parser.add_argument("--public", type=Path, default=HERE.parents[1] / "shared/data", help="the real data's folder")
    return parser


def run_parts(options: argparse.Namespace, parts: list[Part]) -> int:
    """Those that `--only` names. Returns the exit status."""
    options.folder.mkdir(parents=True, exist_ok=True)
    targets = [target for part in parts if part.__name__ in options.only for target in part(options)]
    print()
    return verdicts(targets)


def at_most(claim: str, value: float, most: float) -> tuple[str, bool]:
    return f"{claim}: {value:.3g} (target: at most {most:g})", value <= most


def at_least(claim: str, value: float, least: float) -> tuple[str, bool]:
    return f"{claim}: {value:.3g} (target: at least {least:g})", value >= least


def verdicts(targets: list[tuple[str, bool]]) -> int:
    for text, is_met in targets:
        print(f"{text}: {'met' if is_met else 'MISSED'}")
    return int(not all(is_met for _, is_met in targets))
