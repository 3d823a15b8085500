"""Checking expressions against what a source holds, and settling the parameters of their transforms."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fitonce.pipeline import transforms
from fitonce.pipeline.expression import (
    COMPARISONS,
    DATE_PARTS,
    OPTIONS,
    Call,
    Column,
    Constant,
    Expression,
    Transformed,
    columns_of,
)
from fitonce.pipeline.formula import Factor, Formula, used_columns
from fitonce.pipeline.glance import Glance
from fitonce.storage.errors import InputError, suggest
from fitonce.storage.source import Kind, Source, listed_columns

_BAGS = (Kind.TOKENS, Kind.SPARSE)


class Binder:
    def __init__(self, source: Source, like: Formula | None = None) -> None:
        """A term that is written as in `like` takes its parameters from there."""
        self.source, self.glance = source, Glance(source)
        self._scalars = {scalar for scalars in source.columns.values() for scalar in scalars}
        self._like = [factor for factor in (like.variables if like else ()) if _is_learned(factor.expression)]

    def factors(self, name: str, expression: Expression) -> list[Factor]:
        """One, or one for each column of a basis. Each is categorical if it is text, or stands in `C()`."""
        if known := [factor for factor in self._like if factor.group == name]:
            self.check(known)
            return known
        is_marked, reference = isinstance(expression, Call) and expression.function == "C", None
        if isinstance(expression, Call) and is_marked:
            reference, expression = dict(expression.options).get("reference"), expression.arguments[0]
        if not any(columns_of(expression)):
            raise InputError(f"{name} uses no column.")
        if isinstance(reference, tuple):
            raise InputError(f"In {name}, the reference must be one level.")
        expression = self._settled(expression, name, is_outermost=True)
        kind = self.kind(expression, name)
        if kind is Kind.TIME and not is_marked:
            raise InputError(
                f"{name} holds dates or times in {self.source.name}. Write C({name}) for one level each, "
                f"a part such as C(month({name})) or days({name}), or leave it out."
            )
        if isinstance(expression, Transformed) and expression.function in transforms.BASES and not is_marked:
            columns = range(transforms.width(expression.function, expression.parameters))
            first = int(not (expression.function == "poly" and expression.parameters[:3] == transforms.RAW))
            return [Factor(f"{name}[{column + first}]", replace(expression, column=column)) for column in columns]
        factor = Factor(name, expression, is_marked or kind in (Kind.TEXT, *_BAGS), reference, kind in _BAGS)
        factor = replace(factor, is_categorical=True) if factor.is_open else factor
        if factor.is_open and reference is not None:
            raise InputError(f"{name} can have no reference level.")
        return [factor]

    def factor(self, name: str, expression: Expression) -> Factor:
        if len(factors := self.factors(name, expression)) > 1 or factors[0].is_bag:
            raise InputError(f"{name} is several columns, and can only be a term.")
        return factors[0]

    def number(self, name: str, expression: Expression, role: str) -> Factor:
        factor = self.factor(name, expression)
        if factor.is_categorical:
            raise InputError(f"The {role} must be numbers, but {name} is categorical in {self.source.name}.")
        return factor

    def check(self, factors: Sequence[Factor]) -> None:
        """Whether factors that were bound to other data can be computed from this source."""
        for factor in factors:
            kind = self.kind(factor.expression, factor.name)
            if kind is not Kind.EMPTY and factor.is_bag != (kind in _BAGS):
                before = "tokens or sparse vectors" if factor.is_bag else "one value in each row"
                raise InputError(f"{factor.name} held {before} in the fit, but holds {kind} in {self.source.name}.")
            if kind in (Kind.TEXT, Kind.TIME) and not factor.is_categorical:
                raise retyped(factor.name, self.source.name, was_text=False)

    def kind(self, expression: Expression, name: str) -> Kind:
        if isinstance(expression, Constant):
            return Kind.TEXT if isinstance(expression.value, str) else Kind.NUMBER
        if isinstance(expression, Column):
            return self._column_kind(expression.name)
        function = expression.function
        arguments = (expression.argument,) if isinstance(expression, Transformed) else expression.arguments
        kinds = [self.kind(argument, name) for argument in arguments]
        known, on_column = set(kinds) - {Kind.EMPTY}, isinstance(arguments[0], Column)
        has_bag = not known.isdisjoint(_BAGS)
        if function == "hashed":
            return kinds[0] if has_bag or (not known and on_column) else Kind.TEXT
        if (function == "pool" and not has_bag) or (function == "cut" and known <= {Kind.NUMBER}):
            return Kind.TEXT
        if has_bag:
            is_right = function == "isna" and on_column
        elif function in DATE_PARTS:
            is_right = on_column and Kind.NUMBER not in known
        elif function in COMPARISONS:
            has_text = any(isinstance(each, Constant) and isinstance(each.value, str) for each in arguments)
            is_right = len(known) <= 1 or (known == {Kind.TIME, Kind.TEXT} and has_text)
        else:
            is_right = known <= {Kind.NUMBER} or (function == "isna" and on_column)
        if is_right:
            return Kind.NUMBER
        held = ", ".join(f"{column!r} holds {self._column_kind(column)}" for column in columns_of(expression))
        raise InputError(
            f"Cannot compute {name}: {function!r} does not take {' and '.join(kinds)}. "
            f"In {self.source.name}, {held or 'no column is used'}."
        )

    def everything_but(self, taken: Sequence[Factor]) -> Iterator[str]:
        """The columns that `.` stands for. An unnamed index that pandas stored is none of them."""
        skipped = set(used_columns(taken))
        for stored, scalars in listed_columns(self.source).items():
            if not re.fullmatch(r"__index_level_[0-9]+__|__null_dask_index__", stored):
                yield from (scalar for scalar in scalars if scalar not in skipped)

    def _settled(self, expression: Expression, name: str, is_outermost: bool = False) -> Expression:
        if not isinstance(expression, Call):
            return expression
        function, options = expression.function, dict(expression.options)
        if function == "C" or (function in (*transforms.BASES, *transforms.CATEGORICAL) and not is_outermost):
            raise InputError(f"In {name}, {function}() must stand outermost.")
        arguments = tuple(self._settled(argument, name) for argument in expression.arguments)
        if function in DATE_PARTS and function != "days" and isinstance(column := arguments[0], Column):
            zone = self.glance.zone(column.name) if self._column_kind(column.name) is Kind.TIME else ""
            if zone:  # Later data may tell the same instants in another one.
                return Transformed(function, column, (zone,))
        if function not in OPTIONS:
            return Call(function, arguments)
        self.kind(Transformed(function, arguments[0], ()), name)
        inner = Factor(name, arguments[0])
        try:
            if function == "pool":
                parameters = transforms.frequent_levels(options, self.glance.counts(inner))
            else:
                parameters = transforms.learn(function, options, lambda: self.glance.numbers(inner))
        except InputError as fault:
            raise InputError(f"Cannot make {name}: {str(fault).rstrip('.')}.") from None
        return Transformed(function, arguments[0], parameters)

    def _column_kind(self, column: str) -> Kind:
        if column not in self._scalars:
            if column in self.source.columns:
                raise InputError(f"{column!r} is a vector of columns. Name one of them here, such as {column}[0].")
            raise InputError(f"No column {column!r} in {self.source.name}. {suggest(column, self.source.columns)}")
        kind = self.source.kind(column)
        if kind is Kind.OTHER:
            raise InputError(f"Column {column!r} in {self.source.name} holds {kind}. Leave it out of the formula.")
        return kind


def retyped(name: str, place: str, was_text: bool) -> InputError:
    before = "text" if was_text else "numbers"
    return InputError(f"{name} held {before} when the model was fitted, but does not in {place}. Write it as {before}.")


def _is_learned(expression: Expression) -> bool:
    if isinstance(expression, Call):
        return any(map(_is_learned, expression.arguments))
    return isinstance(expression, Transformed)
