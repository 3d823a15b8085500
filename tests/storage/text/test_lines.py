import csv
import io
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fitonce import InputError
from fitonce.storage.text.lines import Start, Syntax, pieces

SYNTAX = Syntax(b" ,", b",")
FIELDS = st.sampled_from(["", " ", "a", 'a"', 'a"b', '"a,b"', '"a\nb"', '"\r\n"', '"a""\n"""', '"a"b'])
LINES = st.tuples(st.lists(FIELDS, max_size=3).map(",".join), st.sampled_from(["\n", "\r\n", "\r"])).map("".join)


@given(st.lists(LINES, max_size=8).map("".join), st.integers(1, 30), st.integers(1, 2))
def test_rows_and_their_lines_are_those_of_pythons_reader_wherever_blocks_end(text, size, threads):
    reader, lines, line = csv.reader(io.StringIO(text, newline="")), [], 1
    for cells in reader:
        lines += [line] * any(cell.strip(" ") for cell in cells)
        line = reader.line_num + 1
    blocks = (text[start : start + size].encode() for start in range(0, len(text), size))
    found = list(pieces(blocks, SYNTAX, Start(0, 1), "f", threads=threads))
    assert [each.line + SYNTAX.line_of(bytes(each.text), row) for each in found for row in range(each.rows)] == lines
    assert all(text.encode().startswith(each.text, each.offset) for each in found)


def test_an_endless_line_is_refused_at_the_limit():
    with pytest.raises(InputError, match="Line 2 of f has more than 16,777,216 bytes"):
        list(pieces(itertools.chain([b"a\n"], itertools.repeat(b"x" * (1 << 22))), SYNTAX, Start(0, 1), "f"))
