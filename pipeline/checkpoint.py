"""A solver's state as a file: a zip archive of JSON and arrays, without pickles. docs/formats.md describes it.

Classes and their fields are stored by name, so renaming one needs a migration here, and a new field needs a default.
"""

import json
import os
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitonce.pipeline.batch import BatchState, Pass
from fitonce.pipeline.batch_task import Sums
from fitonce.pipeline.design import Design, Rows
from fitonce.pipeline.expected import Expected
from fitonce.pipeline.fitting import State
from fitonce.pipeline.formula import Formula
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.online.learner import Learner
from fitonce.pipeline.online.reservoir import Reservoir
from fitonce.pipeline.online.sample import Sample
from fitonce.pipeline.online.solver import Member, OnlineState
from fitonce.pipeline.online.stepper import Stepper
from fitonce.pipeline.problem import Cost, Problem, Solution
from fitonce.pipeline.quadratic import Quadratic
from fitonce.pipeline.scan import Cursor
from fitonce.pipeline.tally import Tally
from fitonce.storage.atomic import replacing
from fitonce.storage.errors import InputError, reading
from fitonce.storage.source import Meter

FORMAT = "fitonce checkpoint"
VERSION = 2  # Version 1 lacks the fields `noise`, `stepper`, `reported`, `trial`, `usual` and `counted`.
_OF_SOLVERS = (BatchState, Pass, Sums, OnlineState, Member, Learner, Reservoir, Sample, Stepper, Cursor, Solution)
_OF_ROWS = (Design, Rows, Layout, Quadratic, Expected, Tally, Meter)
_CLASSES: dict[str, Any] = {kind.__name__: kind for kind in (*_OF_SOLVERS, *_OF_ROWS)}


def write(path: str | os.PathLike[str], state: State, label: dict[str, Any]) -> None:
    """`label` is the caller's JSON, to know the file by. The formulas and the data are not stored."""
    arrays: dict[int, tuple[int, NDArray[Any]]] = {}
    document = _to_json(state, arrays)
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr("label.json", json.dumps({"format": FORMAT, "version": VERSION, "label": label}))
        archive.writestr("state.json", json.dumps(document))
        for number, array in arrays.values():
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_label(path: str | os.PathLike[str]) -> dict[str, Any]:
    with _opened(path) as (_, label):
        return label


def read(path: str | os.PathLike[str], problems: Mapping[str, Problem]) -> State:
    """The state of the named fits. Any others that shared their scan are left out."""
    with _opened(path) as (archive, _):
        stored = json.loads(archive.read("state.json"))
        members = dict(stored["fields"].pop("members")["pairs"]) if stored["class"] == "OnlineState" else None
        if members is None:
            (problem,) = problems.values()
            state: State = _Reader(archive, problem).value(stored)
            return state
        rest = _Reader(archive, next(iter(problems.values()))).fields(stored)
        return OnlineState({name: _Reader(archive, problems[name]).value(members[name]) for name in problems}, **rest)


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    with reading(os.fspath(path)), zipfile.ZipFile(path) as archive:
        head = json.loads(archive.read("label.json"))
        if head["format"] != FORMAT or head["version"] > VERSION:
            raise InputError(f"{path} is not a checkpoint that this fitonce can read. Upgrade fitonce.")
        yield archive, head["label"]


def _to_json(value: Any, arrays: dict[int, tuple[int, NDArray[Any]]]) -> Any:
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray():
            return {"array": arrays.setdefault(id(value), (len(arrays), value))[0]}
        case list():
            return [_to_json(item, arrays) for item in value]
        case tuple():
            return {"tuple": _to_json(list(value), arrays)}
        case Counter():
            return {"counts": dict(value)}
        case dict():
            return {"pairs": [_to_json(list(pair), arrays) for pair in value.items()]}
        case np.random.Generator():
            return {"random": value.bit_generator.state}
        case Formula() | Cost():
            return {"given": type(value).__name__.lower()}
    name = type(value).__name__
    return {"class": name, "fields": {f.name: _to_json(getattr(value, f.name), arrays) for f in fields(_CLASSES[name])}}


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, problem: Problem) -> None:
        self._archive, self._given = archive, {"formula": problem.formula, "cost": problem.cost}
        self._arrays: dict[int, NDArray[Any]] = {}

    def fields(self, stored: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(item) for name, item in stored["fields"].items()}

    def value(self, stored: Any) -> Any:
        match stored:
            case list():
                return list(map(self.value, stored))
            case {"array": number}:
                if number not in self._arrays:
                    self._arrays[number] = np.lib.format.read_array(self._archive.open(f"{number}.npy"))
                return self._arrays[number]
            case {"tuple": items}:
                return tuple(self.value(items))
            case {"counts": counts}:
                return Counter(counts)
            case {"pairs": pairs}:
                return dict(self.value(pairs))
            case {"random": state}:
                random = np.random.default_rng()
                random.bit_generator.state = state
                return random
            case {"given": name}:
                return self._given[name]
            case {"class": name}:
                return _CLASSES[name](**self.fields(stored))
        return stored
