"""Fits that keep a state: the first one, each update, and the merging of several."""

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from fitonce.jobs.job import Job
from fitonce.jobs.options import Options, half_life_of
from fitonce.jobs.posing import NoRows
from fitonce.pipeline import state_file
from fitonce.pipeline.fit import Fit
from fitonce.pipeline.fitting import Result, result_of
from fitonce.pipeline.model import Model
from fitonce.pipeline.online.carrying import joined, reopened
from fitonce.pipeline.online.learner import Learner
from fitonce.pipeline.online.solver import extend_curve
from fitonce.pipeline.plan import Reserved, usual_keep_rows
from fitonce.pipeline.problem import Problem, changed
from fitonce.pipeline.state_file import Knowledge
from fitonce.pipeline.wide.learner import WideLearner
from fitonce.storage.errors import InputError, abridge
from fitonce.storage.formats import location_of
from fitonce.storage.inventory import Inventory, take_inventory
from fitonce.storage.text.options import Text, recalling
from fitonce.storage.units import parse_duration

PathLike = str | os.PathLike[str]
Kept = tuple[Knowledge, Learner | WideLearner]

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
        self._began, self._options, self._earlier = (
            time.perf_counter(),
            options,
            None if isinstance(start, str) else start,
        )
        self.kept: Kept | None = None  # The new state, once there is one.
        self.job: Job | None = None  # None if there is nothing to read.
        earlier_reading = self._earlier[0].reading if self._earlier else {}
        data = recalling(data, earlier_reading)
        self._reading = data.given if isinstance(data, Text) else earlier_reading
        seen, location = self._earlier[0].files if self._earlier else {}, location_of(data)
        self._inventory = location and take_inventory(location, seen)
        self._seen = seen | (self._inventory.old | self._inventory.new if self._inventory else {})
        if isinstance(start, str):
            self.job = Job(data, start, options)
        elif not self._inventory or self._inventory.new:
            knowledge, learner = start
            keep_rows = int(options.keep_rows or knowledge.keep_rows)
            earlier = _reopened(learner, keep_rows, _fading(self._half_life, 1, time.time() - knowledge.learned))
            earlier.layout.salt = 0 if self._inventory else learner.tally.rows_read
            options = replace(options, seed=knowledge.seed, keep_rows=keep_rows)
            with suppress(NoRows):
                self.job = Job(self._inventory.news if self._inventory else data, knowledge, options, earlier=earlier)
        if self.job:
            self.job.keeps_state = True
            self._check_files(may_grow=False)

    @property
    def files(self) -> list[str]:
        """Of the data, new and old."""
        return list(self._seen)

    def run(self, progress: bool) -> Model:
        return self.conclude(self.job.fit(progress) if self.job else None)

    def conclude(self, result: Result | None) -> Model:
        """With the job's result. A partial one leaves the state as it was, so that its files are read again."""
        knowledge = self._earlier[0] if self._earlier else None
        if not (result and self.job):
            assert self._earlier
            result, knowledge = _result(self._earlier, self._began), self._earlier[0]
            knowledge = replace(knowledge, files=self._seen, half_life=self._half_life)
        elif result.model.partial or not result.learner:
            return result.model.warned(["The state was not written, since the fit is partial."])
        else:
            self._check_files(may_grow=True)
            model, before = result.model, knowledge.curve if knowledge else []
            facts = model.seed or 0, model.keep_rows or 0, self._half_life, time.time(), self._seen
            origins = knowledge.origins if knowledge else [uuid.uuid4().hex]
            curve = list(before)
            for rows, deviance in model.learning_curve:
                extend_curve(curve, rows, deviance)
            knowledge = Knowledge(
                self.job.problem.formula, self.job.objective, *facts, model.layout.size, curve, origins, self._reading
            )
        assert result.learner
        self.kept = knowledge, result.learner
        model = replace(result.model, learning_curve=knowledge.curve)
        model = _with_files(model, self._inventory) if self._inventory else model
        if self._options.state:
            try:
                state_file.write(self._options.state, *self.kept)
            except InputError as fault:
                raise StateNotWritten(f"{fault} Any state there is as it was.", model=model) from fault
        return model

    @property
    def _half_life(self) -> float | str | None:
        is_stored = self._earlier and self._options.half_life is None
        return self._earlier[0].half_life if self._earlier and is_stored else half_life_of(self._options.half_life)

    def _check_files(self, may_grow: bool) -> None:
        """The state must name just the files that were read, as they were then."""
        if before := self._inventory:
            now = take_inventory(before.location, self._seen)
            if set(now.changed) - set(before.changed) or (now.new and not may_grow):
                raise changed(before.location.name)


def merge_states(paths: Sequence[PathLike], keep_rows: int | None = None) -> tuple[Model, Kept]:
    """They are read one at a time. The merged one keeps all their rows, up to what a fit keeps by default."""
    began, known = time.perf_counter(), check_mergeable(paths)
    first, latest = known[0], max(knowledge.learned for knowledge in known)
    sizes = [knowledge.keep_rows for knowledge in known]
    keep_rows = keep_rows or max(*sizes, min(sum(sizes), usual_keep_rows(first.formula, first.objective.cost())))

    def learners() -> Iterator[Learner]:
        for path in paths:
            knowledge, learner = state_file.read(path)
            if isinstance(learner, WideLearner):
                raise InputError(
                    f"{path} is of a wide model, and cannot be merged. Give it the other rows with `update`."
                )
            fading = _fading(knowledge.half_life, 0, latest - knowledge.learned)
            yield replace(reopened(learner, keep_rows, fading), layout=replace(learner.layout, most_columns=1 << 30))

    rest = learners()
    learner = joined(next(rest), rest, np.random.default_rng([first.seed, len(paths)]))
    origins = [origin for knowledge in known for origin in knowledge.origins]
    files = {path: seen for knowledge in known for path, seen in knowledge.files.items()}
    kept = (
        replace(
            first,
            keep_rows=keep_rows,
            learned=latest,
            files=files,
            columns=learner.layout.size,
            curve=[],
            origins=origins,
        ),
        learner,
    )
    return _result(kept, began).model, kept


def check_mergeable(paths: Sequence[PathLike]) -> list[Knowledge]:
    if not paths:
        raise InputError("Name the states to merge.")
    known, readers = list(map(state_file.read_knowledge, paths)), dict[object, int]()
    for position, (path, knowledge) in enumerate(zip(paths, known, strict=True)):
        if difference := _difference(known[0], knowledge):
            raise InputError(f"Cannot merge {paths[0]} and {path}: {difference}")
        marks = {seen.signature: file for file, seen in knowledge.files.items()}
        for mark, name in [*marks.items(), *dict.fromkeys(knowledge.origins, "the same rows").items()]:
            if (reader := readers.setdefault(mark, position)) != position:
                raise InputError(
                    f"Cannot merge {paths[reader]} and {path}: both have learned {name}, which would count twice."
                )
    return known


def _difference(first: Knowledge, other: Knowledge) -> str:
    one, two = first.formula, other.formula
    for own, theirs in zip_longest(one.factors, two.factors):
        if own and theirs and own.name == theirs.name and own != theirs:
            cause = "knots, scales or levels" if own.is_categorical == theirs.is_categorical else "type"
            return f"they disagree on the {cause} of {own.group}. Fit one shard, and the others --like that one."
    if replace(one, text="") != replace(two, text=""):
        roles = [role for role in vars(one) if role in one.__dataclass_fields__ and role != "text"]
        role = next(role for role in roles if getattr(one, role) != getattr(two, role))
        if role == "terms" and one.text == two.text:
            return f"{one.text!r} stands for other columns in each, or for another order of them. Name the terms."
        is_formula = role in ("response", "has_intercept", "terms")
        return f"their formulas differ: {one.text!r} and {two.text!r}." if is_formula else f"they differ in --{role}."
    own_facts, their_facts = (_settings(knowledge) for knowledge in (first, other))
    for name in (name for name in own_facts if own_facts[name] != their_facts[name]):
        mend = " Give all of them with --classes, or use --like." * (name == "classes")
        return f"they differ in --{name}: {own_facts[name]} and {their_facts[name]}.{mend}"
    return ""


def _settings(knowledge: Knowledge) -> dict[str, object]:
    family = knowledge.objective.cost().family
    filled = {"family": family.name, "link": family.link, "power": getattr(family, "power", None)}
    return vars(knowledge.objective) | filled | {"half-life": knowledge.half_life}


def _result(kept: Kept, began: float) -> Result:
    knowledge, learner = kept
    problem = Problem("the state", [], knowledge.formula, knowledge.objective.cost())
    problem = replace(problem, missing_words=knowledge.reading.get("na", ()))
    fit = Fit(problem, "online", 1, knowledge.seed, knowledge.keep_rows, Reserved(learner.layout.size))
    learner = _reopened(learner, knowledge.keep_rows)
    fit = replace(fit, path=knowledge.objective.path(), earlier=learner, earlier_rows=learner.tally.rows_read)
    return result_of(fit, learner, began)


def _reopened(learner: Learner | WideLearner, keep_rows: int, fading: float = 1.0) -> Learner | WideLearner:
    return reopened(learner, keep_rows, fading) if isinstance(learner, Learner) else learner.reopened(keep_rows, fading)


def _fading(half_life: float | str | None, updates: int, seconds: float) -> float:
    if half_life is None:
        return 1.0
    age = max(seconds, 0.0) / parse_duration(half_life) if isinstance(half_life, str) else updates / half_life
    return max(float(0.5**age), _LEAST_FADING)


def _with_files(model: Model, inventory: Inventory) -> Model:
    warnings = []
    if inventory.changed:
        warnings.append(
            f"Changed since the state learned it, and not read again: {abridge(inventory.changed)}. A state cannot "
            "unlearn rows, so the model has those of the old version. Fit it anew to have the new ones."
        )
    if inventory.touched:
        warnings.append(
            f"Written again since the state learned it, and skipped, since its size and sampled content are the same: "
            f"{abridge(inventory.touched, 3)}. If its values did change, fit anew."
        )
    if copies := [f"{copy} (as {origin})" for copy, origin in inventory.copies.items()]:
        warnings.append(f"Skipped, since the same content was learned under another name: {abridge(copies, 3)}.")
    counted = replace(
        model, files_read=len(inventory.new), files_skipped=len(inventory.old), changed_files=inventory.changed
    )
    return counted.warned(warnings)
