"""Telling a text's format from its first block."""

import codecs
import re

from fitonce.storage.errors import InputError
from fitonce.storage.text.grammar import Format
from fitonce.storage.text.libsvm import Libsvm, is_libsvm
from fitonce.storage.text.options import TextOptions


def is_blank(head: bytes) -> bool:
    return bool(re.fullmatch(rb"\s{0,4096}", head.removeprefix(codecs.BOM_UTF8)))


def format_of(head: bytes, file: str, options: TextOptions, earlier: Format | None = None) -> Format:
    """A later file of a table is read as the `earlier` ones are."""
    if earlier or options.format == "libsvm" or is_libsvm(head):
        return earlier or Libsvm()
    raise InputError(f"{file} is not a Parquet file. Convert it, or leave it out with a glob such as 'data/*.parquet'.")
