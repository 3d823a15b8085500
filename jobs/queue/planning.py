"""Checking a job against its data, and projecting the memory of the scans that will run the jobs."""

import math
import os
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fitonce.jobs.job import Job
from fitonce.jobs.options import Options
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.history import Fingerprint, History, Label, Past, Saved, digest, file_stamp
from fitonce.jobs.queue.settings import BudgetSpec, JobSpec
from fitonce.pipeline.budget import PROCESS_BYTES
from fitonce.pipeline.formula import used_columns
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.levels import Forecast, forecast_columns
from fitonce.pipeline.model import load
from fitonce.pipeline.plan import Cuts, Footprint, Sizes
from fitonce.pipeline.predictor import Scoring
from fitonce.storage.atomic import check_destination
from fitonce.storage.errors import InputError
from fitonce.storage.formats import open_source
from fitonce.storage.remembered import Remembered
from fitonce.storage.source import Chunk, Source, open_bytes
from fitonce.storage.units import MIB, format_size, parse_size

_GIVEN = ("threads", "time", "memory")
_SUNDRIES = 32 * MIB  # What any job adds: allocators' slack, the writers, its own thread.
_CHART_BYTES = 64 * MIB
_COMPARED_MATRICES = 10  # The online fit's, held while the batch solver runs.


@dataclass(eq=False)
class Planned:
    """A job that can run."""

    spec: JobSpec
    source: Source
    fingerprint: Fingerprint
    past: Past
    columns: int  # That its memory is projected for.
    job: Job | None = None  # None for a prediction, which has the next two instead.
    memory: int = 0
    scored: Sequence[Chunk] = ()

    @property
    def fitted(self) -> Job:
        assert self.job
        return self.job

    @property
    def sizes(self) -> Sizes:
        return self.fitted.own_sizes


@dataclass(frozen=True, eq=False)
class Unit:
    """What is admitted as one: a job, or the online fits that share a scan."""

    members: list[Planned]
    cores: float
    memory: int
    reads: Sequence[str] = ()
    chunks: Sequence[Chunk] = ()
    cuts: Cuts | None = None
    saved: Saved | None = None

    @property
    def priority(self) -> int:
        return max(member.spec.priority for member in self.members)

    def label(self, names: Sequence[str]) -> Label:
        assert self.cuts
        members = [member for member in self.members if member.spec.name in names]
        return Label(
            jobs={member.spec.name: member.fingerprint for member in members},
            most_columns={member.spec.name: member.columns for member in members},
            reads=list(self.reads),
            cuts=self.cuts,
        )


class Planner:
    """For one submission. It sees the files as they were when it first looked: make a new one to look again."""

    def __init__(self, capacity: Capacity, budget: BudgetSpec, history: History) -> None:
        self._capacity, self._budget, self._history = capacity, budget, history
        self._open = cache(lambda data: Remembered(open_source(data)))
        self._forecast = cache(lambda formula, data: forecast_columns(formula, self._open(data)))
        self._fingerprint = cache(lambda data: self._open(data).fingerprint())
        self._writers: dict[str, Planned] = {}

    def plan(self, spec: JobSpec, too_few_columns: int = 0) -> Planned:
        """Raises InputError if the job can never run. Plan a model's fit before a prediction that waits for it."""
        try:
            planned = self._prediction(spec) if spec.kind == "predict" else self._fit(spec, too_few_columns)
        except InputError:
            raise
        except Exception as error:  # Whatever it is, the other jobs go on.
            raise InputError(f"It cannot be planned: {type(error).__name__}: {error}") from error
        self._writers |= {os.path.realpath(output): planned for output in spec.outputs}
        return planned

    def units(self, ready: Sequence[Planned]) -> list[Unit]:
        """Fits share a scan if they would visit the chunks in one order, and have room for half their cores or more."""
        groups: dict[object, list[Planned]] = {}
        for planned in ready:
            groups.setdefault(_scan_key(planned), []).append(planned)
        units: list[Unit] = []
        for first, *rest in groups.values():
            units.append(self._unit([first]))
            cores = units[-1].cores
            for planned in rest:
                wider = self._unit([*units[-1].members, planned])
                if (
                    wider.memory <= self._room(wider.members)
                    and 2 * wider.cores >= cores
                    and not self._worker_lack(wider)
                ):
                    units[-1] = wider
                else:
                    units.append(self._unit([planned]))
        return units

    def _fit(self, spec: JobSpec, too_few_columns: int) -> Planned:
        options = Options(**spec.options)
        job = Job(spec.data, spec.formula, options, self._open)
        for output in spec.outputs:
            check_destination(output, inputs=[chunk.file for chunk in job.problem.chunks])
        # What a fit is given changes how soon it ends, and not where. A comparison measures just that.
        shaping = {key: value for key, value in spec.options.items() if spec.kind == "compare" or key not in _GIVEN}
        keep_rows = job.own_sizes.keep_rows if options.solver == "online" else None
        fingerprint = self._identify(spec, spec.formula, shaping | {"l2": float(options.l2), "keep_rows": keep_rows})
        planned = Planned(spec, job.source, fingerprint, self._history.past(spec.name, fingerprint), 0, job)
        if not planned.past.outcome:
            self._allow_columns(planned, self._forecast(job.problem.formula, spec.data), too_few_columns)
        return planned

    def _allow_columns(self, planned: Planned, forecast: Forecast, too_few: int) -> None:
        """As many as are likely, or twice as many as proved too few, or else as many as there is room for."""
        saved = planned.past.saved.label.most_columns[planned.spec.name] if planned.past.saved else 0
        planned.columns = wanted = max(forecast.likely, saved, 2 * too_few)

        def lack(columns: int) -> str:
            unit = self._unit([replace(planned, columns=columns)])
            return self._lack(planned, unit.memory) or self._worker_lack(unit)

        if complaint := lack(planned.columns):
            planned.columns = bisect(range(1, planned.columns), False, key=lambda columns: bool(lack(columns)))
            if planned.columns < max(forecast.seen, saved, too_few + 1):
                if forecast.widest and not lack(1):
                    found = f"it has over {too_few:,}" if too_few else f"{forecast.widest}: leave it out if it is an id"
                    complaint += f" That would hold {wanted:,} coefficients; {found}."
                raise InputError(complaint)

    def _prediction(self, spec: JobSpec) -> Planned:
        assert spec.model
        source, writer = self._open(spec.data), self._writers.get(os.path.realpath(spec.model))
        fingerprint = self._identify(spec, spec.model, spec.unseen).model_copy(update={"model": file_stamp(spec.model)})
        if writer and writer.job and not writer.past.outcome:
            problem, columns = writer.job.problem, writer.columns
            scoring = Scoring(Layout.empty(problem.formula), np.zeros(0), problem.cost.family, source, spec.unseen)
            past = Past()
        else:
            model = load(spec.model)
            scoring, columns = model.scoring(spec.data, spec.unseen), len(model.theta)
            past = self._history.past(spec.name, fingerprint)
        for output in spec.outputs:
            check_destination(output, inputs=[spec.model, *(chunk.file for chunk in scoring.chunks)])
        memory = _SUNDRIES + scoring.memory + 2 * 8 * columns**2
        planned = Planned(spec, source, fingerprint, past, columns, memory=memory, scored=scoring.chunks)
        if not past.outcome and (complaint := self._lack(planned, memory)):
            raise InputError(complaint)
        return planned

    def _identify(self, spec: JobSpec, *rest: object) -> Fingerprint:
        return Fingerprint(spec=digest([spec.kind, spec.data, spec.outputs, *rest]), data=self._fingerprint(spec.data))

    def _unit(self, members: list[Planned]) -> Unit:
        """With as many cores as there is room for, or one."""
        first = members[0]
        if not first.job:
            return Unit(members, 1, first.memory, chunks=first.scored)
        factors = [factor for member in members for factor in member.fitted.problem.formula.factors]
        saved = first.past.saved
        reads = used_columns(factors)
        if saved and _heights(first.source, reads) != _heights(first.source, saved.label.reads):
            reads = (
                saved.label.reads
            )  # A Zarr store's cuts depend on the arrays, and a resumed scan needs its old ones.
        cuts = saved.label.cuts if saved else Cuts.shared([member.sizes.cuts for member in members])
        cores = min(self._capacity.cores, self._budget.cores or math.inf, first.job.options.threads or math.inf)
        unit = Unit(members, cores, 0, reads, first.source.chunks(reads), cuts, saved)
        room = self._room(members)
        while self._capacity.is_local and unit.cores > 1 and self._memory(unit) > room:
            unit = replace(unit, cores=unit.cores - 1)
        return replace(unit, memory=self._memory(unit))

    def _footprint(self, unit: Unit) -> Footprint:
        assert unit.cuts
        members = unit.members
        footprints = [member.sizes.footprint for member in members]
        samples = tuple(sample for footprint in footprints for sample in footprint.samples)
        if members[0].spec.kind == "compare":
            footprints.append(members[0].fitted.sizes("batch").footprint)
        own = min(len(used_columns(member.fitted.problem.formula.factors)) for member in members)
        block = max(footprint.block for footprint in footprints) + 8 * unit.cuts.block_rows * (len(unit.reads) - own)
        return Footprint(samples, block, open_bytes(unit.chunks), travels=self._capacity.cluster.kind != "threads")

    def _memory(self, unit: Unit) -> int:
        """On a cluster elsewhere, that of the coordinator, which takes in one task's result at a time."""
        assert unit.cuts
        footprint, columns, spec = (
            self._footprint(unit),
            [member.columns for member in unit.members],
            unit.members[0].spec,
        )
        tasks = int(unit.cores) if self._capacity.is_local else 1
        if not self._capacity.is_local:
            footprint = replace(footprint, block=0, lane=0)
        memory = _SUNDRIES + footprint.needed(tasks, unit.cuts.lanes, columns)
        if self._capacity.cluster.kind == "slurm":  # Its scheduler is here, and holds what each running task was sent.
            memory += self._capacity.workers * self._capacity.threads_each * sum(2 * 8 * count**2 for count in columns)
        if spec.kind == "compare":
            memory += _COMPARED_MATRICES * 8 * columns[0] ** 2 + _CHART_BYTES * bool(spec.plot)
        return memory

    def _room(self, members: Sequence[Planned] = ()) -> float:
        """The jobs of a scan pool their own limits."""
        limits = [member.spec.options.get("memory") for member in members] or [None]
        own = sum(math.inf if limit is None else parse_size(limit) - PROCESS_BYTES for limit in limits)
        return min(self._capacity.limits.memory, self._budget.memory or math.inf, own)

    def _lack(self, planned: Planned, memory: int) -> str:
        """Why so much memory will never be free, if it will not."""
        capacity = self._capacity
        if memory <= self._room([planned]):
            return ""
        if memory <= self._room():
            return (
                f"It needs {_mebibytes(memory + PROCESS_BYTES)}, of which the loaded libraries take "
                f"{_mebibytes(PROCESS_BYTES)}, but its own memory is {planned.spec.options['memory']}."
            )
        if memory <= capacity.limits.memory:
            return f"It needs {_mebibytes(memory)}, but its spec's budget is {format_size(self._room())}."
        limit = "the budget is" if capacity.memory == capacity.budget.memory else "this machine has"
        if capacity.budget.memory not in (None, self._budget.memory):
            limit = "the running cluster, whose budget all submissions share, has"
        return (
            f"It needs {_mebibytes(capacity.budget_for(memory))}, of which {_mebibytes(memory)} is its own and the "
            f"rest the cluster's processes', but {limit} {format_size(capacity.memory)}."
        )

    def _worker_lack(self, unit: Unit) -> str:
        capacity = self._capacity
        if capacity.cluster.kind != "slurm" or not unit.cuts:
            return ""
        task = self._footprint(unit).task(unit.cuts.lanes, [member.columns for member in unit.members])
        if (needed := PROCESS_BYTES + _SUNDRIES + capacity.threads_each * task) <= capacity.worker_memory:
            return ""
        return (
            f"It needs {_mebibytes(needed)} on each worker, but worker_memory is {format_size(capacity.worker_memory)}."
        )


def _scan_key(planned: Planned) -> object:
    spec, options = planned.spec, planned.job and planned.job.options
    if not options or spec.kind != "fit" or options.solver != "online" or not spec.share:
        return planned
    saved = planned.past.saved and planned.past.saved.path
    return planned.source, options.seed, spec.priority, options.threads, options.seconds, options.memory, saved


def _heights(source: Source, columns: Sequence[str]) -> list[int]:
    return [chunk.rows for chunk in source.chunks(columns)]


def _mebibytes(size: int) -> str:
    return f"{math.ceil(size / MIB)} MiB"
