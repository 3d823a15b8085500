"""Expressions over columns, such as `log(x)` or `x > 15`: a fixed list of functions, never run as Python."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitonce.storage.errors import InputError, suggest


@dataclass(frozen=True)
class Column:
    name: str


@dataclass(frozen=True)
class Constant:
    value: float | str


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Expression", ...]


Expression = Column | Constant | Call

# name -> (arguments, function). Operators go by their symbols.
FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, getattr(np, name)) for name in ("abs", "ceil", "cos", "exp", "floor", "sin", "sqrt")},
    **{name: (1, getattr(np, name)) for name in ("log", "log10", "log1p", "log2")},
    "minimum": (2, np.minimum),
    "maximum": (2, np.maximum),
    "where": (3, lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))),
    "+": (2, np.add),
    "-": (2, np.subtract),
    "*": (2, np.multiply),
    "/": (2, np.divide),
    "//": (2, np.floor_divide),
    "%": (2, np.mod),
    "^": (2, np.power),
    "==": (2, np.equal),
    "!=": (2, np.not_equal),
    "<": (2, np.less),
    "<=": (2, np.less_equal),
    ">": (2, np.greater),
    ">=": (2, np.greater_equal),
    "&": (2, np.logical_and),
    "|": (2, np.logical_or),
    "!": (1, np.logical_not),
}
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
TRUTHS = (*COMPARISONS, "&", "|", "!")

_SYNONYMS = {
    "pmin": "minimum",
    "pmax": "maximum",
    "ifelse": "where",
    "ceiling": "ceil",
    "factor": "C",
    "as.factor": "C",
}
_OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "^"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.And: "&", ast.Or: "|"},
}
# Python's parser is handed the words, which bind as R's symbols do: more loosely than comparisons.
_SPELLINGS = {"^": "**", "&": " and ", "&&": " and ", "|": " or ", "||": " or ", "!": " not ", "~": " not "}
_WORDS = {"and": "and", "or": "or", "not": "not", "True": "1", "TRUE": "1", "False": "0", "FALSE": "0"}

STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
NAME = r"(?:`[^`]*`|(?:[^\W\d]|\.[^\W\d])[\w.]*)(?:\[[0-9]+\])?"
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"(?P<kept>{STRING}|{NUMBER}|!=)|(?P<name>{NAME})|(?P<symbol>&&?|\|\|?|[!~^])|(?P<bad>#)")


def parse_expression(text: str) -> Expression:
    """Parse one expression. `C(x)` is kept as a call, for the formula to interpret."""
    names: list[str] = []

    def translate(token: re.Match[str]) -> str:
        if token["bad"]:
            raise SyntaxError
        if token["name"] and token["name"] not in _WORDS:
            names.append(token["name"].replace("`", ""))
            return f"_{len(names) - 1}"
        return token["kept"] or _WORDS.get(token[0]) or _SPELLINGS[token[0]]

    try:
        return _convert(ast.parse(f"({_TOKEN.sub(translate, text)})", mode="eval").body, names, text)
    except (SyntaxError, OverflowError) as error:
        raise InputError(
            f"Cannot understand {text!r}. An expression may hold columns, numbers, quoted text, arithmetic, "
            "comparisons, & | ! and calls such as log(x). Put an unusual column name in `backticks`."
        ) from error
    except (RecursionError, MemoryError) as error:
        raise InputError(f"The expression that begins {text[:40]!r} is nested too deeply.") from error


def _convert(node: ast.AST, names: list[str], text: str) -> Expression:
    def call(function: str, *nodes: ast.AST) -> Call:
        return Call(function, tuple(_convert(child, names, text) for child in nodes))

    match node:
        case ast.Name(id=placeholder):
            return Column(names[int(placeholder[1:])])
        case ast.Constant(value=str() as value):
            return Constant(value)
        case ast.Constant(value=int() | float() as value):
            return Constant(float(value))
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _convert(operand, names, text)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return call("-", ast.Constant(0), operand)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return call("!", operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return call(_OPERATORS[type(op)], left, right)
        case ast.BoolOp(op=op, values=[*others, last]):
            return call(_OPERATORS[type(op)], others[0] if len(others) == 1 else ast.BoolOp(op, others), last)
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
            return call(_OPERATORS[type(op)], left, right)
        case ast.Compare(left=left, ops=[op, _, *_] as ops, comparators=[middle, *rest]):
            return call("&", ast.Compare(left, [op], [middle]), ast.Compare(middle, ops[1:], rest))
        case ast.Call(func=ast.Name(id=placeholder), args=arguments, keywords=keywords):
            function = _known_function(names[int(placeholder[1:])], len(arguments), bool(keywords), text)
            match call(function, *arguments):
                case Call("I", (inner,)):
                    return inner
                case Call("Q", (Constant(str() as name),)):
                    return Column(name)
                case Call(function) as converted if function != "Q":
                    return converted
    raise SyntaxError


def _known_function(written: str, arguments: int, has_keywords: bool, text: str) -> str:
    name = re.sub(r"^(np|numpy)\.", "", written)
    name = _SYNONYMS.get(name, name)
    counts = {"C": 1, "I": 1, "Q": 1} | {name: count for name, (count, _) in FUNCTIONS.items() if name.isalnum()}
    if name == "offset":
        raise InputError(f"An offset is an option, not a term: write --offset EXPRESSION in place of {text!r}.")
    if name not in counts:
        raise InputError(f"Unknown function {written}() in {text!r}. {suggest(name, counts)}")
    if arguments != counts[name] or has_keywords:
        raise InputError(f"In {text!r}, {written}() takes {counts[name]} plain argument(s) and no options.")
    return name


def display_name(text: str) -> str:
    """An expression spaced as formulaic names it: `I(x>1)` is `I(x > 1)`."""
    if re.fullmatch(NAME, text):
        return text.replace("`", "")
    names: list[str] = []

    def hide(token: re.Match[str]) -> str:
        if not token["name"] or token[0] in _WORDS:
            return token[0]
        names.append(token[0])
        return f"_{len(names) - 1}"

    try:
        spaced = ast.unparse(ast.parse(_TOKEN.sub(hide, text).strip(), mode="eval"))
    except SyntaxError:
        return text
    spaced = re.sub(rf"{STRING}|\b_([0-9]+)", lambda found: names[int(found[1])] if found[1] else found[0], spaced)
    # Python's spacing drops the brackets that Python does not need, and `^` may have needed them.
    return spaced if parse_expression(spaced) == parse_expression(text) else text


def columns_of(expression: Expression) -> Iterator[str]:
    """The columns that an expression reads, with repeats."""
    if isinstance(expression, Column):
        yield expression.name
    elif isinstance(expression, Call):
        for argument in expression.arguments:
            yield from columns_of(argument)
