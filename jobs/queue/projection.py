"""Grouping planned jobs into scans, and projecting the memory and cores of each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fitonce.jobs.budgeting import budget_of
from fitonce.jobs.job import Job
from fitonce.jobs.options import Options
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.history import Checkpoint, CheckpointLabel, Fingerprint, PreviousRun
from fitonce.jobs.queue.settings import BudgetSpec, JobSpec
from fitonce.jobs.states import Update
from fitonce.pipeline.formula.selection import possible_chunks, possible_files
from fitonce.pipeline.formula.terms import used_columns
from fitonce.pipeline.run.budget import PROCESS_BYTES, Budget
from fitonce.pipeline.run.plan import Cuts, Footprint, Reserved, Sizes
from fitonce.storage.formats import open_anew
from fitonce.storage.source import Chunk, Source, open_bytes
from fitonce.storage.units import MIB, format_size, parse_size

SUNDRIES = 32 * MIB  # What any job adds: allocators' slack, the writers, its own thread.
CHART_BYTES = 64 * MIB
_MOST_SCORERS = 16  # Their results all pass through the coordinator.
_COMPARED_MATRICES = 10  # The online fit's, held while the batch solver runs.


@dataclass(eq=False)
class Planned:
    """A job that can run."""

    spec: JobSpec
    current_fingerprint: Callable[[], str]  # Of its data.
    fingerprint: Fingerprint
    previous_run: PreviousRun
    columns: int  # That its memory is projected for.
    job: Job | None = None  # None where no solver runs. Such a job has the next three instead.
    memory: int = 0  # For each core.
    scored: Sequence[Chunk] = ()
    source: Source | None = None  # Of the scored chunks.
    update: Update | None = None  # If it keeps a state.
    border: int | None = None  # How many of the columns are foreseen outside its largest factor.
    opener: Callable[[object], Source] = open_anew  # For a job without a solver. It has the source that was planned on.

    @property
    def fitted(self) -> Job:
        assert self.job
        return self.job

    @property
    def equal_columns(self) -> int:
        return self.fitted.equal_columns(self.columns, self.border or self.columns)

    @property
    def reserved(self) -> Reserved:
        return Reserved(self.columns, (self.equal_columns + 1) ** 2 if self.equal_columns < self.columns else math.inf)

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
    saved: Checkpoint | None = None

    @property
    def names(self) -> list[str]:
        return [member.spec.name for member in self.members]

    @property
    def priority(self) -> int:
        return max(member.spec.priority for member in self.members)

    def label(self, names: Sequence[str]) -> CheckpointLabel:
        assert self.cuts
        members = [member for member in self.members if member.spec.name in names]
        return CheckpointLabel(
            jobs={member.spec.name: member.fingerprint for member in members},
            most_columns={member.spec.name: member.columns for member in members},
            reads=list(self.reads),
            cuts=self.cuts,
        )


class Projector:
    """For the jobs of a spec with this budget."""

    def __init__(self, capacity: Capacity, budget: BudgetSpec) -> None:
        self._capacity, self._budget = capacity, budget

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

    def lack(self, planned: Planned) -> str:
        """Why there will never be room for the job, if there will not."""
        unit = self._unit([planned])
        return self._own_lack(planned, unit.memory) or self._worker_lack(unit)

    def _unit(self, members: list[Planned]) -> Unit:
        """With as many cores as there is room for, or one."""
        first = members[0]
        if not first.job:
            most = min(self._capacity.cores, self._budget.cores or math.inf, max(len(first.scored), 1), _MOST_SCORERS)
            fixed = self._fixed_memory(budget_of(Options(), first.source))
            cores = max(1, min(most, (self._room(members) - fixed) // first.memory))
            return Unit(members, cores, fixed + int(cores) * first.memory, chunks=first.scored)
        factors = [factor for member in members for factor in member.fitted.problem.formula.factors]
        saved = first.previous_run.saved
        reads = used_columns(factors)
        source = possible_files(first.job.source, first.job.problem.formula.where)
        if saved and _heights(source, reads) != _heights(source, saved.label.reads):
            # A Zarr store's cuts depend on the arrays, and a resumed scan needs its old ones.
            reads = saved.label.reads
        cuts = saved.label.cuts if saved else Cuts.shared([member.sizes.cuts for member in members])
        cores = min(self._capacity.cores, self._budget.cores or math.inf, first.job.options.threads or math.inf)
        chunks = possible_chunks(first.job.source, reads, first.job.problem.formula.where)
        unit = Unit(members, cores, 0, reads, chunks, cuts, saved)
        room = self._room(members)
        while self._capacity.is_local and unit.cores > 1 and self._memory(unit) > room:
            unit = replace(unit, cores=unit.cores - 1)
        return replace(unit, memory=self._memory(unit))

    def _footprints(self, unit: Unit) -> list[tuple[Footprint, list[int]]]:
        """With the columns of the fits that each serves: one for each wide fit or panel, and one for all the others."""
        assert unit.cuts
        travels, lane = self._capacity.cluster.kind != "threads", open_bytes(unit.chunks)
        own = min(len(used_columns(member.fitted.problem.formula.factors)) for member in unit.members)
        foreign = 8 * unit.cuts.block_rows * (len(unit.reads) - own)  # The columns that just the others use.
        is_compared, found = unit.members[0].spec.kind == "compare", []
        for member in (member for member in unit.members if member.fitted.grows_linearly):
            wide = (member.fitted.sizes("batch") if is_compared else member.sizes).footprint
            wide = replace(wide, travels=travels, lane=lane, block=wide.block + foreign)
            found += [(wide, [member.columns])] * member.fitted.count
        if members := [member for member in unit.members if not member.fitted.grows_linearly]:
            parts = [member.sizes.footprint for member in members]
            samples, held = tuple(sample for part in parts for sample in part.samples), sum(part.held for part in parts)
            if is_compared:
                parts.append(members[0].fitted.sizes("batch").footprint)
            block, matrices = max(part.block for part in parts) + foreign, max(part.matrices for part in parts)
            footprint = Footprint(samples, block, lane, travels, held=held, matrices=matrices)
            found.append((footprint, [member.equal_columns for member in members]))
        return found

    def _fixed_memory(self, budget: Budget) -> int:
        """What a job takes on any number of cores."""
        return SUNDRIES + budget.listing + budget.footer * (1 + self._capacity.workers * self._capacity.is_local)

    def _memory(self, unit: Unit) -> int:
        """On a cluster elsewhere, that of the coordinator, which takes in one task's result at a time."""
        assert unit.cuts
        capacity, first = self._capacity, unit.members[0]
        memory = self._fixed_memory(first.fitted.budget)
        for footprint, columns in self._footprints(unit):
            if capacity.is_local:
                memory += footprint.needed(int(unit.cores), unit.cuts.lanes, columns)
            else:
                memory += replace(footprint, block=0, lane=0).needed(1, unit.cuts.lanes, columns)
            if capacity.cluster.kind == "slurm":  # Its scheduler is here, and holds what each running task was sent.
                memory += capacity.workers * capacity.threads_each * 2 * sum(map(footprint.matrix, columns))
            if first.spec.kind == "compare":
                memory += (2 if first.fitted.grows_linearly else _COMPARED_MATRICES) * footprint.matrix(columns[0])
        return memory + (CHART_BYTES if any(member.spec.plot for member in unit.members) else 0)

    def _room(self, members: Sequence[Planned] = ()) -> float:
        """The jobs of a scan pool their own limits."""
        limits = [member.spec.options.get("memory") for member in members] or [None]
        own = sum(math.inf if limit is None else parse_size(limit) - PROCESS_BYTES for limit in limits)
        return min(self._capacity.limits.memory, self._budget.memory or math.inf, own)

    def _own_lack(self, planned: Planned, memory: int) -> str:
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
        task = sum(footprint.task(unit.cuts.lanes, columns) for footprint, columns in self._footprints(unit))
        if (needed := PROCESS_BYTES + SUNDRIES + capacity.threads_each * task) <= capacity.worker_memory:
            return ""
        return (
            f"It needs {_mebibytes(needed)} on each worker, but worker_memory is {format_size(capacity.worker_memory)}."
        )


def _scan_key(planned: Planned) -> object:
    spec, job = planned.spec, planned.job
    if (
        planned.update
        or spec.fits_several
        or not (job and spec.kind == "fit" and job.options.solver == "online" and spec.share)
    ):
        return planned
    if not job.problem.cost.family.is_linear:  # Its tasks run one by one, and would hold up the others.
        return planned
    options, saved = job.options, planned.previous_run.saved and planned.previous_run.saved.path
    return (
        job.source,
        job.problem.formula.where,
        options.seed,
        spec.priority,
        options.threads,
        options.seconds,
        options.memory,
        saved,
    )


def _heights(source: Source, columns: Sequence[str]) -> list[int]:
    return [chunk.rows for chunk in source.chunks(columns)]


def _mebibytes(size: int) -> str:
    return f"{math.ceil(size / MIB)} MiB"
