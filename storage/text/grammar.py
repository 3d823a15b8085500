"""What a text format adds to lines: its columns, and how a piece is parsed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from fitonce.storage.errors import InputError, printable
from fitonce.storage.text.lines import Start, Syntax

_QUOTED_LETTERS = 40


@dataclass(frozen=True)
class Passage:
    """Whole records, and where they stand."""

    text: bytes
    file: str
    line: int
    syntax: Syntax
    has_gaps: bool = True

    def fault(self, row: int, cause: str) -> InputError:
        return InputError(f"Line {self.line + self.syntax.line_of(self.text, row):,} of {self.file} {cause}")


class Parser(Protocol):
    """Of some columns. It pickles without data."""

    @property
    def types(self) -> Mapping[str, pa.DataType]: ...

    @property
    def working_bytes(self) -> int:
        """The memory that parsing takes, for each byte of text."""

    def __call__(self, passage: Passage) -> dict[str, pa.Array]: ...


class Grammar(Protocol):
    """Of one file, as its first block tells it."""

    @property
    def syntax(self) -> Syntax: ...

    @property
    def start(self) -> Start: ...

    @property
    def names(self) -> Sequence[str]: ...


# For a column: passages to tell its type from, each with its file's grammar. Those taken first are the best sample.
Sampler = Callable[[], Iterator[tuple[Grammar, Passage]]]


class Format(Protocol):
    """Of all files of a table."""

    def grammar(self, head: bytes, file: str) -> Grammar: ...

    def type(self, column: str, sampler: Sampler) -> pa.DataType: ...

    def parser(self, grammar: Grammar, columns: Sequence[str], sampler: Sampler) -> Parser: ...


def first_unfit(values: pa.Array, dtype: pa.DataType) -> int:
    """The position of the first value that cannot be cast, of which there is one."""
    low, high = 0, len(values)
    while high - low > 1:
        middle, fits = (low + high) // 2, False
        with suppress(pa.ArrowInvalid):
            fits = values[low:middle].cast(dtype) is not None
        low, high = (middle, high) if fits else (low, middle)
    return low


def quoted(value: bytes | str) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return f"'{printable(text[:_QUOTED_LETTERS])}{'…' * (len(text) > _QUOTED_LETTERS)}'"
