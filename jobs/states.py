"""Fits that keep a state: the first one, and each update."""

import os
import time
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fitonce.jobs.job import Job
from fitonce.jobs.option_table import half_life_of
from fitonce.jobs.options import Options
from fitonce.jobs.problems import NoRows
from fitonce.pipeline.design.covariance_sums import CovarianceSums
from fitonce.pipeline.design.panel_layout import PanelLayout
from fitonce.pipeline.fitting import Result, result_of
from fitonce.pipeline.formula.terms import Formula, used_columns
from fitonce.pipeline.model.fitted import Model
from fitonce.pipeline.persist import state_file
from fitonce.pipeline.persist.state_file import FileVersion, StateInfo
from fitonce.pipeline.run.panel_plan import least_columns
from fitonce.pipeline.run.plan import Reserved
from fitonce.pipeline.run.problem import Problem
from fitonce.pipeline.solvers.fit import Fit
from fitonce.pipeline.solvers.learner import Learner
from fitonce.pipeline.solvers.online.drift import Past, find_drift
from fitonce.pipeline.solvers.online.learner import DenseLearner
from fitonce.pipeline.solvers.online.rounds import extend_curve
from fitonce.storage.dataset.inventory import Inventory
from fitonce.storage.dataset.store_inventory import StoreInventory
from fitonce.storage.dataset.table_inventory import TableInventory
from fitonce.storage.errors import InputError, abridge, reading
from fitonce.storage.files.atomic import check_destination
from fitonce.storage.files.contents import Seen
from fitonce.storage.files.location import Location
from fitonce.storage.files.locks import sole_writer
from fitonce.storage.files.text_options import Text, with_earlier_options
from fitonce.storage.formats import location_of, open_source, store_at
from fitonce.storage.units import parse_duration
from fitonce.storage.urls import redacted

PathLike = str | os.PathLike[str]
Kept = tuple[StateInfo, Learner]

_LEAST_FADING = 1e-12


class StateNotWritten(InputError):
    """The fit is done, and a full disk need not cost its model."""

    def __init__(self, line: str, model: Model) -> None:
        super().__init__(line)
        self.model = model

    def __reduce__(self) -> tuple[object, ...]:
        return InputError, self.args


class Update:
    """A fit of the files that a state has not seen, or the first fit, which begins one."""

    def __init__(self, data: object, start: str | Kept, options: Options) -> None:
        """`start` is a formula or a state. The new state is written to `options.state`, if that is given."""
        self._began = time.perf_counter()
        self._options = options
        self._earlier = None if isinstance(start, str) else start
        self.kept: Kept | None = None  # The new state, once there is one.
        self.job: Job | None = None  # None if there is nothing to read.
        self._past: Past | None = None  # What the new rows are tested against.
        earlier_reading = self._earlier[0].reading if self._earlier else {}
        data = with_earlier_options(data, earlier_reading)
        self._reading = data.given if isinstance(data, Text) else earlier_reading
        self._known = self._earlier[0].files if self._earlier else {}
        location = location_of(data)
        self._inventory = inventory = location and _inventory_of(location, self._known, options.gone == "keep")
        self.version = inventory.version if inventory else None  # Of a table.
        opener = inventory.open if inventory else open_source
        if inventory and inventory.new and inventory.gone and options.gone != "keep":
            raise InputError(
                f"The state has learned files that are gone: {abridge(inventory.gone, 3)}. Others are new: "
                f"{abridge(inventory.new, 3)}. If those hold the same rows, as after a compaction, a correction or a "
                "new partitioning, the rows would count twice: fit anew. If all are new rows, give `gone='keep'`."
            )
        if isinstance(start, str):
            self.job = Job(data, start, options, opener)
        elif inventory and inventory.obstacle:
            self.job = self._refit(inventory, *start)
        elif not self._inventory or self._inventory.new:
            info, learner = start
            keep_rows = int(options.keep_rows or info.keep_rows)
            earlier = learner.reopened(keep_rows, fading(self._half_life, 1, time.time() - info.learned))
            earlier.layout.salt = 0 if self._inventory else learner.tally.rows_read
            if isinstance(earlier, DenseLearner):
                self._past = Past.left_by(earlier)
            options = replace(options, seed=info.seed, keep_rows=keep_rows or None)
            with suppress(NoRows):
                self.job = Job(self._inventory.news if self._inventory else data, info, options, opener, earlier)
        if self.job:
            self.job.keeps_state = True
        if self.job and inventory:
            inventory.check(may_grow=False)

    def _refit(self, inventory: Inventory, info: StateInfo, learner: Learner) -> Job:
        """Of all rows of a table, with the state's formula, knots and options. No other rows may be lost by it."""
        keeps_deleted, has_others = self._options.gone == "keep", info.table != inventory.continued
        hindrances = {
            "A refit would lose the deleted rows that `gone='keep'` keeps. Leave that out": keeps_deleted,
            "A refit would lose the rows that the state has beside this table's. Fit anew": has_others,
            "A refit cannot fade old rows by their age. Fit anew, or give `half_life='inf'`": self._half_life,
        }
        for hindrance in filter(hindrances.get, hindrances):
            raise InputError(f"The state cannot follow {inventory.location.name}: {inventory.obstacle}. {hindrance}.")
        options = replace(self._options, seed=info.seed, keep_rows=self._options.keep_rows or info.keep_rows or None)
        if learner.stand_in:
            options = replace(options, curvature=learner.stand_in.name, l2=info.objective.cost().l2)
        return Job(inventory.location, info, options, inventory.open)

    @property
    def files(self) -> list[str]:
        """Of the data, new and old."""
        if not self._inventory:
            return list(self._known)
        return [*self._known, *self._inventory.old, *self._inventory.new]

    def run(self, progress: bool) -> Model:
        with self._alone():
            self._check_file_version()
            return self._concluded(self.job.fit(progress) if self.job else None)

    def hash_files(self) -> None:
        """Ahead of the rows, so that `conclude` reads nothing that a budget could forbid."""
        if self.job and self._inventory:
            self._inventory.hashed(used_columns(self.job.problem.formula.factors))

    def conclude(self, result: Result | None) -> Model:
        """With the job's result. A partial one leaves the state as it was, so that its files are read again."""
        with self._alone():
            return self._concluded(result)

    def _concluded(self, result: Result | None) -> Model:
        if not (result and self.job):
            assert self._earlier
            result = result_of_state(self._earlier, self._began)
            files = self._files(self._earlier[0].formula)
            info = replace(self._earlier[0], files=files, half_life=self._half_life, table=self._table)
        elif result.model.partial or not result.learner:
            return result.model.warned(["The state was not written, since the fit is partial."])
        else:
            info = self._info_after(self.job, result.model, result.learner)
            result = replace(result, model=replace(result.model, drift=self._drift(result)))
            if isinstance(result.learner, DenseLearner):
                result = replace(result, learner=replace(result.learner, news=None, news_sums=CovarianceSums()))
        assert result.learner
        self.kept = info, result.learner
        model = replace(result.model, learning_curve=info.curve)
        if inventory := self._inventory:
            model = _with_files(model, inventory)
            if inventory.changed and inventory.new and self._options.gone != "keep":
                doubt = "The state was not written, since the new files may hold rows of those that changed."
                return model.warned([f"{doubt} If they hold only new rows, give `gone='keep'`."])
        if self._options.state:
            self._check_file_version()
            try:
                state_file.write(self._options.state, *self.kept)
            except InputError as fault:
                raise StateNotWritten(f"{fault} Any state there is as it was.", model=model) from fault
        return model

    def _drift(self, result: Result) -> dict[str, Any] | None:
        if not (self._earlier and self.job):
            return None
        learner, untested = result.learner, "the model has fixed effects or instruments"
        if not self.job.earlier:
            untested = "the table was refitted"
        elif result.model.rows == self._earlier[1].tally.rows and not self.job.has_bar:
            return None
        elif result.model.is_wide:
            untested = "the model is wide"
        elif self._past and isinstance(learner, DenseLearner):
            untested = "the sums of the old and new rows could not be compared"
            with suppress(ArithmeticError):
                p_value, terms = find_drift(self._past, learner)
                return {"has_drifted": bool(terms), "p_value": p_value, "terms": terms, "untested": None}
        return {"has_drifted": None, "p_value": None, "terms": [], "untested": untested}

    def _info_after(self, job: Job, model: Model, learner: Learner) -> StateInfo:
        curve = list(self._earlier[0].curve) if self._earlier and job.earlier else []
        for rows, deviance in model.learning_curve:
            extend_curve(curve, rows, deviance)
        return StateInfo(
            formula=job.problem.formula,
            objective=job.objective,
            seed=model.seed or 0,
            keep_rows=model.keep_rows or 0,
            half_life=self._half_life,
            learned=time.time(),
            files=self._files(job.problem.formula),
            columns=learner.layout.size,
            curve=curve,
            origins=self._earlier[0].origins if self._earlier else [uuid.uuid4().hex],
            reading=self._reading,
            table=self._table,
        )

    @property
    def _table(self) -> str:
        """That of which the new state has one version's rows, and no others."""
        inventory, earlier = self._inventory, self._earlier and self._earlier[0].table
        if not (inventory and inventory.table):
            return "" if self.job else earlier or ""
        if not self._earlier or (earlier == inventory.continued and not inventory.has_kept_deleted):
            return inventory.table
        return "" if self.job or inventory.has_kept_deleted else earlier or ""

    @property
    def _half_life(self) -> float | str | None:
        is_stored = self._earlier and self._options.half_life is None
        return self._earlier[0].half_life if self._earlier and is_stored else half_life_of(self._options.half_life)

    def _files(self, formula: Formula) -> dict[str, Seen]:
        if not (inventory := self._inventory):
            return self._known
        return inventory.files(used_columns(formula.factors), inventory.gone if self._options.gone == "keep" else ())

    def _alone(self) -> AbstractContextManager[None]:
        return writing(self._options.state) if self._options.state else nullcontext()

    def _check_file_version(self) -> None:
        """Between reading the state and taking its lock, another update may have ended."""
        state, read = self._options.state, self._earlier and self._earlier[0].file_version
        if state and read and (now := FileVersion.of(state)).path == read.path and now != read:
            raise InputError(f"Another command has written {state} since this one read it. Run this one again.")


def _inventory_of(location: Location, known: Mapping[str, Seen], keeps_deleted: bool) -> Inventory:
    with reading(location.name):
        store = store_at(location)
    if not store:
        return Inventory(location, known)
    if store.files:
        return StoreInventory(location, known, store.files)
    return TableInventory(location, known, keeps_deleted)


def writing(state: PathLike) -> AbstractContextManager[None]:
    """Refuses any other command that would write the state meanwhile."""
    check_destination(state)
    Path(state).resolve().parent.mkdir(parents=True, exist_ok=True)
    return sole_writer(state)


def result_of_state(kept: Kept, began: float) -> Result:
    info, learner = kept
    problem = Problem("the state", [], info.formula, info.objective.cost())
    problem = replace(problem, reading=info.reading)
    room = Reserved(least_columns(learner.layout) if isinstance(learner.layout, PanelLayout) else learner.layout.size)
    fit = Fit(problem, "online", 1, info.seed, info.keep_rows, room)
    learner = learner.reopened(info.keep_rows)
    fit = replace(fit, path=info.objective.path(), earlier=learner, earlier_rows=learner.tally.rows_read)
    return result_of(replace(fit, keeps_state=True), began)


def fading(half_life: float | str | None, updates: int, seconds: float) -> float:
    if half_life is None:
        return 1.0
    age = max(seconds, 0.0) / parse_duration(half_life) if isinstance(half_life, str) else updates / half_life
    return max(float(0.5**age), _LEAST_FADING)


def _with_files(model: Model, inventory: Inventory) -> Model:
    copies = {path: origin for path, origin in inventory.copies.items() if path not in inventory.doubted}
    touched = [path for path, origin in copies.items() if origin == inventory.location.lasting_name(path)]
    notes = {
        "Changed since the state learned it, and not read again: {}. A state cannot unlearn rows, so the model has "
        "those of the old version. Fit it anew to have the new ones.": inventory.changed,
        "Written again with the same content, and skipped: {}.": touched,
        "Skipped, since the same content was learned under another name: {}.": [
            f"{redacted(path)} (as {redacted(origin)})" for path, origin in copies.items() if path not in touched
        ],
        "Skipped, since it matches the size and the sample that an earlier version of fitonce kept of a file: {}. "
        "If it is no mere copy, fit anew.": inventory.doubted,
    }
    counted = replace(
        model,
        files_read=len(inventory.new),
        files_skipped=len(inventory.old),
        changed_files=list(map(redacted, inventory.changed)),
    )
    if inventory.version:
        followed = {"since": inventory.since, "refitted": bool(inventory.obstacle)}
        counted = replace(counted, source_table=inventory.version._asdict() | followed)
    if inventory.obstacle and inventory.version:
        counted = counted.warned(
            [
                f"Refitted on all rows of version {inventory.version.version} of {inventory.location.name}. The state "
                f"could not go on from version {inventory.since}: {inventory.obstacle}."
            ]
        )
    return counted.warned([note.format(abridge(map(redacted, files), 5)) for note, files in notes.items() if files])
