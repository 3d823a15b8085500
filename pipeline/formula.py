"""A model's formula, bound to the columns of a source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from fitonce.pipeline.expression import COMPARISONS, Call, Column, Constant, Expression, columns_of
from fitonce.storage.errors import InputError, suggest
from fitonce.storage.source import Kind, Source


@dataclass(frozen=True)
class Factor:
    """One variable of the model."""

    name: str
    expression: Expression
    is_categorical: bool = False


@dataclass(frozen=True)
class Term:
    """A product of factors."""

    factors: tuple[Factor, ...]

    @property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.factors)

    @cached_property
    def numeric(self) -> tuple[Factor, ...]:
        return tuple(factor for factor in self.factors if not factor.is_categorical)

    @cached_property
    def categorical(self) -> tuple[Factor, ...]:
        return tuple(factor for factor in self.factors if factor.is_categorical)


@dataclass(frozen=True)
class Formula:
    """Everything that a model takes from a row."""

    text: str
    response: Factor
    has_intercept: bool
    terms: tuple[Term, ...]
    weights: Factor | None
    offset: Factor | None

    @cached_property
    def numeric_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if not term.categorical)

    @cached_property
    def categorical_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if term.categorical)

    @cached_property
    def features(self) -> tuple[Factor, ...]:
        """The factors that a prediction needs."""
        factors = [factor for term in self.terms for factor in term.factors]
        return tuple(dict.fromkeys([*factors, *([self.offset] if self.offset else [])]))

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The factors that a fit needs."""
        return (self.response, *self.features, *([self.weights] if self.weights else []))


def used_columns(factors: Sequence[Factor]) -> list[str]:
    return list(dict.fromkeys(name for factor in factors for name in columns_of(factor.expression)))


class Binder:
    """Checks expressions against what a source holds."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._scalars = {scalar for scalars in source.columns.values() for scalar in scalars}

    def factor(self, name: str, expression: Expression) -> Factor:
        """A factor: categorical if it is text or stands in `C()`."""
        is_marked = isinstance(expression, Call) and expression.function == "C"
        if isinstance(expression, Call) and is_marked:
            expression = expression.arguments[0]
        if not any(columns_of(expression)):
            raise InputError(f"{name} uses no column.")
        kind = self.kind(expression, name)
        if kind is Kind.TIME and not is_marked:
            raise InputError(
                f"{name} holds dates or times in {self.source.name}. Write C({name}) for one level each, "
                "store it as a number, or leave it out."
            )
        return Factor(name, expression, is_marked or kind is Kind.TEXT)

    def number(self, name: str, expression: Expression, role: str) -> Factor:
        factor = self.factor(name, expression)
        if factor.is_categorical:
            raise InputError(f"The {role} must be numbers, but {name} is categorical in {self.source.name}.")
        return factor

    def kind(self, expression: Expression, name: str) -> Kind:
        if isinstance(expression, Constant):
            return Kind.TEXT if isinstance(expression.value, str) else Kind.NUMBER
        if isinstance(expression, Column):
            return self._column_kind(expression.name)
        if expression.function == "C":
            raise InputError(f"In {name}, C() must stand outermost.")
        kinds = [self.kind(argument, name) for argument in expression.arguments]
        known = set(kinds) - {Kind.EMPTY}
        if known <= {Kind.NUMBER} or (known == {Kind.TEXT} and expression.function in COMPARISONS):
            return Kind.NUMBER
        held = ", ".join(f"{column!r} holds {self._column_kind(column)}" for column in columns_of(expression))
        raise InputError(
            f"Cannot compute {name}: {expression.function!r} does not take {' and '.join(kinds)}. "
            f"In {self.source.name}, {held or 'no column is used'}."
        )

    def _column_kind(self, column: str) -> Kind:
        if column not in self._scalars:
            if column in self.source.columns:
                raise InputError(f"{column!r} is a vector of columns. Name one of them here, such as {column}[0].")
            raise InputError(f"No column {column!r} in {self.source.name}. {suggest(column, self.source.columns)}")
        kind = self.source.kind(column)
        if kind is Kind.OTHER:
            raise InputError(f"Column {column!r} in {self.source.name} holds {kind}. Leave it out of the formula.")
        return kind

    def everything_but(self, taken: Sequence[Factor]) -> Iterator[str]:
        """The columns that `.` stands for. An unnamed index that pandas stored is none of them."""
        skipped = set(used_columns(taken))
        for stored, scalars in self.source.columns.items():
            if not re.fullmatch(r"__index_level_[0-9]+__|__null_dask_index__", stored):
                yield from (scalar for scalar in scalars if scalar not in skipped)
