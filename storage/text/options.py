"""What a user can say about a text file, where the file itself leaves it open."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from fitonce.storage.errors import InputError, suggest

FORMATS = ("csv", "libsvm")
_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_MARKS = {".": ".", ",": ",", "point": ".", "dot": ".", "comma": ","}


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """Whatever is left out is found from each file."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None  # The line that names the columns, from 1. With 0, none does.
    na: Sequence[str] | None = None  # In place of the usual words for a missing value.
    text: Sequence[str] = ()  # Columns that are text, whatever they look like.

    def __post_init__(self) -> None:
        for name in ("format", "encoding", "delimiter", "decimal"):
            if not isinstance(getattr(self, name), str | None):
                raise InputError(f"{name} must be text, not a {type(getattr(self, name)).__name__}.")
        if self.format not in (None, *FORMATS):
            raise InputError(f"Unknown format {self.format!r}. {suggest(str(self.format), FORMATS)}")
        if not (self.header is None or (type(self.header) is int and self.header >= 0)):
            raise InputError(f"--header must be a line's number, or 0 if no line names columns, not {self.header!r}.")
        if self.decimal not in (None, *_MARKS):
            raise InputError(f"--decimal must be point or comma, not {self.decimal!r}.")
        settled = {
            "encoding": None if self.encoding is None else _encoding(self.encoding),
            "delimiter": None if self.delimiter is None else _delimiter(self.delimiter),
            "decimal": self.decimal and _MARKS[self.decimal],
            "na": None if self.na is None else _words(self.na, "na"),
            "text": _words(self.text, "text"),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    @property
    def given(self) -> dict[str, Any]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) != field.default}


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise InputError(f"Unknown encoding {name!r}. Name one such as utf-8, utf-16, cp1250 or shift-jis.") from None
    return codecs.lookup(name).name


def _delimiter(given: str) -> str:
    delimiter = _DELIMITERS.get(given.lower(), given)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter.isalnum() or delimiter in '"\r\n\0':
        raise InputError(f"--delimiter must be tab, space, or one ASCII sign such as ';', not {given!r}.")
    return delimiter


def _words(given: object, name: str) -> tuple[str, ...]:
    words = given.split(",") if isinstance(given, str) else given
    if not (isinstance(words, list | tuple | set | frozenset) and all(isinstance(word, str) for word in words)):
        raise InputError(f"{name} must be a list of texts, or one with commas between them, not {given!r}.")
    return tuple(sorted({word.strip() for word in words}))
