"""Admitting the jobs of any number of submissions to one budget, and keeping their records."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from fitonce.cluster.errors import ClusterError
from fitonce.cluster.ledger import Account, Ledger, Purse
from fitonce.cluster.pool import Pool
from fitonce.cluster.share import Share
from fitonce.jobs.listing import OnDemand, on_workers
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.execution import Execution
from fitonce.jobs.queue.history import History
from fitonce.jobs.queue.home import Folder, Home
from fitonce.jobs.queue.projection import Unit
from fitonce.jobs.queue.records import REPORT, UNFINISHED, Grant, State, Submission
from fitonce.jobs.queue.reporting import Reporting
from fitonce.jobs.queue.tracker import JobTracker
from fitonce.pipeline.numerics.allocator import return_freed_memory
from fitonce.storage.errors import InputError, abridge
from fitonce.storage.files.drafts import clear_abandoned
from fitonce.storage.files.locks import claim
from fitonce.storage.units import format_size

_WRITE_EVERY_SECONDS = 1.0  # Of progress alone. A change of state is written at once.
_MOST_PASSINGS = 8  # Of a job that waits for memory, by others of its priority.
_PLANNING_PRIORITY = sys.maxsize  # The runner does nothing else meanwhile.
_HALT_SECONDS = 60  # For jobs to write their checkpoints.


@dataclass(eq=False)
class _Submitted:
    tracker: JobTracker
    account: Account
    locks: ExitStack
    earlier_seconds: float
    is_over: bool = False  # The time of its hooks is not that of its jobs.
    written: tuple[float, list[tuple[str, str]]] = (0.0, [])  # When the record was last written, and its states.


@dataclass(eq=False)
class _Running:
    execution: Execution
    owner: _Submitted
    names: list[str]  # The jobs that have not left it.
    charged: tuple[float, float, int] = field(default=(0.0, 0.0, 0))  # Seconds, core-seconds and bytes.


class Runner:
    """Used by one thread, which calls `step` again and again."""

    def __init__(self, home: Home, capacity: Capacity, cluster: OnDemand, patience: float) -> None:
        """Planning reads footers by itself for `patience` seconds, rather than start the cluster."""
        self._home, self.capacity, self.cluster, self._patience = home, capacity, cluster, patience
        self._patient_until = 0.0
        self._ledger = Ledger(capacity.limits)
        self._open: list[_Submitted] = []
        self._running: list[_Running] = []
        self._passings = Counter[Unit]()  # How often each waiting unit was passed.

    @property
    def is_idle(self) -> bool:
        return not self._open

    def take(self, folder: Folder, submission: Submission, locks: ExitStack) -> bool:
        """Plan a submission, and release its locks when it is over. False if another run of its spec is going on."""
        history = History(self._home.histories, submission.spec, [job.name for job in submission.jobs])
        history.folder.mkdir(exist_ok=True)
        if not (lock := claim(history.lock)):
            return False
        locks.callback(lock.release)
        clear_abandoned(history.folder)
        used = [job.used for job in submission.jobs]
        limits = submission.budget.limits.less(
            submission.seconds, sum(one.core_seconds for one in used), sum(one.bytes_read for one in used)
        )
        account = Account(limits, self._ledger.root)
        tracker = JobTracker(folder, submission, history, self.capacity, Purse(self._ledger, account), self._spread)
        submission.memory, submission.baseline = self.capacity.memory, self.capacity.baseline
        self._open.append(_Submitted(tracker, account, locks.pop_all(), submission.seconds))
        for later in self._home.later_runs(submission):
            tracker.supersede(later)
        self._patient_until = time.monotonic() + self._patience
        tracker.begin()
        self._record()
        return True

    def step(self, pool: Pool, peak_memory: int) -> None:
        self._ledger.resize(pool.cores())
        self._note_memory(peak_memory)
        self._collect(pool)
        for opened in self._open:
            submission = opened.tracker.submission
            submission.where, submission.dashboard = pool.description, pool.dashboard
            submission.peak_memory = max(submission.peak_memory or 0, peak_memory)
            opened.tracker.advance()
        self._admit(pool)
        self._record()

    def halt(self) -> None:
        """Stop every job, and wait for its checkpoint."""
        for running in self._running:
            running.execution.share.halt()
        end = time.monotonic() + _HALT_SECONDS
        for running in self._running:
            running.execution.thread.join(max(0.0, end - time.monotonic()))
            self._follow(running)
        self._running.clear()

    def leave(self, state: State, note: str) -> None:
        """After `halt`: record what is unfinished as being in this state, and let go of it."""
        self.cluster.close()
        for opened in self._open:
            tracker = opened.tracker
            for job in (job for job in tracker.submission.jobs if job.state in UNFINISHED):
                if state == "waiting":
                    job.state, job.note = state, note
                    tracker.log(job.name, note)
                else:
                    tracker.end(job.name, state, note)
            with opened.locks:
                has_hooks = bool(tracker.submission.hooks)  # Asked first: they may end while the record is written.
                tracker.submission.write(tracker.folder.record)
                if has_hooks:
                    tracker.notify(waits=True)
                    tracker.submission.write(tracker.folder.record)
        self._open.clear()

    def _spread(
        self, account: Account, function: Callable[[Any, Any], Any], shared: Any, batches: Sequence[Any]
    ) -> list[Any]:
        """The map by which the planning of a job, which has this account, looks at many files."""
        # A report holds every core until it ends, and this thread may not wait so long.
        has_workers = self.capacity.cluster.kind != "threads" and not any(
            _is_report(running.execution.unit) for running in self._running
        )
        found: list[Any] = []
        for batch in batches:
            if has_workers and (self.cluster.running or time.monotonic() >= self._patient_until):
                return found + self._on_workers(account, function, shared, batches[len(found) :])
            found.append(function(shared, batch))
        return found

    def _on_workers(self, account: Account, *work: Any) -> list[Any]:
        @contextmanager
        def sharing() -> Iterator[Share]:
            pool = self.cluster.pool()
            self._ledger.resize(pool.cores())
            own = self._ledger.open(account, priority=_PLANNING_PRIORITY)
            assert own
            try:
                with Share(pool, self._ledger, own) as share:
                    yield share
            except ClusterError as error:
                pool.cores()  # If the cluster lasts, just this job is refused.
                raise InputError(error) from error
            finally:
                self._ledger.close(own)

        return on_workers(sharing, *work)

    def _note_memory(self, peak: int) -> None:
        begun = [running for running in self._running if running.execution.share.account.began is not None]
        jobs = [running.owner.tracker.jobs[name] for running in begun for name in running.names]
        for job in jobs:
            job.used.peak_memory = max(job.used.peak_memory, peak)
            job.used.was_alone &= len(jobs) == 1

    def _collect(self, pool: Pool) -> None:
        for running in list(self._running):
            execution = running.execution
            is_over = not execution.thread.is_alive() and not execution.share.account.cores
            self._follow(running)
            if running.owner.tracker.cancelled.intersection(running.names):
                execution.share.halt()  # The others of a shared scan go on from its checkpoint.
            if is_over:
                self._running.remove(running)
                return_freed_memory()
                if self.capacity.workers:
                    with suppress(ClusterError):
                        pool.everywhere(return_freed_memory)
                self._ledger.close(execution.share.account)

    def _follow(self, running: _Running) -> None:
        """Bring its jobs' records up to date."""
        execution, tracker, account = running.execution, running.owner.tracker, running.execution.share.account
        # Those that go back to wait are noted together, so that they can share a scan again.
        is_over = not execution.thread.is_alive()
        exits = execution.take_exits(also_waiting=is_over)
        now = self._ledger.clock()
        if account.began is not None and running.names:
            totals = now - account.began, account.core_seconds(now), account.bytes_read
            seconds, core_seconds, bytes_read = (new - old for new, old in zip(totals, running.charged, strict=True))
            running.charged = totals
            each, rest = divmod(int(bytes_read), len(running.names))
            for position, name in enumerate(running.names):
                job = tracker.jobs[name]
                job.state, job.note, job.started = "running", "", job.started or account.began
                job.passes, job.progress = execution.passes, execution.progress
                job.resumed |= execution.is_resumed
                job.used.seconds += seconds
                job.used.core_seconds += core_seconds / len(running.names)
                job.used.bytes_read += each + (position < rest)
                job.used.peak_cores = max(job.used.peak_cores, account.peak_cores)
        for job_exit in exits:
            running.names.remove(job_exit.name)
            tracker.note(job_exit)

    def _admit(self, pool: Pool) -> None:
        """By priority, and then in order. One that does not fit yet may be passed a few times, by its equals."""
        queued = [(opened, unit) for opened in self._open for unit in opened.tracker.queue]
        self._passings = passings = Counter({unit: self._passings[unit] for _, unit in queued})
        waiting: dict[Account, Unit] = {}  # The first that waits for an account's memory.
        for opened, unit in sorted(queued, key=lambda pair: -pair[1].priority):
            tracker, lineage, account = opened.tracker, list(opened.account.lineage()), None
            # A night that ran out of its budget needs its report the most.
            if (limit := self._ledger.exhausted(opened.account, needs_bytes=False)) and not _is_report(unit):
                tracker.queue.remove(unit)
                for name in unit.names:
                    tracker.end(name, "stopped", f"The {limit} ran out before it began.")
                continue
            ahead = [waiting[above] for above in lineage if above in waiting]
            if all(first.priority == unit.priority and passings[first] < _MOST_PASSINGS for first in ahead):
                account = self._ledger.open(opened.account, unit.cores, unit.priority, unit.memory)
            if account:
                passings.update(ahead)
                tracker.queue.remove(unit)
                self._start(opened, unit, Share(pool, self._ledger, account))
                continue
            if full := [above for above in lineage if above.memory + unit.memory > above.limits.memory]:
                waiting.setdefault(full[0], unit)
            for name in unit.names:
                tracker.jobs[name].note = f"For {format_size(unit.memory)} of memory."

    def _start(self, opened: _Submitted, unit: Unit, share: Share) -> None:
        tracker, names, cores = opened.tracker, unit.names, self._ledger.most_cores(share.account)
        rows = sum(chunk.rows for chunk in unit.chunks)
        for name in names:
            others = [other for other in names if other != name]
            job = tracker.jobs[name]
            job.granted, job.note = Grant(cores=cores, memory=unit.memory, shared_with=others), "For a core."
            job.rows = rows
            sharing = f", in one scan with {abridge(others)}" if others else ""
            tracker.log(name, f"Granted {format_size(unit.memory)} and up to {cores} core(s){sharing}.")
        given = unit, share, tracker.history, tracker.submission.budget.checkpoint_every, tracker.log
        cluster = self.capacity.cluster
        execution = Reporting(tracker.submission, cluster, *given) if _is_report(unit) else Execution(*given)
        self._running.append(_Running(execution, opened, names))
        execution.thread.start()

    def _record(self) -> None:
        for opened in list(self._open):
            submission, now = opened.tracker.submission, self._ledger.clock()
            if opened.account.began is not None and not opened.is_over:
                submission.seconds = opened.earlier_seconds + now - opened.account.began
            opened.is_over = not submission.has_work
            opened.tracker.notify()
            states: list[tuple[str, str]] = [(job.state, job.note) for job in submission.jobs]
            is_finished = submission.is_finished  # Asked once: its hooks may end at any moment.
            if is_finished or states != opened.written[1] or now - opened.written[0] > _WRITE_EVERY_SECONDS:
                submission.write(opened.tracker.folder.record)
                opened.written = now, states
            if is_finished:
                self._open.remove(opened)
                opened.locks.close()


def _is_report(unit: Unit) -> bool:
    return unit.members[0].spec.kind == REPORT
