"""Checking a job against its data, its past runs and the budget."""

import os
from bisect import bisect
from dataclasses import replace
from functools import cache

import numpy as np

from fitonce.jobs.job import Job
from fitonce.jobs.options import Options
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.history import Fingerprint, History, Past, digest, file_stamp
from fitonce.jobs.queue.projection import SUNDRIES, Planned, Projector
from fitonce.jobs.queue.settings import BudgetSpec, JobSpec
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.levels import Forecast, forecast_columns
from fitonce.pipeline.model import load
from fitonce.pipeline.predictor import Scoring
from fitonce.storage.atomic import check_destination
from fitonce.storage.errors import InputError
from fitonce.storage.formats import open_source
from fitonce.storage.remembered import Remembered

_GIVEN = ("threads", "time", "memory")


class Planner:
    """For one submission. It sees the files as they were when it first looked: make a new one to look again."""

    def __init__(self, capacity: Capacity, budget: BudgetSpec, history: History) -> None:
        self.projector, self._history = Projector(capacity, budget), history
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

    def _fit(self, spec: JobSpec, too_few_columns: int) -> Planned:
        options = Options(**spec.options)
        job = Job(spec.data, spec.formula, options, self._open)
        for output in spec.outputs:
            check_destination(output, inputs=[chunk.file for chunk in job.problem.chunks])
        # What a fit is given changes how soon it ends, and not where. A comparison measures just that.
        shaping = {key: value for key, value in spec.options.items() if spec.kind == "compare" or key not in _GIVEN}
        keep_rows = job.own_sizes.keep_rows if options.solver != "batch" else None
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
            return self.projector.lack(replace(planned, columns=columns))

        if complaint := lack(planned.columns):
            planned.columns = bisect(range(1, planned.columns), False, key=lambda columns: bool(lack(columns)))
            if planned.columns < max(forecast.seen, saved, too_few + 1):
                if forecast.widest and not lack(1):
                    found = f", and it has over {too_few:,}" if too_few else ""
                    complaint += f" That would hold {wanted:,} coefficients{found}."
                    complaint += f" {forecast.widest}: leave it out if it is an id."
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
        memory = SUNDRIES + scoring.memory + 2 * 8 * columns**2
        planned = Planned(spec, source, fingerprint, past, columns, memory=memory, scored=scoring.chunks)
        if not past.outcome and (complaint := self.projector.lack(planned)):
            raise InputError(complaint)
        return planned

    def _identify(self, spec: JobSpec, *rest: object) -> Fingerprint:
        return Fingerprint(spec=digest([spec.kind, spec.data, spec.outputs, *rest]), data=self._fingerprint(spec.data))
