"""Run the commands of docs/measurements.md, which print its figures and draw the README's charts.

Those under the heading "Speed" run alone, in the page's order. The others come first, two at a time. Each command's
output goes to a file in FOLDER, and its generated data to FOLDER/data, where later runs find it. The exit status is 1
if a command failed, left something out or missed a target.
"""

import argparse
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from fitonce.jobs.report.environment import machine, versions

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "measurements.md"
PEERS = ("glum", "dask-ml", "vowpalwabbit", "statsmodels", "deltalake", "pyiceberg")
R_VERSIONS = 'cat("R", format(getRversion())); for (p in c("fixest", "mgcv")) cat(",", p, format(packageVersion(p)))'


class Command(NamedTuple):
    part: str
    section: str
    number: int  # Within its section.
    text: str

    @property
    def name(self) -> str:
        return f"{self.section}-{self.number}"


def commands_of(page: str) -> list[Command]:
    """Each span of code below a heading that calls pytest or a benchmark. Headings are named as links name them."""
    commands, part = [], ""
    for marks, title, body in re.findall(r"^(##+) (.*)\n((?:(?!##).*\n)*)", page, re.MULTILINE):
        section = re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
        part = section if marks == "##" else part
        texts = re.findall(r"`((?:python benchmarks/|pytest )[^`]+)`", body)
        commands += [Command(part, section, number, text) for number, text in enumerate(texts, 1)]
    return commands


def setting() -> str:
    found, facts = versions(), machine()
    for name in PEERS:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    lines = [
        f"{facts['processor']}, {facts['cores']} cores, {facts['memory'] / 2**30:.0f} GiB, {facts['system']}",
        ", ".join(f"{name} {version}" for name, version in found.items()),
    ]
    for program, *words in (["Rscript", "-e", R_VERSIONS], ["git", "describe", "--always", "--dirty"]):
        if shutil.which(program):
            lines.append(subprocess.run([program, *words], cwd=ROOT, capture_output=True, text=True).stdout.strip())
    return "\n".join(lines)


class Session:
    def __init__(self, folder: Path, minutes: float) -> None:
        self._folder, self._end = folder, time.monotonic() + 60 * minutes
        self.interrupted = threading.Event()
        # The checkout is measured, whatever is installed, and with its bytecode kept as an installation has it.
        self._environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"}
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def say(self, text: str) -> None:
        print(text, flush=True)
        with (self._folder / "summary.txt").open("a", encoding="utf-8") as summary:
            print(text, file=summary)

    @property
    def _is_over(self) -> bool:
        return self.interrupted.is_set() or time.monotonic() > self._end

    def run(self, command: Command) -> list[str]:
        """Returns what fell short."""
        if self._is_over:
            return ["Not run."]
        words = [str(self._folder / "data") if word == "FOLDER" else word for word in shlex.split(command.text)]
        words = [sys.executable, *(words[1:] if words[0] == "python" else ["-m", *words])]
        log, began = self._folder / f"{command.name}.txt", time.monotonic()
        with log.open("w", encoding="utf-8") as out:
            print(f"$ {command.text}", file=out, flush=True)
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
            status = self._wait(subprocess.Popen(words, cwd=ROOT, env=self._environment, process_group=0, **streams))
            print(f"\n{(seconds := time.monotonic() - began):.0f} s, exit status {status}", file=out)
        self.say(f"{seconds:5.0f} s  exit status {status}  {log.name}")
        output = log.read_text("utf-8", "replace")
        faults = re.findall(r"^(?:.*: MISSED|Left out .*|SKIPPED .*|FAILED .*)$", output, re.MULTILINE)
        if status < 0 or (status and ": MISSED" not in output):
            faults.append(f"{'Stopped' if self._is_over else 'Failed'} with exit status {status}.")
        return faults

    def _wait(self, process: subprocess.Popen) -> int:
        while not self._is_over:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(1)
        os.killpg(process.pid, signal.SIGKILL)
        return process.wait()


def main() -> int:
    commands = commands_of(PAGE.read_text("utf-8"))
    headings = list(dict.fromkeys(heading for command in commands for heading in (command.part, command.section)))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it needs 35 GB at most, and the temporary folder 10 GB")
    parser.add_argument("--only", nargs="+", choices=headings, metavar="HEADING", help=f"of: {', '.join(headings)}")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after so many")
    options = parser.parse_args()
    chosen = [command for command in commands if {command.part, command.section} & set(options.only or headings)]

    (options.folder / "data").mkdir(parents=True, exist_ok=True)
    session, began = Session(options.folder.absolute(), options.minutes), time.monotonic()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: session.interrupted.set())
    session.say(f"{time.strftime('%Y-%m-%d %H:%M')}\n{setting()}\n")
    untimed = [command for command in chosen if command.part != "speed"]
    with ThreadPoolExecutor(2) as pair:
        faults = dict(zip(untimed, pair.map(session.run, untimed), strict=True))
    faults |= {command: session.run(command) for command in chosen if command not in untimed}

    short = {command.name: lines for command, lines in faults.items() if lines}
    session.say(f"\n{len(chosen)} commands in {(time.monotonic() - began) / 60:.1f} minutes; {len(short)} fell short.")
    for name, lines in short.items():
        session.say("\n  ".join([name, *lines]))
    return int(bool(short))


if __name__ == "__main__":
    sys.exit(main())
