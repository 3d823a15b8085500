"""A fit from end to end: the data, the budget, the executor and the solver."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import methodcaller
from typing import TYPE_CHECKING

from fitonce.cluster.errors import ClusterError
from fitonce.cluster.machine import usable_cores, usable_memory
from fitonce.cluster.threads import Threads
from fitonce.jobs.options import Options
from fitonce.jobs.progress import watching
from fitonce.pipeline.families import family_named
from fitonce.pipeline.fitting import Method, run
from fitonce.pipeline.formula import used_columns
from fitonce.pipeline.formula_parser import parse_formula
from fitonce.pipeline.inference import Inference
from fitonce.pipeline.model import Model
from fitonce.pipeline.plan import Budget, make_plan, parse_size
from fitonce.pipeline.problem import Cost, Problem
from fitonce.pipeline.scan import Executor, Observer
from fitonce.storage.errors import InputError
from fitonce.storage.formats import open_source

if TYPE_CHECKING:
    from fitonce.cluster.dask_cluster import DaskExecutor


class Job:
    """Everything that can be checked from metadata is checked on construction, before a worker starts."""

    def __init__(self, data: object, formula: str, options: Options) -> None:
        source = open_source(data)
        parsed = parse_formula(formula, source, options.weights, options.offset)
        chunks = source.chunks(used_columns(parsed.factors))
        if not chunks:
            raise InputError(f"{source.name} holds no rows.")
        self.options = options
        self.problem = Problem(source.name, chunks, parsed, Cost(family_named(options.family), float(options.l2)))
        threads = int(options.threads or max(usable_cores(), options.workers or 1))
        self._workers = int(options.workers or threads) if options.cluster == "local" else 0
        if self._workers > threads:
            raise InputError(f"--threads {threads} is too few for --workers {self._workers}: each worker needs one.")
        self._budget = Budget(
            memory=usable_memory() if options.memory is None else parse_size(options.memory),
            threads=threads,
            processes=self._workers,
            is_stated=options.memory is not None,
            has_own_threads=options.cluster in (None, "local"),
        )
        self.plan = make_plan(
            self.problem, self._budget, options.keep_rows and int(options.keep_rows), options.solver == "online"
        )

    @contextmanager
    def executor(self) -> Iterator["Threads | DaskExecutor"]:
        if self.options.cluster is None:
            with Threads(self.plan.threads) as threads:
                yield threads
            return
        from fitonce.cluster.dask_cluster import joined_cluster, local_cluster

        if self._workers:
            cluster = local_cluster(self._workers, self.plan.threads // self._workers)
        else:
            cluster = joined_cluster(self.options.cluster)
        with cluster as executor:
            chunk = self.problem.chunks[0]
            for worker, answer in executor.everywhere(methodcaller("is_visible"), chunk).items():
                if answer is not True:
                    raise ClusterError(f"Worker {worker} cannot see {chunk.file}. Put the data where all workers can.")
            yield executor

    def fit(self, progress: bool) -> Model:
        with self.executor() as executor, watching(self.options.solver, progress) as observer:
            return self.solve(self.options.solver, executor, observer)[0]

    def solve(self, solver: str, executor: Executor, observer: Observer) -> tuple[Model, Inference]:
        options = self.options
        plan = (
            self.plan if solver == options.solver else make_plan(self.problem, self._budget, None, solver == "online")
        )
        method = Method(solver, None if options.passes == "auto" else int(options.passes), int(options.seed))
        return run(self.problem, method, plan, executor, observer)
