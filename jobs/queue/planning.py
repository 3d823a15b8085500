"""Checking a job against its data, its past runs and the budget."""

import os
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from fitonce.cluster.errors import ClusterError, Exhausted
from fitonce.jobs.job import Job
from fitonce.jobs.merging import check_mergeable
from fitonce.jobs.options import Options
from fitonce.jobs.problems import forecast_of
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.history import Fingerprint, History, PreviousRun, digest, file_stamp
from fitonce.jobs.queue.projection import CHART_BYTES, Planned, Projector
from fitonce.jobs.queue.settings import BudgetSpec, JobSpec
from fitonce.jobs.queue.uses import USES
from fitonce.jobs.several import job_for
from fitonce.jobs.states import Update
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.formula.forecast import Forecast
from fitonce.pipeline.model.fitted import Model
from fitonce.pipeline.model.loading import load
from fitonce.pipeline.model.scoring import Scorer, Scoring
from fitonce.pipeline.persist import state_file
from fitonce.pipeline.persist.state_file import StateInfo
from fitonce.pipeline.run.plan import Footprint
from fitonce.pipeline.run.wide_plan import MOST_FULL, WideFootprint
from fitonce.storage.dataset.cached import CachedSource
from fitonce.storage.errors import InputError
from fitonce.storage.files.atomic import check_destination
from fitonce.storage.files.location import locate
from fitonce.storage.formats import open_anew, opened_by
from fitonce.storage.source import Source, TableVersion
from fitonce.storage.units import MIB

_GIVEN = ("threads", "time", "memory")


class Unaffordable(InputError):
    """The budget has too few bytes left to plan the job."""


class _Opener:
    """Notes the sources that a saved model's job opens, so that its run need not open them again."""

    def __init__(self, opener: Callable[[object], CachedSource]) -> None:
        self._opener, self._sources = opener, dict[object, CachedSource]()

    def __call__(self, data: object) -> Source:
        return self._sources.setdefault(data, self._opener(data)).source

    def first(self, otherwise: object) -> CachedSource:
        return next(iter(self._sources.values()), None) or self._opener(otherwise)

    @property
    def sources_only(self) -> Callable[[object], Source]:
        """It keeps no other job's source alive."""
        sources = self._sources
        return lambda data: sources[data].source if data in sources else open_anew(data)


class Planner:
    """For one submission. It sees the files as they were when it first looked: make a new one to look again."""

    def __init__(self, capacity: Capacity, budget: BudgetSpec, history: History) -> None:
        self.projector, self._history = Projector(capacity, budget), history
        self._open = cache(lambda data: CachedSource(open_anew(data)))
        self._forecast = cache(lambda formula, data: forecast_of(formula, self._open(data)))
        self._fingerprint = cache(CachedSource.first_fingerprint)
        self._writers: dict[str, Planned] = {}

    def plan(self, spec: JobSpec, too_few_columns: int = 0) -> Planned:
        """Raises InputError if the job can never run. Plan a model's fit before a prediction that waits for it."""
        try:
            if spec.kind == "merge":
                planned = self._merge(spec)
            elif spec.kind in USES:
                planned = self._use(spec)
            else:
                planned = self._scoring(spec) if spec.model else self._fit(spec, too_few_columns)
        except (InputError, ClusterError):
            raise
        except Exhausted as limit:
            self._open.cache_clear()  # A text file may have seen just a part of the sample that gives its types.
            raise Unaffordable(f"The {limit} ran out before it was planned.") from None
        except Exception as error:  # Whatever it is, the other jobs go on.
            raise InputError(f"It cannot be planned: {type(error).__name__}: {error}") from error
        self._writers |= {os.path.realpath(output): planned for output in spec.outputs}
        return planned

    def _fit(self, spec: JobSpec, too_few_columns: int) -> Planned:
        options, update = Options(**spec.options), None
        look: Callable[[], str]
        if options.state:
            start = state_file.read(spec.states[0]) if spec.states else spec.formula
            update = Update(spec.told_data, start, options)
            look = partial(_listing, spec.data, update.version)
            job, files = update.job, update.files
        else:
            job = (job_for if spec.kind == "fit" else Job)(spec.told_data, spec.formula, options, self._open)
            look, files = job.source.fingerprint, job.files
        for output in job.written(spec.out) if job and spec.out and spec.fits_several else spec.outputs:
            check_destination(output, inputs=files)
        # What a fit is given changes how soon it ends, and not where. A comparison measures just that.
        shaping = {key: value for key, value in spec.options.items() if spec.kind == "compare" or key not in _GIVEN}
        if job and spec.kind != "update":
            shaping |= {
                "l2": job.objective.l2,
                "keep_rows": job.own_sizes.keep_rows if options.solver != "batch" else None,
            }
        listed = look() if update else self._fingerprint(self._open(spec.told_data))
        fingerprint = _identify(spec, listed, spec.formula, shaping)
        planned = Planned(spec, look, fingerprint, self._previous_run(spec, fingerprint), 0, job, update=update)
        if not job:
            return self._with_memory(planned, _merging_bytes(spec, [state_file.read_info(spec.states[0])]))
        if not planned.previous_run.outcome:
            formula, width = job.problem.formula, job.problem.cost.family.width
            found = forecast_of(formula, job.source) if update else self._forecast(formula, spec.told_data)
            seen = max(found.seen * width, job.earlier.layout.size if job.earlier else 0)
            likely, if_wide = (seen + (count - found.seen) * width for count in (found.likely, found.likely_if_wide))
            if spec.kind == "fit" and not (too_few_columns or job.earlier):
                planned.border = found.border
            self._choose_curvature(planned, Forecast(seen, likely, if_wide, found.widest), too_few_columns)
        return planned

    def _choose_curvature(self, planned: Planned, forecast: Forecast, too_few: int) -> None:
        """A fit that may be wide is so from its start, once a whole Hessian is known to be too large."""
        job, saved = planned.fitted, planned.previous_run.saved
        stored = saved.label.most_columns[planned.spec.name] if saved else 0
        if job.may_widen and not job.is_wide:
            if max(forecast.seen, stored, too_few + 1) <= job.most_full:
                with suppress(InputError):
                    self._allow_columns(planned, forecast, too_few, stored)
                    planned.columns = int(min(planned.columns, job.most_full))
                    return
            planned.job = job.widened()
        forecast = forecast._replace(likely=forecast.likely_if_wide) if planned.fitted.is_wide else forecast
        self._allow_columns(planned, forecast, too_few, stored)

    def _allow_columns(self, planned: Planned, forecast: Forecast, too_few: int, saved: int) -> None:
        """As many as are likely, or twice as many as proved too few, or else as many as there is room for."""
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

    def _scoring(self, spec: JobSpec) -> Planned:
        assert spec.model
        writer, opener = self._writers.get(os.path.realpath(spec.model)), _Opener(self._open)
        asked = spec.model_dump(include={"interval", "keep", "no_offset", "options"}, exclude_defaults=True)
        is_pending = False
        if writer and writer.job and not writer.previous_run.outcome:
            is_pending, source = True, self._open(spec.told_data)
            problem, columns = writer.job.problem, writer.columns
            is_wide, formula = writer.job.grows_linearly, problem.formula.with_effects_as_terms()
            layout = Layout.empty(replace(formula, offset=None) if spec.no_offset else formula)
            work = Scoring(Scorer(layout, np.zeros(0), problem.cost.family, spec.unseen, None, spec.keep), source)
        else:
            model = load(spec.model)
            with opened_by(opener):
                work = scoring_of(model, spec)
            source, columns, is_wide = opener.first(spec.told_data), len(model.theta), model.curvature != "full"
        fingerprint = _identify(spec, self._fingerprint(source), spec.model, spec.unseen, *filter(None, [asked]))
        previous_run = PreviousRun() if is_pending else self._previous_run(spec, fingerprint)
        for output in spec.outputs:
            check_destination(output, inputs=[spec.model, *(chunk.file for chunk in work.chunks)])
        planned = Planned(
            spec,
            source.fingerprint,
            fingerprint,
            previous_run,
            columns,
            scored=work.chunks,
            source=source,
            opener=opener.sources_only,
        )
        matrix = (WideFootprint if is_wide else Footprint).matrix(columns)
        return self._with_memory(planned, work.memory + (4 if spec.interval else 2) * matrix)

    def _use(self, spec: JobSpec) -> Planned:
        with opened_by(opener := _Opener(self._open)):
            models, work, _ = USES[spec.kind](spec)
        source = opener.first(spec.told_data) if spec.data else None
        look: Callable[[], str] = source.fingerprint if source else str
        asked = spec.model_dump(exclude={"name", "group", "priority", "after"}, exclude_defaults=True)
        fingerprint = _identify(spec, self._fingerprint(source) if source else "", asked)
        for output in spec.outputs:
            check_destination(output, inputs=[*spec.inputs, *(chunk.file for chunk in work.chunks)])
        columns = max(len(model.theta) for model in models)
        planned = Planned(
            spec,
            look,
            fingerprint,
            self._previous_run(spec, fingerprint),
            columns,
            scored=work.chunks,
            source=source,
            opener=opener.sources_only,
        )
        matrices = (
            (Footprint if each.curvature == "full" else WideFootprint).matrix(len(each.theta)) for each in models
        )
        return self._with_memory(planned, work.memory + 4 * sum(matrices))

    def _merge(self, spec: JobSpec) -> Planned:
        known, fingerprint = check_mergeable(spec.states), _identify(spec, "", spec.states, spec.options)
        for output in spec.outputs:
            check_destination(output)
        columns = max(info.columns for info in known)
        planned = Planned(spec, lambda: "", fingerprint, self._previous_run(spec, fingerprint), columns)
        return self._with_memory(planned, _merging_bytes(spec, known))

    def _previous_run(self, spec: JobSpec, fingerprint: Fingerprint) -> PreviousRun:
        return self._history.previous_run(spec.name, fingerprint, spec.options.get("state"))

    def _with_memory(self, planned: Planned, memory: int) -> Planned:
        planned.memory = memory + (CHART_BYTES if planned.spec.plot or planned.spec.kind in ("plot", "export") else 0)
        if not planned.previous_run.outcome and (complaint := self.projector.lack(planned)):
            raise InputError(complaint)
        return planned


def scoring_of(model: Model, spec: JobSpec) -> Scoring:
    return model.scoring(spec.told_data, spec.unseen, offset=not spec.no_offset, interval=spec.interval, keep=spec.keep)


def input_stamps(spec: JobSpec) -> list[int]:
    return [part for path in spec.inputs for part in file_stamp(path)]


def _identify(spec: JobSpec, data: str, *rest: object) -> Fingerprint:
    asked = [spec.kind, spec.data, spec.outputs, *rest, *filter(None, [spec.reading])]
    return Fingerprint(spec=digest(asked), data=data, model=input_stamps(spec))


def _listing(data: str, version: TableVersion | None) -> str:
    """A fingerprint for which no file is opened. A table may have gone beyond the version that is read."""
    return digest([*sorted(locate(data).files().items()), *filter(None, [version])])


def _merging_bytes(spec: JobSpec, known: list[StateInfo]) -> int:
    """The shards may have different levels, up to twice those of the widest."""
    columns, stored = [info.columns for info in known], sorted(map(os.path.getsize, spec.states))
    if known[0].formula.has_bar:  # Its rows go to a spill. A level has a few of them.
        return 192 * MIB + sum(stored) // 2
    if max(columns) > MOST_FULL and stored[-1] < Footprint.matrix(max(columns)):  # They are wide.
        return 4 * stored[-1] + 192 * MIB + 256 * min(sum(columns), 2 * max(columns))
    return 8 * min(sum(stored), 3 * stored[-1] + 32 * MIB) + 20 * 8 * min(sum(columns), 2 * max(columns)) ** 2
