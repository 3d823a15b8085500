"""One run of the report: from a spec to the files in its folder."""

import multiprocessing
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

from fitonce.cluster.errors import ClusterError, Exhausted
from fitonce.cluster.ledger import Account, Ledger, Limits, Purse
from fitonce.cluster.machine import usable_cores
from fitonce.cluster.pool import Pool
from fitonce.cluster.starting import open_pool
from fitonce.cluster.threads import Threads
from fitonce.jobs.comparing import warm_up
from fitonce.jobs.job import Job
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.history import digest
from fitonce.jobs.queue.home import Home
from fitonce.jobs.queue.monitoring import follow
from fitonce.jobs.queue.records import REPORT
from fitonce.jobs.queue.settings import BudgetSpec, ClusterSpec, JobSpec, ReportSpec
from fitonce.jobs.queue.spec import Spec, load_spec
from fitonce.jobs.queue.submitting import serving, submit
from fitonce.jobs.queue.tables import StatusDisplay
from fitonce.jobs.report import environment
from fitonce.jobs.report.dataset import Dataset, describe
from fitonce.jobs.report.experiments import EXPERIMENTS, ON_FILES
from fitonce.jobs.report.findings import Evidence, Finding
from fitonce.jobs.report.harness import TRIAL_BYTES, Harness, explain, within
from fitonce.jobs.report.history import add_to_history, mark_regressions, read_history
from fitonce.jobs.report.own_models import choose_models, is_reported, time_model
from fitonce.jobs.report.presets import FULL, QUICK, Preset
from fitonce.jobs.report.publishing import check_folder, publish
from fitonce.jobs.report.result import Report
from fitonce.jobs.report.submissions import read_nights
from fitonce.jobs.stop import Stop
from fitonce.pipeline.formula.parser import has_bar
from fitonce.storage.errors import InputError, printable
from fitonce.storage.files.locks import claim, holding
from fitonce.storage.files.text_options import with_text_options
from fitonce.storage.files.toll import paid_by
from fitonce.storage.units import MIB, format_duration, format_size

_TASK_BYTES = 256 * MIB
_MODELS = 3
NO_SPEC = Spec("", BudgetSpec(), None, [], ReportSpec())
_GENERATED: dict[str, Any] = {
    "source": "the dense workload, generated for this run",
    "formula": "y ~ .",
    "family": "binomial",
}


def report(
    spec: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    quick: bool = False,
    only: Sequence[int] | None = None,
    seed: int | None = None,
    models: int = _MODELS,
    progress: bool = False,
) -> Report:
    """Sum up the night's jobs, time at most so many of their `models`, and run the experiments.

    The result is added to the history in the folder `out`, and the pages are written there. A fault in the call or the
    spec raises InputError before anything runs. What needs attention is in `flags`. If a cluster is running, a report
    that measures anything is one of its jobs, and draws on its budget.
    """
    if getattr(multiprocessing.current_process(), "_inheriting", False):  # It would wait for its own parent's lock.
        raise ClusterError("A script that makes a report needs the guard `if __name__ == '__main__':` around it.")
    loaded = NO_SPEC if spec is None else load_spec(spec, needs_jobs=False)
    numbers, seed = _checked(loaded.report, only, seed, models)
    if not ((numbers or models) and serving(loaded, Home())):
        return report_on(loaded, out, quick, numbers, seed, models, progress)
    asked, folder = {"spec": loaded.path, "only": numbers, "seed": seed}, str(check_folder(out).resolve())
    job = JobSpec(name="report", kind="report", out=folder, quick=bool(quick), models=int(models), options=asked)
    return _queued(Spec(folder, loaded.budget, loaded.cluster, [job], loaded.report), progress)


def _queued(spec: Spec, progress: bool) -> Report:
    """Of one report job. The queue knows it by its folder, so that it is no run of the night's spec."""
    folder = submit(spec, home := Home())
    with StatusDisplay(progress) as display, Stop():
        display.tell(f"Submission {folder.id}, on the running cluster.")
        follow(folder, home, display, cancels=True)
    if (job := folder.current().jobs[0]).state != "done":
        raise InputError(job.note or f"The report was {job.state}.")
    return Report.read(Path(spec.path, "report.json"))


def _checked(settings: ReportSpec, only: Sequence[int] | None, seed: int | None, models: int) -> tuple[list[int], int]:
    """The numbers of the experiments, and the seed."""
    numbers, seed = _chosen(settings.experiments if only is None else only), settings.seed if seed is None else seed
    for name, value in (("seed", seed), ("models", models)):
        if not (isinstance(value, Integral) and 0 <= int(value) < 1 << 62):
            raise InputError(f"`{name}=` must be a whole number from 0, not {value!r}.")
    return list(map(int, numbers)), int(seed)


def report_on(
    loaded: Spec,
    out: str | os.PathLike[str],
    quick: bool = False,
    only: Sequence[int] | None = None,
    seed: int | None = None,
    models: int = _MODELS,
    progress: bool = False,
    notes: Sequence[str] = (),
    new_ledger: Callable[[Limits], Ledger] = Ledger,
) -> Report:
    settings = loaded.report
    numbers, seed = _checked(settings, only, seed, models)
    preset = replace(QUICK if quick else FULL, **settings.model_dump(include={"rows", "repeats"}, exclude_none=True))

    def tell(line: str) -> None:
        if progress:
            print(printable(line), file=sys.stderr, flush=True)

    if (numbers or models) and (complaint := lack_of_memory(loaded)):
        raise InputError(complaint)
    capacity, folder = _capacity(loaded), check_folder(out)
    own_spec = loaded.path if any(job.kind != REPORT for job in loaded.jobs) else None
    ledger = new_ledger(capacity.limits)
    purse = Purse(ledger, Account(Limits(), ledger.root))
    with paid_by(purse):
        numbers, own_data, left_out = _own_data(loaded, numbers, capacity, preset)
    data = describe(own_data.job) if own_data else _GENERATED | {"rows": preset.rows}

    with Stop() as stop, _alone_in(folder, tell) as scratch, paid_by(purse), ExitStack() as running:
        past, unread = read_history(folder)
        result = Report(
            title=settings.title,
            began=datetime.now(UTC),
            seconds=0,
            effort=preset.name,
            seed=seed,
            data=data if set(numbers) & set(ON_FILES) else {},
            machine=environment.machine() | {"run_on": "", "budget": loaded.budget.model_dump(exclude_defaults=True)},
            versions=environment.versions(),
            experiments=[],
            notes=[*notes, *unread, *left_out],
        )
        recorded = read_nights(own_spec, past, result.began)
        timed = choose_models(loaded, recorded.jobs if recorded.nights else None)[:models]
        try:
            if numbers or timed:
                is_given = loaded.cluster is not None
                harness = running.enter_context(
                    _harness(preset, seed, capacity, ledger, is_given, scratch, own_data, tell)
                )
                for line in _measure(result, timed, numbers, harness, past):
                    stop.check()
                    tell(line)
        except ClusterError as fault:
            if not recorded.nights:
                raise
            result.error = explain(fault)  # The night on which the cluster is down needs its page the most.
        recorded = read_nights(own_spec, past, result.began)  # Jobs may have ended meanwhile.
        result.nights, result.seconds = recorded.nights, (datetime.now(UTC) - result.began).total_seconds()
        result.notes += recorded.notes
        result.bytes_read = ledger.root.bytes_read
        with stop.deferred():
            add_to_history(folder, result)
            publish(folder, result, past, recorded.earlier)
    tell(f"Wrote {folder / 'index.html'}")
    return result


def _own_data(
    spec: Spec, numbers: list[int], capacity: Capacity, preset: Preset
) -> tuple[list[int], Dataset | None, list[str]]:
    """The experiments that can run, the user's data for them, and any note. A job's fault may not cost the page."""
    settings, others = spec.report, [number for number in numbers if number not in ON_FILES]
    if others == numbers or not settings.data:
        return numbers, None, []
    if has_bar(settings.formula):
        return others, None, ["Experiments 5 to 8 are left out. They take no model with fixed effects or instruments."]
    try:
        data = with_text_options(settings.data, settings.reading)
        return (
            numbers,
            Dataset.of_user(Job(data, settings.formula, within(capacity, settings.options)), preset.rows),
            [],
        )
    except Exhausted as limit:
        return others, None, [f"Experiments 5 to 8 are left out. {explain(limit)}"]
    except InputError as fault:
        is_of_job = any(is_reported(job, settings) for job in spec.jobs)
        if not (is_of_job and read_nights(spec.path, [], datetime.now(UTC)).nights):
            raise
        return others, None, [f"Experiments 5 to 8 are left out. {fault}"]


def _measure(
    result: Report, models: Sequence[JobSpec], numbers: Sequence[int], harness: Harness, past: Sequence[Report]
) -> Iterator[str]:
    """Yields a line of progress between the steps. The models come first, so a tight budget serves them."""
    result.machine["run_on"] = harness.pool.description
    # The data may grow from night to night, so its number of rows is no part of the setting.
    model = {key: value for key, value in result.data.items() if key != "rows"}
    timed = [model, result.machine["processor"], result.machine["run_on"], harness.capacity.budget.memory]
    for spec in models:
        yield f"Timing {spec.name} …"
        result.models.append(scaling := time_model(spec, harness))
        yield f"  {scaling.sentence} {scaling.error}".rstrip()
    for number in numbers:
        yield f"Experiment {number}: {EXPERIMENTS[number].TITLE} …"
        finding = _attempt(number, harness, [harness.preset.setting(number), *(timed if number in ON_FILES else ())])
        mark_regressions(finding, past)
        result.experiments.append(finding)
        yield f"  {finding.status}, in {format_duration(finding.seconds)}. {finding.error}".rstrip()


def lack_of_memory(spec: Spec) -> str:
    """Why nothing can be measured within the spec's budget, if that is so."""
    if (capacity := _capacity(spec)).limits.memory >= TRIAL_BYTES:
        return ""
    need = format_size(capacity.budget_for(TRIAL_BYTES))
    return f"A report needs at least {need} of memory, and it has {format_size(capacity.memory)}."


def _capacity(spec: Spec) -> Capacity:
    """By default with local workers, if the budget holds two: small fits on threads wait for the interpreter's lock."""
    if spec.cluster:
        return Capacity(spec.budget, spec.cluster)
    local = Capacity(spec.budget, ClusterSpec())
    is_roomy = local.workers > 1 and local.limits.memory >= local.cores * _TASK_BYTES
    return local if is_roomy else Capacity(spec.budget, ClusterSpec(kind="threads"))


def _chosen(numbers: Sequence[int] | None) -> list[int]:
    if numbers is not None and not all(number in EXPERIMENTS for number in numbers):
        raise InputError(f"The experiments are numbered 1 to {len(EXPERIMENTS)}, but {numbers!r} names others.")
    return sorted(set(EXPERIMENTS if numbers is None else numbers))


@contextmanager
def _alone_in(folder: Path, tell: Callable[[str], None]) -> Iterator[Path]:
    """Wait for any other run in the folder, since each would upset the other's times. Yields a scratch folder."""
    lock, scratch = folder / ".lock", folder.absolute() / ".fitonce-scratch"
    if probe := claim(lock):
        probe.release()
    else:
        tell(f"Another report is running in {folder}: waiting for it to end.")
    with holding(lock):
        shutil.rmtree(scratch, ignore_errors=True)  # A killed run leaves it.
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _harness(
    preset: Preset,
    seed: int,
    capacity: Capacity,
    ledger: Ledger,
    is_cluster_given: bool,
    scratch: Path,
    own_data: Dataset | None,
    tell: Callable[[str], None],
) -> Iterator[Harness]:
    with ExitStack() as running:
        threads = running.enter_context(Threads(int(min(usable_cores(), capacity.cores))))

        @cache
        def workers() -> Pool:
            pool = running.enter_context(open_pool(replace(capacity.deployment(scratch), has_dashboard=False), tell))
            pool.check_versions()
            pool.everywhere(warm_up)
            return pool

        warm_up()
        has_workers = capacity.cluster.kind != "threads"
        pool = workers() if has_workers and is_cluster_given else threads
        yield Harness(
            preset, seed, capacity, pool, threads, workers if has_workers else None, scratch, own_data, ledger
        )


def _attempt(number: int, harness: Harness, setting: list[Any]) -> Finding:
    """Whatever goes wrong in one experiment, the others run."""
    experiment, began, error = EXPERIMENTS[number], time.perf_counter(), ""
    try:
        evidence = experiment.run(harness)
    except Exception as fault:
        evidence, error = Evidence(), explain(fault)
    for trend in evidence.trends:
        trend.setting = digest(setting)
    facts = {"number": number, "title": experiment.TITLE, "claim": experiment.CLAIM, "error": error}
    return Finding.model_validate(dict(evidence) | facts | {"seconds": time.perf_counter() - began})
