"""Adding cells to the rows of a CSV or TSV file. All that it held stays as it was written."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from ..io.files import bom_encoding, open_binary
from ..readers.tabular.base import Delimited, Table
from ..readers.tabular.delimited import is_quoted, rows_of
from .cells import Results, delimited_cell


def extended_lines(
    table: Table, layout: Delimited, encoding: str, names: Sequence[str], results: Results
) -> Iterator[str]:
    quoted, separator, width = is_quoted(*layout), layout.separator, len(table.columns)
    added = dict(results)
    # For each row's last line: the row's first line, and its number of cells.
    starts = [(number, len(row), bool("".join(row).strip())) for number, row in rows_of(*layout)]
    rows = {following[0] - 1: row for row, following in pairwise(chain(starts, [(len(layout.text) + 1, 0, False)]))}
    if table.header:
        added[next(number for number, _, filled in starts if filled)] = names
    for number, line in enumerate(_raw_lines(table.name, encoding, len(layout.text)), 1):
        if number not in rows or (values := added.get(rows[number][0])) is None:
            yield line
            continue
        content, count = line.removesuffix("\n").removesuffix("\r"), max(rows[number][1], 1)
        ending = line[len(content) :]
        if count > width:  # Those cells are empty.
            content = re.sub(rf'({re.escape(separator)} *("")?){{{count - width}}}$', "", content)
        cells = [*[""] * (width - count), *(delimited_cell(value, quoted) for value in values)]
        yield separator.join([content, *cells]) + ending


def _raw_lines(path: str, encoding: str, count: int) -> Iterator[str]:
    """With their line ends. A file that is not in UTF-8 gets a byte-order mark, so that Excel reads the copy right."""
    with open_binary(path) as file:
        content = file.read()
    encoding = codecs.lookup(bom_encoding(content[:4], encoding)).name
    text = content.decode(encoding)
    text = text if encoding == "utf-8" or text.startswith("\ufeff") else f"\ufeff{text}"
    return (
        io.StringIO(text, newline="") if "\n" not in text and count > 1 else iter(re.findall(r"[^\n]*\n|[^\n]+", text))
    )
