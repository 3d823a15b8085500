"""The algebra of terms (`a*b`, `- 1`, `(a + b)^2`), as formulaic does it, but bounded in time and memory.

formulaic parses, and its operators that can grow are replaced by ones that give the same terms in the same order.
Its own take nᵏ steps for a power, and n² for a sum.
"""

from collections.abc import Callable, Iterable
from itertools import accumulate, product
from math import comb
from typing import Any

from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import OrderedSet, Term

from fitonce.storage.errors import InputError
from fitonce.storage.limits import PRODUCTS, TERMS


def expand(algebra: str, text: str) -> list[list[str]]:
    """The factors of each term. `algebra` is the right side of `text`, with a plain name for each factor."""
    parser = DefaultFormulaParser(operator_resolver=_Bounded(f"The formula {text!r}"))
    try:
        if not algebra.strip():
            raise SyntaxError
        return [[factor.expr for factor in term.factors] for term in SimpleFormula.from_spec(algebra, parser=parser)]
    except InputError:
        raise
    except (FormulaicError, SyntaxError, TypeError, ValueError, LookupError, AttributeError) as error:
        raise InputError(
            f"Cannot understand the terms of {text!r}. Join them with + - * or :, put arithmetic in I(), "
            "and an unusual column name in `backticks`."
        ) from error


class _Bounded(DefaultOperatorResolver):  # type: ignore[misc]
    """Each operand is used once, so an operator may change it in place."""

    def __init__(self, subject: str) -> None:
        super().__init__()
        self._subject, self._products = subject, 0

    @property
    def operators(self) -> list[Any]:
        own: dict[str, Callable[[Any, Any], Any]] = {
            "+": self._sum,
            "-": self._difference,
            ":": self._product,
            "*": self._crossing,
            "/": self._nesting,
            "in": lambda nested, parents: self._nesting(parents, nested),
            "^": self._power,
            "**": self._power,
        }
        operators: list[Any] = super().operators
        for operator in operators:
            if operator.arity == 2 and (function := own.get(operator.symbol)):
                operator.to_terms = lambda left, right, context=None, function=function: function(left, right)
        return operators

    def _sum(self, left: Any, right: Iterable[Any]) -> Any:
        for term in right:
            left.values[term] = None
            TERMS.check(len(left) - 1, self._subject)  # One may be the intercept.
        return left

    def _difference(self, left: Any, right: Any) -> Any:
        for term in right:
            left.values.pop(term, None)
        return left

    def _product(self, left: Any, right: Any) -> Any:
        self._products += len(left) * len(right)
        PRODUCTS.check(self._products, self._subject)
        return self._sum(OrderedSet(), (one * other for one, other in product(left, right)))

    def _crossing(self, left: Any, right: Any) -> Any:
        products = self._product(left, right)
        return self._sum(self._sum(left, right), products)

    def _nesting(self, parents: Any, nested: Any) -> Any:
        if not parents:
            raise ValueError
        common = Term(factor for term in parents for factor in term.factors)
        return self._sum(parents, self._product([common], nested))

    def _power(self, base: Any, exponent: Any) -> Any:
        ((number,),) = (term.factors for term in exponent)
        if (degree := int(number.expr)) < 1:
            raise ValueError
        single = sum(len(term.factors) == 1 for term in base)
        for least in accumulate(comb(single, count) for count in range(1, min(degree, single) + 1)):
            TERMS.check(least - 1, self._subject)
        terms = base
        for _ in range(min(degree, len(base) + 1) - 1):  # A higher power has the same terms.
            terms = self._product(terms, base)
        return terms
