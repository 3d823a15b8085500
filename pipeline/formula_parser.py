"""From a formula's text to its terms.

term_algebra.py sees each factor as a placeholder, since formulaic would read a factor's inside as Python.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from fitonce.pipeline.binder import Binder
from fitonce.pipeline.expression import TRUTHS, Call, Column, Expression
from fitonce.pipeline.expression_parser import NAME, NUMBER, STRING, display_name, parse_expression
from fitonce.pipeline.formula import Factor, Formula, Holdout, Term
from fitonce.storage.errors import InputError
from fitonce.storage.limits import CROSSED_FACTORS, FORMULA_LENGTH, TERMS

_TOKEN = re.compile(rf"(?P<operator>%in%|[-+*/:^()~\s]|{NUMBER})|(?P<dot>\.(?!\w))|(?P<call>{NAME}\s*\(|\{{)|{NAME}")
_BRACKET = re.compile(rf"{STRING}|`[^`]*`|(?P<open>[({{])|(?P<close>[)}}])")


@dataclass(frozen=True)
class Roles:
    """What a model takes from a row beside its formula, as the user wrote it."""

    weights: str | None = None
    offset: str | None = None
    frequency: str | None = None
    trials: str | None = None
    clusters: str | None = None
    where: str | None = None
    holdout: float | str | None = None
    missing: str = "drop"


def parse_formula(text: str, binder: Binder, roles: Roles) -> Formula:
    """Parse a formula, and check it and the roles against the columns of the binder's source."""
    FORMULA_LENGTH.check(len(text), "The formula")
    binder.glance.where = where = None if roles.where is None else parse_condition(roles.where, binder, "--where")
    tokens = list(_tokens(text))
    tildes = [position for position, token in enumerate(tokens) if token == ("operator", "~")]
    left = [token for token in tokens[: tildes[0]] if token[1].strip()] if len(tildes) == 1 else []
    if len(left) != 1 or left[0][0] != "factor":
        raise InputError(
            f"The formula {text!r} must be one response, '~' and the terms, as in 'y ~ x + z'. "
            "Put a computed response in I(), and an unusual column name in `backticks`."
        )
    response = binder.factor(display_name(left[0][1]), parse_expression(left[0][1]))
    weights, offset, frequency, trials = (
        _option(getattr(roles, role), role, binder) for role in ("weights", "offset", "frequency", "trials")
    )
    clusters = None if roles.clusters is None else parse_key(roles.clusters, binder)
    holdout = None if roles.holdout is None else _holdout(str(roles.holdout), binder)
    key = holdout.factor if holdout and holdout.share else None
    taken = [factor for factor in (response, weights, offset, frequency, trials, clusters, key) if factor]
    has_intercept, terms = _terms(tokens[tildes[0] + 1 :], binder, taken, text)
    if any(factor.expression == response.expression for term in terms for factor in term.factors):
        raise InputError(f"The response {response.name} also stands among the terms of {text!r}. Remove it there.")
    if not terms and not has_intercept:
        raise InputError(f"The formula {text!r} has no terms.")
    formula = Formula(
        text,
        response,
        has_intercept,
        terms,
        weights,
        offset,
        frequency,
        trials,
        clusters,
        where,
        holdout,
        roles.missing,
    )
    if unusable := [factor.name for factor in formula.variables if _asks_for_missing(factor.expression)]:
        raise InputError(
            f"isna() is for --where, and not for {unusable[0]}. Use --missing level, with cut() for numbers."
        )
    return formula


def parse_condition(text: str, binder: Binder, option: str) -> Factor:
    expression = _expression(text, binder)
    is_truth = isinstance(expression, Call) and expression.function in (*TRUTHS, "isna")
    if not (is_truth or isinstance(expression, Column)) or (factor := binder.factor(text, expression)).is_categorical:
        raise InputError(f"{option} {text!r} is no condition. Write one such as \"year >= 2020 & region == 'north'\".")
    return factor


def parse_key(text: str, binder: Binder) -> Factor:
    """A column or an expression, whose values only tell rows apart."""
    expression = _expression(text, binder)
    is_marked = isinstance(expression, Call) and expression.function in ("C", "cut", "pool", "hashed")
    return binder.factor(text, expression if is_marked else Call("C", (expression,)))


def _holdout(text: str, binder: Binder) -> Holdout:
    if not (found := re.fullmatch(rf"\s*(-?{NUMBER})\s*(?::(.+))?", text)):
        return Holdout(text, None, parse_condition(text, binder, "--holdout"))
    if not 0 < (share := float(found[1])) < 1:
        raise InputError(
            f"--holdout {text} must be a share between 0 and 1, such as 0.2 or 0.2:customer, or a condition."
        )
    return Holdout(text, share, parse_key(found[2].strip(), binder) if found[2] else None)


def _option(text: str | None, role: str, binder: Binder) -> Factor | None:
    return None if text is None else binder.number(text, _expression(text, binder), role)


def _expression(text: str, binder: Binder) -> Expression:
    return Column(text) if text in binder.source.columns else parse_expression(text)


def _asks_for_missing(expression: Expression) -> bool:
    return isinstance(expression, Call) and (
        expression.function == "isna" or any(map(_asks_for_missing, expression.arguments))
    )


def _tokens(text: str) -> Iterator[tuple[str, str]]:
    """(kind, text) pairs, in which a call with all its arguments is one factor."""
    position = 0
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None:
            raise InputError(f"Unexpected {text[position]!r} at character {position + 1} of the formula {text!r}.")
        end = _closing(text, token.end()) if token["call"] else token.end()
        piece = text[position:end]
        kind = "operator" if token["operator"] else "dot" if token["dot"] else "factor"
        yield kind, piece[1:-1].strip() if piece.startswith("{") else piece
        position = end


def _closing(text: str, start: int) -> int:
    depth = 1
    for bracket in _BRACKET.finditer(text, start):
        depth += bool(bracket["open"]) - bool(bracket["close"])
        if depth == 0:
            return bracket.end()
    raise InputError(f"A bracket is left open in the formula {text!r}.")


def _meant(kind: str, token: str, binder: Binder, taken: list[Factor]) -> Sequence[tuple[str, Expression]]:
    """The factors that a token stands for, with their names."""
    if kind == "dot":
        if not (rest := [(name, Column(name)) for name in binder.everything_but(taken)]):
            raise InputError(f"'.' stands for no column: {binder.source.name} has none left to use.")
        return rest
    if isinstance(expression := parse_expression(token), Column) and re.fullmatch(NAME, token):
        return [(name, Column(name)) for name in binder.source.columns.get(expression.name, [expression.name])]
    return [(display_name(token), expression)]


def _terms(
    tokens: list[tuple[str, str]], binder: Binder, taken: list[Factor], text: str
) -> tuple[bool, tuple[Term, ...]]:
    from fitonce.pipeline.term_algebra import expand  # It loads pandas, which predicting can do without.

    subject = f"The formula {text!r}"
    placeholders: dict[Expression, str] = {}
    written: dict[str, tuple[str, Expression]] = {}

    def stand_ins(kind: str, token: str) -> list[str]:
        factors = _meant(kind, token, binder, taken)
        TERMS.check(len(factors), subject)
        for name, expression in factors:
            written.setdefault(placeholders.setdefault(expression, f"f{len(placeholders)}"), (name, expression))
        return [placeholders[expression] for _, expression in factors]

    pieces, operator, names, sums = [], "", dict[tuple[str, str], str](), dict[str, list[str]]()
    for kind, token in tokens:
        if kind == "operator":
            pieces.append(token)
            operator = token.strip() or operator
            continue
        if operator == "-" and re.fullmatch(NAME, token) and display_name(token) not in binder.source.columns:
            binder.kind(parse_expression(token), token)  # A misspelt removal would silently leave the column in.
        if (name := names.setdefault((kind, token), f"s{len(names)}")) not in sums:
            sums[name] = stand_ins(kind, token)
        pieces.append(f" ({name}) ")
        operator = ""

    products = expand("".join(pieces), text, sums)
    used = {key for keys in products for key in keys}
    factors = {key: binder.factors(*written[key]) for key in written if key in used}
    if stray := [key for keys in products for key in keys if key not in factors and keys != ["1"]]:
        raise InputError(f"The number {stray[0]} cannot be a term of {text!r}. Put arithmetic in I(), as in I(2 * x).")
    choices = [[factors[key] for key in keys[::-1]] for keys in products if keys != ["1"]]
    TERMS.check(sum(math.prod(map(len, columns)) for columns in choices), subject)
    # The columns of the first basis in a product vary fastest.
    terms = tuple(Term(chosen[::-1]) for columns in choices for chosen in product(*columns))
    if widest := max(terms, key=lambda term: len(term.categorical), default=None):
        CROSSED_FACTORS.check(len(widest.categorical), f"The term {widest.name}")
    for term in (term for term in terms if sum(factor.is_bag for factor in term.factors) > 1):
        raise InputError(f"The term {term.name} crosses two columns of tokens or sparse vectors. It may have one.")
    return ["1"] in products, terms
