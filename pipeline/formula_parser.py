"""From a formula's text to its terms.

formulaic does the algebra of terms (`a*b`, `- 1`, `(a + b)^2`). It sees each factor as a placeholder, since it
would read a factor's inside as Python.
"""

import re
from collections.abc import Iterator

from fitonce.pipeline.expression import NAME, NUMBER, STRING, Column, Expression, display_name, parse_expression
from fitonce.pipeline.formula import Binder, Factor, Formula, Term
from fitonce.storage.errors import InputError
from fitonce.storage.source import Source

_TOKEN = re.compile(rf"(?P<operator>%in%|[-+*/:^()~\s]|{NUMBER})|(?P<dot>\.(?!\w))|(?P<call>{NAME}\s*\(|\{{)|{NAME}")
_BRACKET = re.compile(rf"{STRING}|`[^`]*`|(?P<open>[({{])|(?P<close>[)}}])")


def parse_formula(text: str, source: Source, weights: str | None = None, offset: str | None = None) -> Formula:
    """Parse a formula, and check it and the weights and offset against the source's columns."""
    binder = Binder(source)
    tokens = list(_tokens(text))
    tildes = [position for position, token in enumerate(tokens) if token == ("operator", "~")]
    left = [token for token in tokens[: tildes[0]] if token[1].strip()] if len(tildes) == 1 else []
    if len(left) != 1 or left[0][0] != "factor":
        raise InputError(
            f"The formula {text!r} must be one response, '~' and the terms, as in 'y ~ x + z'. "
            "Put a computed response in I(), and an unusual column name in `backticks`."
        )
    response = binder.factor(display_name(left[0][1]), parse_expression(left[0][1]))
    weight_factor, offset_factor = _option(weights, "weights", binder), _option(offset, "offset", binder)
    taken = [factor for factor in (response, weight_factor, offset_factor) if factor]
    has_intercept, terms = _terms(tokens[tildes[0] + 1 :], binder, taken, text)
    if any(factor.expression == response.expression for term in terms for factor in term.factors):
        raise InputError(f"The response {response.name} also stands among the terms of {text!r}. Remove it there.")
    if not terms and not has_intercept:
        raise InputError(f"The formula {text!r} has no terms.")
    return Formula(text, response, has_intercept, terms, weight_factor, offset_factor)


def _option(text: str | None, role: str, binder: Binder) -> Factor | None:
    if text is None:
        return None
    return binder.number(text, Column(text) if text in binder.source.columns else parse_expression(text), role)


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


def _terms(
    tokens: list[tuple[str, str]], binder: Binder, taken: list[Factor], text: str
) -> tuple[bool, tuple[Term, ...]]:
    placeholders: dict[Expression, str] = {}
    written: dict[str, tuple[str, Expression]] = {}

    def stand_in(factors: list[tuple[str, Expression]]) -> str:
        for name, expression in factors:
            written.setdefault(placeholders.setdefault(expression, f"f{len(placeholders)}"), (name, expression))
        return f" ({'+'.join(placeholders[expression] for _, expression in factors)}) "

    algebra = ""
    for kind, token in tokens:
        if kind == "operator":
            algebra += token
        elif kind == "dot":
            rest = list(binder.everything_but(taken))
            if not rest:
                raise InputError(f"'.' stands for no column: {binder.source.name} has none left to use.")
            algebra += stand_in([(name, Column(name)) for name in rest])
        elif isinstance(expression := parse_expression(token), Column) and re.fullmatch(NAME, token):
            if expression.name not in binder.source.columns and algebra.rstrip().endswith("-"):
                binder.kind(expression, token)  # A misspelt removal would silently leave the column in.
            scalars = binder.source.columns.get(expression.name, [expression.name])
            algebra += stand_in([(name, Column(name)) for name in scalars])
        else:
            algebra += stand_in([(display_name(token), expression)])

    products = _expand(algebra, text)
    factors = {key: binder.factor(*written[key]) for key in written if any(key in product for product in products)}
    if stray := [key for product in products for key in product if key not in factors and product != ["1"]]:
        raise InputError(f"The number {stray[0]} cannot be a term of {text!r}. Put arithmetic in I(), as in I(2 * x).")
    terms = tuple(Term(tuple(factors[key] for key in product)) for product in products if product != ["1"])
    return ["1"] in products, terms


def _expand(algebra: str, text: str) -> list[list[str]]:
    import formulaic  # It loads pandas, which predicting can do without.
    from formulaic.errors import FormulaicError

    try:
        if not algebra.strip():
            raise SyntaxError
        return [[factor.expr for factor in term.factors] for term in formulaic.SimpleFormula.from_spec(algebra)]
    except (FormulaicError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot understand the terms of {text!r}. Join them with + - * or :, put arithmetic in I(), "
            "and an unusual column name in `backticks`."
        ) from error
