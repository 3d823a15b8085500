"""All that a finished fit needs to learn from more rows, and its file. docs/formats.md describes that."""

import json
import os
import zipfile
from dataclasses import dataclass
from typing import Any

from fitonce.pipeline import archive, formula_json
from fitonce.pipeline.families import family_named
from fitonce.pipeline.formula import Formula
from fitonce.pipeline.objective import Objective
from fitonce.pipeline.online.learner import Learner
from fitonce.storage.errors import InputError, reading
from fitonce.storage.inventory import Seen

FORMAT, VERSION = "fitonce state", 1


@dataclass(frozen=True)
class Knowledge:
    """What a state says about itself."""

    formula: Formula
    objective: Objective
    seed: int
    keep_rows: int
    half_life: float | str | None  # A number of updates, or a duration.
    learned: float  # When it last took in rows, in seconds since 1970.
    files: dict[str, Seen]
    columns: int
    curve: list[list[float]]
    origins: list[str]  # An id for each first fit that went into it.


def write(path: str | os.PathLike[str], knowledge: Knowledge, learner: Learner) -> None:
    formula, objective = knowledge.formula, knowledge.objective
    facts = vars(knowledge) | {
        "formula": formula_json.to_json(formula) | {"text": formula.text},
        "objective": vars(objective) | {"family": objective.family.name},
    }
    archive.write(path, {"format": FORMAT, "version": VERSION, "label": facts}, learner)


def is_state(path: str | os.PathLike[str]) -> bool:
    _check_path(path)
    with reading(os.fspath(path)), open(path, "rb") as file:
        return zipfile.is_zipfile(file) and "label.json" in zipfile.ZipFile(file).namelist()


def read_knowledge(path: str | os.PathLike[str]) -> Knowledge:
    with _opened(path) as file, reading(os.fspath(path)):
        return _knowledge(file, path)


def read(path: str | os.PathLike[str]) -> tuple[Knowledge, Learner]:
    with _opened(path) as file, reading(os.fspath(path)):
        knowledge = _knowledge(file, path)
        reader = archive.Reader(file, knowledge.formula, knowledge.objective.cost())
        return knowledge, reader.value(json.loads(file.read("state.json")))


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"Give the path of a state, as written by fit(..., state=path), and not a {type(path).__name__}."
        )


def _opened(path: str | os.PathLike[str]) -> zipfile.ZipFile:
    _check_path(path)
    if not os.path.isfile(path):
        raise InputError(f"No such state: {path}. Begin one with `fitonce fit DATA FORMULA --state {path}`.")
    if not is_state(path):
        raise _foreign(path)
    return zipfile.ZipFile(path)


def _knowledge(file: zipfile.ZipFile, path: str | os.PathLike[str]) -> Knowledge:
    head = json.loads(file.read("label.json"))
    if head["format"] != FORMAT:
        raise _foreign(path)
    if head["version"] > VERSION:
        raise InputError(
            f"{path} has state format {head['version']}, and this fitonce reads up to {VERSION}. Upgrade it."
        )
    facts = head["label"]
    asked: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in facts["objective"].items()
    }
    facts["objective"] = Objective(family_named(asked.pop("family")), **asked)
    facts["formula"] = formula_json.from_json(facts["formula"], facts["formula"]["text"])
    facts["files"] = {name: Seen(*entry) for name, entry in facts["files"].items()}
    return Knowledge(**facts)


def _foreign(path: str | os.PathLike[str]) -> InputError:
    return InputError(
        f"{path} is not a fitonce state, or is cut short. States are written by --state, and not by --out."
    )
