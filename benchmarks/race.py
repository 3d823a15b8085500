"""Commands run in turn as fresh processes, and the table of their times, peak memory and gaps."""

import json
import os
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil
from common import CORES, DENSE, HERE, MIB, MIXED, fit_command

ENOUGH_SECONDS = 10  # A command whose runs have taken so long is not repeated.


@dataclass
class Entry:
    label: str
    command: list[Any]
    exact: Path | None = None  # The model from which the printed coefficients' gap is measured.
    repeats: int | None = None
    may_doubt: bool = False  # Whether the exit status may be 3, for a model that is not usable.
    times: list[float] = field(default_factory=list)
    solver_times: list[float] = field(default_factory=list)  # As fitonce prints them.
    peak: float = 0.0  # In MiB.
    printed: dict = field(default_factory=dict)
    gap: float | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def solving(self) -> float:
        return statistics.median(self.solver_times)


def exact_of(data: Path) -> Path:
    return data.with_name(f"{data.name}.exact")


def model_of(data: Path) -> dict[str, str]:
    return MIXED if data.name.startswith("mixed") else DENSE


def own_fit(label: str, data: Path, *flags: object, exact: Path | None = None) -> Entry:
    return Entry(label, fit_command(data, model_of(data), *flags), exact or exact_of(data))


def exact_fit(data: Path) -> Entry:
    """It saves the model from which gaps on this data are measured."""
    return Entry("batch", fit_command(data, model_of(data), "--solver", "batch", "--out", str(exact_of(data))))


def _call(module: str, function: str, arguments: tuple) -> Any:
    return getattr(import_module(module), function)(*arguments)


def errand(function: str, *arguments: Any, module: str = "errands") -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_call, module, function, arguments).result()


def _warm(data: Path) -> None:
    """Before each run, since some systems drop cached pages that lie unused for a minute."""
    space = bytearray(MIB)
    for path in (path for path in [data, *data.rglob("*")] if path.is_file()):
        with path.open("rb", buffering=0) as file:
            while file.readinto(space):
                pass


def _compiled() -> dict[Path, float]:
    cache = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(find_spec("fitonce").origin).parent)
    return {path: path.stat().st_mtime for path in cache.glob("*/**/*.nbc")}


def run(entry: Entry, **options: Any) -> None:
    """Once, or again if fitonce had to compile a loop, which only a first run does."""
    compiled, counts, peak = _compiled(), (len(entry.times), len(entry.solver_times)), entry.peak
    _run(entry, **options)
    if _compiled() != compiled:
        entry.times, entry.solver_times, entry.peak = entry.times[: counts[0]], entry.solver_times[: counts[1]], peak
        _run(entry, **options)


def _run(entry: Entry, **options: Any) -> None:
    """The peak is the kernel's record, or the sampled sum over the command's processes if that is more."""
    ended = threading.Event()
    for path in (word for word in entry.command if isinstance(word, Path)):
        _warm(path)

    def watch(process: psutil.Process) -> None:
        while not ended.wait(0.2):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                entry.peak = max(entry.peak, sum(member.memory_info().rss for member in family) / MIB)

    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = psutil.Popen(list(map(str, entry.command)), stdout=out, stderr=log, **options)
        threading.Thread(target=watch, args=[process], daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        entry.times.append(time.perf_counter() - began)
        ended.set()
        out.seek(0), log.seek(0)
        if os.waitstatus_to_exitcode(status) not in (0, 3 * entry.may_doubt):
            raise SystemExit(f"{entry.label} failed: {log.read()[-2000:]}")
        entry.peak = max(entry.peak, usage.ru_maxrss * (1 if psutil.MACOS else 1024) / MIB)
        entry.printed = json.loads(out.read()) if entry.exact or "--json" in entry.command else {}
        if "seconds" in entry.printed:
            entry.solver_times.append(entry.printed["seconds"])


def race(title: str, entries: list[Entry], repeats: int) -> list[Entry]:
    os.sync()  # Data that was just generated is not to be written out while a command is timed.
    for repeat in range(repeats):
        for entry in entries:
            if repeat < (entry.repeats or repeats) and sum(entry.times) < ENOUGH_SECONDS:
                run(entry)
    heads = f"{'median s':>9} {'range s':>13} {'runs':>4} {'solver s':>8} {'peak MiB':>9} {'gap':>8} {'estimated':>9}"
    print(f"\n{title:44} {heads} {'passes':>6}")
    for entry in entries:
        if entry.exact:
            entry.gap = errand("gap", entry.printed["coefficients"], entry.exact)
        gap, estimated = (f"{x:.1e}" if x is not None else "" for x in (entry.gap, entry.printed.get("estimated_gap")))
        spread, passes = f"{min(entry.times):.2f}-{max(entry.times):.2f}", entry.printed.get("passes", "")
        solving = f"{entry.solving:.2f}" if entry.solver_times else ""
        times = f"{entry.seconds:9.2f} {spread:>13} {len(entry.times):4} {solving:>8}"
        print(f"  {entry.label:42} {times} {entry.peak:9.0f} {gap:>8} {estimated:>9} {passes:>6}")
    sys.stdout.flush()
    return entries


def beside_decoding(fit: Entry, data: Path, tenth: Path, ways: dict[str, list], repeats: int) -> tuple[float, float]:
    """The seconds that nine tenths of the rows add to a fit that has been run, and to the fastest bare decode."""
    small = Entry("fitonce, a tenth", fit_command(tenth, model_of(tenth), "--passes", 1), may_doubt=True)
    decodes, small_decodes = (
        [Entry(way + label, [sys.executable, HERE / "decode_only.py", files, CORES, *ways[way]]) for way in ways]
        for files, label in ((data, ""), (tenth, ", a tenth"))
    )
    race(f"{data.name}, beside its decoding", [*decodes, small, *small_decodes], repeats)
    print(f"  The whole fit takes {fit.seconds / min(each.seconds for each in decodes):.2f} times the faster decode.")
    added = [large.seconds - few.seconds for large, few in zip(decodes, small_decodes, strict=True)]
    return fit.seconds - small.seconds, min(added)
