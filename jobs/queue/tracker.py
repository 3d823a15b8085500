"""One submission on its way: which of its jobs can start, and what became of the others."""

import graphlib
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from fitonce.cluster.ledger import Account, Limits, Purse
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.execution import JobExit
from fitonce.jobs.queue.history import History
from fitonce.jobs.queue.home import Folder
from fitonce.jobs.queue.hooks import Hook, notify
from fitonce.jobs.queue.planning import Planner, Unaffordable
from fitonce.jobs.queue.projection import Planned, Unit
from fitonce.jobs.queue.records import HAS_RESULT, REPORT, UNFINISHED, JobRecord, Outcome, State, Submission
from fitonce.jobs.queue.reporting import report_unit
from fitonce.jobs.queue.settings import JobSpec
from fitonce.jobs.queue.spec import load_hooks
from fitonce.storage.errors import InputError, abridge
from fitonce.storage.files.spreading import spread_by
from fitonce.storage.files.toll import paid_by
from fitonce.storage.urls import redacted

_MOST_CHANGES = 3  # Of a job's data between its planning and its start.


@dataclass
class _Retry:
    """What its earlier attempts showed of a job."""

    too_few_columns: int = 0
    must_be_alone: bool = False
    data_changes: int = 0


def survey(jobs: list[JobSpec], plan: Callable[[JobSpec], Planned]) -> dict[str, Planned | InputError | None]:
    """Each job's plan or refusal, before any has run. None where its input is yet to be written."""
    by_name, found = {job.name: job for job in jobs}, dict[str, Planned | InputError | None]()
    for name in graphlib.TopologicalSorter({job.name: job.after for job in jobs}).static_order():
        if (job := by_name.get(name)) is None:
            continue
        earlier = [by_name[other] for other in job.after if other in by_name]
        is_pending = job.kind == REPORT or any(other.supplies(job) for other in earlier)
        try:
            is_plannable = not is_pending and all(isinstance(found[other.name], Planned) for other in earlier)
            found[name] = plan(job) if is_plannable else None
        except InputError as error:
            found[name] = error
    return {job.name: found[job.name] for job in jobs}


class JobTracker:
    def __init__(
        self,
        folder: Folder,
        submission: Submission,
        history: History,
        capacity: Capacity,
        purse: Purse,
        spread: Callable[..., list[Any]],
    ) -> None:
        """Given an account as its first argument, `spread` is a map for `spread_by`."""
        self._spread = spread
        self.folder, self.submission, self.history, self._capacity = folder, submission, history, capacity
        self._purse = purse  # The submission's.
        self.queue: list[Unit] = []  # Ready, and not yet admitted.
        self.cancelled: set[str] = set()
        self.jobs = {job.name: job for job in submission.jobs}
        self._numbers = {job.name: number for number, job in enumerate(submission.jobs)}
        self._unplanned = {job.name for job in submission.jobs if job.state in UNFINISHED}
        self._retries = {name: _Retry() for name in self.jobs}
        self._hooks: dict[str, Hook] = {}
        self._notifier = threading.Thread(target=self._notify, daemon=True)
        for name in self._unplanned:
            self.jobs[name].state = "waiting"

    def begin(self) -> None:
        """Refuse at once what can never run, even if it would have to wait first."""
        self._load_hooks()
        self._cancel()
        planner = self._planner()
        specs = [job.spec for job in self.submission.jobs if job.name in self._unplanned]
        found = survey(specs, partial(self._plan, planner))
        for name, plan in found.items():
            if isinstance(plan, InputError):
                self._refuse(name, plan)
        self._queue_up({name: plan for name, plan in found.items() if isinstance(plan, Planned)}, planner)
        self.advance()

    def supersede(self, later: Submission) -> None:
        """A later run of the spec has begun. Its jobs' results may not be overwritten by these, which are older."""
        outputs = {output for job in later.jobs for output in job.spec.outputs}
        names = {job.name for job in later.jobs}
        for name in [name for name in self._unplanned if name in names or outputs & {*self.jobs[name].spec.outputs}]:
            self.end(name, "cancelled", f"Submission {later.id}, of the same spec, has taken its place.")

    def advance(self) -> None:
        """Queue the jobs that no longer wait for others, as their data is now."""
        self._cancel()
        while ready := list(self._ready()):
            planner, plans = self._planner(), {}
            for job in ready:
                if job.spec.kind == REPORT:
                    self._unplanned.remove(job.name)
                    self.queue.append(report_unit(job.spec, self._capacity, self.submission.budget))
                    continue
                retry = self._retries[job.name]
                try:
                    spec = job.spec.model_copy(update={"share": False}) if retry.must_be_alone else job.spec
                    plans[job.name] = self._plan(planner, spec, retry.too_few_columns)
                except InputError as error:
                    self._refuse(job.name, error)
            self._queue_up(plans, planner)

    def note(self, job_exit: JobExit) -> None:
        name = job_exit.name
        retry = self._retries[name]
        retry.data_changes += job_exit.has_new_data
        if retry.data_changes > _MOST_CHANGES:
            self.end(name, "failed", "Its data keeps changing. Run it when the files are complete.")
        elif job_exit.state != "waiting":
            self.end(name, job_exit.state, job_exit.note, job_exit.outcome)
        else:
            retry.too_few_columns = max(retry.too_few_columns, job_exit.too_few_columns)
            retry.must_be_alone |= job_exit.must_be_alone
            self.jobs[name].state = "waiting"
            self._unplanned.add(name)
            if job_exit.note:
                self.log(name, job_exit.note)

    def end(self, name: str, state: State, note: str = "", outcome: Outcome | None = None) -> None:
        job = self.jobs[name]
        if outcome:
            outcome.write(self.folder.outcome(self._numbers[name]))
            job.usable, job.estimated_gap, job.passes = outcome.usable, outcome.estimated_gap, outcome.passes
            job.progress = job.progress if state == "partial" else 1.0
        job.end(state, redacted(note))
        self._unplanned.discard(name)
        self.log(name, f"{state.capitalize()}. {'' if outcome else note}".strip(), outcome.summary if outcome else "")

    def notify(self, waits: bool = False) -> None:
        """Once its jobs have ended, fire its hooks. They have a thread, so that none holds up other submissions."""
        if self.submission.hooks and not self.submission.has_work and not self._notifier.ident:
            self._notifier.start()
        if waits and self._notifier.ident:
            self._notifier.join()

    def _notify(self) -> None:
        try:
            self.submission.warnings += list(notify(self._hooks, self.submission, self.folder))
        finally:
            self.submission.hooks = []

    def _load_hooks(self) -> None:
        if not self.submission.hooks:
            return
        try:
            self._hooks = load_hooks(self.submission.spec)
        except InputError as error:
            self.submission.warnings = [f"No hook will fire. {error}"]
        else:
            lacks = {event: hook.lack for event, hook in self._hooks.items() if hook.lack}
            self.submission.warnings = [f"There is no webhook for {event}: {lack}." for event, lack in lacks.items()]

    def log(self, name: str, text: str, details: str = "") -> None:
        self.folder.log(self._numbers[name], text, details)

    def _cancel(self) -> None:
        """End the cancelled jobs that are not at work. Those that shared their scan are planned anew."""
        self.cancelled = {self.submission.jobs[number].name for number in self.folder.cancelled()}
        for unit in [unit for unit in self.queue if self.cancelled.intersection(unit.names)]:
            self.queue.remove(unit)
            self._unplanned.update(unit.names)
        for name in self._unplanned & self.cancelled:
            self.end(name, "cancelled")

    def _planner(self) -> Planner:
        return Planner(self._capacity, self.submission.budget, self.history)

    def _plan(self, planner: Planner, spec: JobSpec, too_few_columns: int = 0) -> Planned:
        """The job pays for what is read to plan it, and for the tasks that read its footers."""
        account = Account(Limits(cores=spec.options.get("threads") or math.inf), self._purse.account)
        try:
            with paid_by(Purse(self._purse.ledger, account)), spread_by(partial(self._spread, account)):
                return planner.plan(spec, too_few_columns)
        finally:
            used = self.jobs[spec.name].used
            used.bytes_read += account.bytes_read
            used.core_seconds += account.core_seconds(self._purse.ledger.clock())

    def _refuse(self, name: str, error: InputError) -> None:
        state: State = "failed" if self.jobs[name].started else "refused"
        self.end(name, "stopped" if isinstance(error, Unaffordable) else state, str(error))

    def _ready(self) -> Iterator[JobRecord]:
        is_changed = True
        while is_changed:  # Blocking one job may block those before it in the spec.
            is_changed = False
            for job in [job for job in self.submission.jobs if job.name in self._unplanned]:
                before = [self.jobs[name] for name in job.spec.after]
                if lost := [other for other in before if other.state not in UNFINISHED + HAS_RESULT]:
                    self.end(job.name, "blocked", f"It comes after {lost[0].name}, which has no result.")
                    is_changed = True
                elif pending := [other.name for other in before if other.state in UNFINISHED]:
                    job.note = f"For {abridge(pending, 3)}."
                elif job.spec.kind == REPORT:
                    job.note = "For all other jobs."
        return (job for job in self.submission.jobs if job.name in self._unplanned and self._is_free(job))

    def _is_free(self, job: JobRecord) -> bool:
        if job.spec.kind == REPORT:
            return not any(other.state in UNFINISHED and other.spec.kind != REPORT for other in self.submission.jobs)
        return all(self.jobs[name].state in HAS_RESULT for name in job.spec.after)

    def _queue_up(self, plans: dict[str, Planned], planner: Planner) -> None:
        ready = []
        for name in [name for name in plans if self._is_free(self.jobs[name])]:
            previous_run = plans[name].previous_run
            if previous_run.outcome:
                self.end(name, "skipped", previous_run.outcome.note, previous_run.outcome)
                continue
            if previous_run.reason:
                self.log(name, previous_run.reason)
                self.jobs[name].reason = previous_run.reason
            self._unplanned.remove(name)
            ready.append(plans[name])
        self.queue += planner.projector.units(ready)
