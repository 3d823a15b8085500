"""The model file: a zip archive of `model.json` and `covariance.npy`. docs/formats.md describes both."""

import json
import os
import zipfile
from dataclasses import asdict
from typing import Any

import numpy as np

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.estimate import Estimate
from fitonce.pipeline.expression import FUNCTIONS, Call, Column, Constant, Expression
from fitonce.pipeline.families import family_named
from fitonce.pipeline.families.own import OWN
from fitonce.pipeline.formula import Factor, Formula, Term
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.record import Record
from fitonce.storage.atomic import replacing
from fitonce.storage.errors import InputError, reading

FORMAT = "fitonce model"
VERSION = 3  # Version 2 lacks the record's `scaling`, `gain` and `errors`, and version 1 `partial` too.
_MAY_BE_NAN = ("deviance", "dispersion", "estimated_gap")


def write(path: str | os.PathLike[str], record: Record, estimate: Estimate, layout: Layout, theta: Floats) -> None:
    formula = layout.formula
    assert layout.centres is not None
    document = {
        "format": FORMAT,
        "version": VERSION,
        "record": asdict(record) | {key: None for key in _MAY_BE_NAN if not np.isfinite(getattr(record, key))},
        "formula": {
            "response": _factor_to_json(formula.response),
            "intercept": formula.has_intercept,
            "terms": [[_factor_to_json(factor) for factor in term.factors] for term in formula.terms],
            "weights": formula.weights and _factor_to_json(formula.weights),
            "offset": formula.offset and _factor_to_json(formula.offset),
        },
        "predictor": {
            "centres": layout.centres.tolist(),
            "dense": theta[: layout.dense_size].tolist(),
            "cells": [[[cell, float(theta[column])] for cell, column in cells.items()] for cells in layout.cells],
        },
        "estimate": {
            "names": estimate.names,
            "centres": estimate.centres.tolist(),
            "centred": estimate.centred.tolist(),
            "aliased": estimate.is_aliased.tolist(),
            "separated": estimate.is_separated.tolist(),
        },
    }
    with replacing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.json", json.dumps(document, allow_nan=False))
        with archive.open("covariance.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array(member, estimate.centred_covariance, allow_pickle=False)


def read(path: str | os.PathLike[str]) -> tuple[Record, Estimate, Layout, Floats]:
    if not os.path.isfile(path):
        raise InputError(f"No such model file: {path}")
    foreign = InputError(f"{path} is not a fitonce model, or is cut short. Models are written by `fitonce fit --out`.")
    with reading(os.fspath(path)), open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise foreign
        archive = zipfile.ZipFile(file)
        document = json.loads(archive.read("model.json")) if "model.json" in archive.namelist() else {}
        if document.get("format") != FORMAT:
            raise foreign
        if document["version"] > VERSION:
            raise InputError(
                f"{path} has model format {document['version']}, and this fitonce reads up to {VERSION}. "
                "Upgrade fitonce."
            )
        facts = document["record"]
        record = Record(**facts | {key: np.nan for key in _MAY_BE_NAN if facts[key] is None})
        if not record.family.startswith(OWN):
            family_named(record.family)
        covariance = np.lib.format.read_array(archive.open("covariance.npy"), allow_pickle=False)
        formula = _formula_from_json(document["formula"], record.formula)
        return (
            record,
            _estimate_from_json(document["estimate"], covariance),
            *_layout_from_json(document["predictor"], formula),
        )


def _estimate_from_json(stored: dict[str, Any], covariance: Floats) -> Estimate:
    centres, centred = (np.array(stored[key], np.float64) for key in ("centres", "centred"))
    aliased, separated = (np.array(stored[key], bool) for key in ("aliased", "separated"))
    count = len(stored["names"])
    if covariance.shape != (count, count) or any(
        part.shape != (count,) for part in (centres, centred, aliased, separated)
    ):
        raise ValueError("its arrays do not match its names")
    return Estimate(stored["names"], centres, centred, covariance.astype(np.float64), aliased, separated)


def _layout_from_json(stored: dict[str, Any], formula: Formula) -> tuple[Layout, Floats]:
    theta = list(stored["dense"])
    layout = Layout(formula, np.array(stored["centres"], np.float64), [])
    for term, cells in zip(formula.categorical_terms, stored["cells"], strict=True):
        layout.cells.append({tuple(cell): len(theta) + position for position, (cell, _) in enumerate(cells)})
        theta += [value for _, value in cells]
        if {len(cell) for cell, _ in cells} != {len(term.categorical)}:
            raise ValueError(f"the levels of {term.name} do not match it")
    # The kernels do not check bounds, so every length must be right.
    if np.shape(stored["centres"]) != (layout.dense_size - 1,) or np.shape(theta) != (layout.size,):
        raise ValueError("its coefficients do not match its formula")
    return layout, np.array(theta, np.float64)


def _formula_from_json(stored: dict[str, Any], text: str) -> Formula:
    response = _factor_from_json(stored["response"])
    terms = tuple(Term(tuple(map(_factor_from_json, factors))) for factors in stored["terms"])
    weights, offset = (stored[key] and _factor_from_json(stored[key]) for key in ("weights", "offset"))
    return Formula(text, response, stored["intercept"], terms, weights, offset)


def _factor_to_json(factor: Factor) -> dict[str, Any]:
    return {"name": factor.name, "categorical": factor.is_categorical, "expression": _to_json(factor.expression)}


def _factor_from_json(stored: dict[str, Any]) -> Factor:
    return Factor(stored["name"], _from_json(stored["expression"]), stored["categorical"])


def _to_json(expression: Expression) -> list[Any]:
    if isinstance(expression, Column):
        return ["column", expression.name]
    if isinstance(expression, Constant):
        return ["constant", expression.value]
    return [expression.function, *map(_to_json, expression.arguments)]


def _from_json(stored: list[Any]) -> Expression:
    match stored:
        case ["column", str() as name]:
            return Column(name)
        case ["constant", str() | float() as value]:
            return Constant(value)
        case [str() as function, *arguments] if function in FUNCTIONS and len(arguments) == FUNCTIONS[function][0]:
            return Call(function, tuple(map(_from_json, arguments)))
    raise ValueError("its formula holds an unknown function")
