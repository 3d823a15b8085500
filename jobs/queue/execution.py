"""One admitted unit at work, on a thread of its own."""

import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from fitonce.cluster.errors import ClusterError, Exhausted, Halted
from fitonce.cluster.share import Share
from fitonce.jobs import api
from fitonce.jobs.budgeting import check_workers
from fitonce.jobs.comparing import compare_solvers
from fitonce.jobs.comparison import Comparison
from fitonce.jobs.job import within_budget
from fitonce.jobs.listing import on_workers
from fitonce.jobs.prediction import write_predictions
from fitonce.jobs.queue.history import History
from fitonce.jobs.queue.planning import input_stamps, scoring_of
from fitonce.jobs.queue.projection import Planned, Unit
from fitonce.jobs.queue.records import Outcome, State
from fitonce.jobs.queue.uses import USES
from fitonce.jobs.several import SeveralJob
from fitonce.pipeline.design.layout import TooManyLevels
from fitonce.pipeline.fitting import Fitting, TooEarly
from fitonce.pipeline.inference.record import finite_or_none
from fitonce.pipeline.model.fitted import Model
from fitonce.pipeline.model.loading import load
from fitonce.pipeline.model.several import Models
from fitonce.pipeline.persist import checkpoint
from fitonce.pipeline.run.scan import Observer, Scan
from fitonce.storage.errors import InputError
from fitonce.storage.files.spreading import spread_by
from fitonce.storage.files.toll import paid_by
from fitonce.storage.formats import opened_by
from fitonce.storage.parquet.chunk import learn_stored_bytes
from fitonce.storage.shuffle.order import shuffled
from fitonce.storage.source import Chunk

_WORK_PER_WRITE = 5  # However short the interval, writing checkpoints takes no more than a sixth of the time.


@dataclass(frozen=True)
class JobExit:
    """How a job left its unit. One that is `waiting` is to be planned anew."""

    name: str
    state: State
    note: str = ""
    outcome: Outcome | None = None
    too_few_columns: int = 0
    must_be_alone: bool = False
    has_new_data: bool = False


class Execution(Observer):
    def __init__(
        self, unit: Unit, share: Share, history: History, checkpoint_every: float, log: Callable[..., None]
    ) -> None:
        """`log` takes a job's name, a line, and any details."""
        self.unit, self.share = unit, share
        self.passes, self.is_resumed = 0, False
        self.thread = threading.Thread(target=self._run, daemon=True)
        self._history, self._checkpoint_every, self._log = history, checkpoint_every, log
        self._left = {member.spec.name: member for member in unit.members}
        self._exits: list[JobExit] = []
        self._rows, self._rows_by_task = 1, dict[int, int]()
        self._fitting: Fitting | None = None
        self._next_save, self._is_unsaved = 0.0, False

    @property
    def progress(self) -> float:
        return sum(self._rows_by_task.copy().values()) / self._rows

    def take_exits(self, also_waiting: bool) -> list[JobExit]:
        exits = [job_exit for job_exit in self._exits.copy() if also_waiting or job_exit.state != "waiting"]
        for job_exit in exits:
            self._exits.remove(job_exit)
        return exits

    def pass_began(self, number: int, rows: int, reason: str = "") -> None:
        self.passes, self._rows, self._rows_by_task = number, max(1, rows), {}
        self._tell(f"Pass {number}, over {rows:,} rows. {reason}".strip())

    def rows_read(self, task: int, rows: int) -> None:
        self._rows_by_task[task] = rows

    def advanced(self, bytes_read: int, is_milestone: bool = False) -> None:
        self._is_unsaved = True
        if is_milestone or time.monotonic() >= self._next_save:
            self._save()
        if self.unit.members[0].spec.kind == "predict" and self.progress < 1:
            self.share.give_way()

    def _run(self) -> None:
        first = self.unit.members[0]
        on_fault: State = "refused"
        try:
            with self.share, paid_by(self.share.purse):
                if limit := self.share.ledger.exhausted(self.share.account):
                    raise Exhausted(limit)
                if self._has_changed(first):
                    return self._end_all("waiting", "Its data changed while it waited.", has_new_data=True)
                if self.unit.chunks:
                    check_workers(self.share.pool, self.unit.chunks)
                on_fault = "failed"
                if first.job:
                    self._learn_costs(chain(self.unit.chunks, first.job.problem.chunks))
                for name in self._left:
                    self._history.begin(name)
                others = {
                    "compare": self._compare,
                    "predict": self._predict,
                    **dict.fromkeys(USES, self._use),
                    "merge": self._merge,
                }
                others.get(first.spec.kind, self._fit)(first)
        except Exhausted as limit:
            self._end_all("stopped", f"The {limit} ran out before it had a result.")
        except Halted:
            self._save()
            self._end_all("waiting")
        except ClusterError as error:
            self._save()
            self._end_all(on_fault if self._has_cluster() else "waiting", str(error))
        except Exception as error:
            self._fail(error)
        finally:
            self._fitting = None

    def _spreading(self) -> AbstractContextManager[None]:
        share = self.share
        return nullcontext() if share.pool.shares_memory else spread_by(partial(on_workers, lambda: nullcontext(share)))

    def _learn_costs(self, chunks: Iterable[Chunk]) -> None:
        """A budget of bytes admits each task by what it may read."""
        if self.share.purse.is_limited:
            with self._spreading():
                learn_stored_bytes(chunks)

    def _fit(self, first: Planned) -> None:
        if first.update and not first.job:
            return self._deliver_model(first, first.update.conclude(None))
        if first.update and self.share.purse.is_limited:
            try:
                first.update.hash_files()
            except Exhausted as limit:
                why = "A state needs a hash of each new file, for which the file is read whole."
                return self._end_all("stopped", f"The {limit} ran out before any row was learned. {why}")
        if isinstance(first.job, SeveralJob):
            models = first.job.solve_all(self.share, self, first.reserved)
            return self._deliver(first, models, models)
        unit, options = self.unit, first.fitted.options
        assert unit.cuts
        fits = {
            name: member.fitted.as_fit(options.solver, member.sizes, member.reserved)
            for name, member in self._left.items()
        }
        state = None
        if unit.saved:
            try:
                state = checkpoint.read(unit.saved.path, {name: fit.problem for name, fit in fits.items()})
                self.is_resumed = True
                self._tell("Resuming from its checkpoint.")
            except InputError as error:
                self._tell(f"Its checkpoint is no use, so it starts over. {error}")
        executor = self.share.executor(options.seconds)
        self._fitting = Fitting(
            fits, Scan(shuffled(unit.chunks, options.seed), unit.cuts, executor, self, executor.deadline), state
        )
        self._next_save = time.monotonic() + self._checkpoint_every
        for name, outcome in within_budget(self._fitting, on_stop=self._save):
            try:
                if isinstance(outcome, InputError):
                    raise outcome
                member = self._left[name]
                self._deliver_model(member, member.update.conclude(outcome) if member.update else outcome.model)
            except InputError as error:
                self._end_in_fault(name, error)

    def _compare(self, member: Planned) -> None:
        both = compare_solvers(member.fitted, self.share, lambda _: nullcontext(self), member.reserved)
        if member.spec.plot and both.traces:
            both.plot(member.spec.plot)
        self._deliver(member, both, both.online)

    def _predict(self, member: Planned) -> None:
        spec = member.spec
        assert spec.model
        assert spec.out
        model = load(spec.model)
        with self._spreading(), opened_by(member.opener):
            scoring = scoring_of(model, spec)
        self._learn_costs(scoring.chunks)
        sentence, warnings = write_predictions(model, scoring, spec.out, self.share.executor(), self)
        result = {"rows": scoring.rows, "bytes_read": scoring.meter.bytes_read, "warnings": warnings}
        summary = "\n".join([sentence, *warnings])
        self._finish(
            member, Outcome(usable=not model.partial, note=" ".join(warnings), passes=1, summary=summary, result=result)
        )

    def _use(self, member: Planned) -> None:
        with self._spreading(), opened_by(member.opener):
            _, work, deliver = USES[member.spec.kind](member.spec)
        self._learn_costs(work.chunks)
        self._finish(member, deliver(work.run(self.share.executor(), self)))

    def _merge(self, member: Planned) -> None:
        self._deliver_model(member, api.merge(member.spec.states, **member.spec.options))

    def _deliver_model(self, member: Planned, model: Model) -> None:
        if member.job and not member.update and self._has_changed(member):
            changed = f"The files of {member.job.source.name} changed during the fit. Run it again."
            model = model.warned([changed])
        if member.spec.plot:
            model.plot(member.spec.plot)
        self._deliver(member, model, model)

    def _deliver(self, member: Planned, result: Model | Models | Comparison, model: Model | Models) -> None:
        if member.spec.out:
            model.save(member.spec.out)
        notes = list(result.warnings)
        if isinstance(result, Model) and result.drift and (reason := result.drift["untested"]):
            notes.append(f"Its new rows were not tested for drift, since {reason}.")
        outcome = Outcome(
            usable=result.is_usable and not (member.spec.out and model.partial),
            note=" ".join(notes),
            estimated_gap=finite_or_none(model.estimated_gap),
            passes=model.passes,
            summary=str(result.summary()),
            result=result.brief(),
        )
        if result.is_partial if isinstance(result, Comparison) else result.partial:
            self._end(JobExit(member.spec.name, "partial", outcome.note, outcome))
        else:
            self._finish(member, outcome)

    def _finish(self, member: Planned, outcome: Outcome) -> None:
        fingerprint = member.fingerprint
        if member.spec.options.get("state") in member.spec.states:  # It has rewritten its own input.
            fingerprint = fingerprint.model_copy(update={"model": input_stamps(member.spec)})
        self._history.finish(member.spec.name, fingerprint, member.spec.outputs, outcome)
        self._end(JobExit(member.spec.name, "done", outcome.note, outcome))

    def _fail(self, error: Exception) -> None:
        if len(self._left) > 1:  # It may be the fault of a column that only one of them reads.
            self._tell(f"The shared scan failed, so each job will read on its own. {error}")
            self._end_all("waiting", must_be_alone=True)
        elif isinstance(error, InputError):
            for name in list(self._left):
                self._end_in_fault(name, error)
        else:
            self._tell("It met an error that fitonce does not know.", traceback.format_exc())
            self._end_all("failed", f"{type(error).__name__}: {error}. Its log has the details.")

    def _end_in_fault(self, name: str, error: InputError) -> None:
        if isinstance(error, TooManyLevels):
            columns = self._left[name].columns
            self._log(name, f"It has more than the {columns:,} columns foreseen, and asks for more memory.")
            self._end(JobExit(name, "waiting", too_few_columns=columns))
        else:
            self._end(JobExit(name, "stopped" if isinstance(error, TooEarly) else "failed", str(error)))

    def _save(self) -> None:
        """A checkpoint that cannot be written costs a warning, and not the fit."""
        if not (self._fitting and self._is_unsaved and self._left):
            return
        began = time.monotonic()
        try:
            self._history.save(self._fitting.progress, self.unit.label(list(self._left)))
            self._tell(f"Checkpoint at {self.progress:.0%} of pass {self.passes}.")
        except (InputError, OSError) as error:
            self._tell(f"Warning: no checkpoint. {error}")
        now = time.monotonic()
        self._is_unsaved, self._next_save = False, now + max(self._checkpoint_every, _WORK_PER_WRITE * (now - began))

    def _has_changed(self, member: Planned) -> bool:
        try:
            return member.current_fingerprint() != member.fingerprint.data
        except InputError:
            return True

    def _has_cluster(self) -> bool:
        try:
            return bool(self.share.pool.cores())
        except ClusterError:
            return False

    def _tell(self, text: str, details: str = "") -> None:
        for name in self._left:
            self._log(name, text, details)

    def _end(self, job_exit: JobExit) -> None:
        del self._left[job_exit.name]
        self._exits.append(job_exit)

    def _end_all(self, state: State, note: str = "", **retry: Any) -> None:
        for name in list(self._left):
            self._end(JobExit(name, state, note, **retry))
