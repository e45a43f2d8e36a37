"""Test sets for vectors: analogies, and pairs of words or sentences that people rated."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..errors import UserError
from ..io.bad_rows import BadRows
from ..io.compression import format_suffix
from ..io.text import Text
from ..types import PathLike
from .tabular import delimited
from .tabular.rows import Rows
from .tabular.schemas import RATED
from .tabular.tables import is_table
from .tabular.values import as_name, as_text, is_numeric


class Analogy(NamedTuple):
    words: list[str]
    section: str


class RatedPair(NamedTuple):
    first: str
    second: str
    rating: float


def read_ratings(
    path: PathLike, encoding: str = "utf-8", fields: Sequence[str] = ()
) -> list[Analogy] | list[RatedPair]:
    """Records or a table; lines of two items and a rating; or lines of four words, under `: section` lines."""
    if len(fields) not in (0, 3):
        raise UserError("--fields takes three columns: the first text, the second, and the rating")
    path, rows = os.fspath(path), Rows(RATED, encoding, fields)
    if is_table(path) and format_suffix(path) not in (".csv", ".tsv"):
        table = rows.open(path)
    else:
        text = rows.lines(path)
        if not rows.asked and (found := _bare_lines(text)):
            return found
        table = rows.table_of(text)
    cells = (
        (where, [as_text(first, where), as_text(second, where), as_name(rating, where)])
        for where, (first, second, rating) in rows.of_table(table)
    )
    return _rated_pairs(path, cells)


def _bare_lines(text: Text) -> list[Analogy] | list[RatedPair]:
    """Read lines of four words, or of two items and a number. Empty for anything else, which is a table."""
    rows, section = [], ""
    for number, line in enumerate(map(str.strip, text), 1):
        if line.startswith(": "):
            section = line[2:]
        elif line and not line.startswith("# "):
            mark = next((mark for mark in "\t;," if line.count(mark) >= 2 and len(_cells(line, mark)) > 2), None)
            rows.append((f"{text.name}, line {number}", [cell.strip() for cell in _cells(line, mark)], section))
            if len(rows) == 2 and not _is_bare(rows[0][1], rows[1][1]):
                return []
    if not rows:
        raise UserError(f"{text.name} has no analogies and no rated pairs")
    if not _is_bare(rows[0][1], rows[-1][1] if len(rows) == 1 else rows[1][1]):
        return []
    if len(rows[0][1]) == 3:
        return _rated_pairs(text.name, ((where, row) for where, row, _ in rows))
    for where, row, _ in rows:
        if len(row) != 4 or is_numeric(row[-1]):
            raise UserError(f"{where}: an analogy has four words. For a table, name its columns with --fields")
    return [Analogy(row, section) for _, row, section in rows]


def _cells(line: str, mark: str | None) -> list[str]:
    return delimited.cells_of(line, mark) if mark in (",", ";") else line.split(mark)


def _is_bare(first: list[str], second: list[str]) -> bool:
    if len(first) == 3:
        return is_numeric(first[2])
    return len(first) == 4 and not any(map(is_numeric, first[-1:] + second))


def _rated_pairs(name: str, rows: Iterable[tuple[str, list[str]]]) -> list[RatedPair]:
    pairs, bad = [], BadRows(name)
    for where, row in rows:
        if len(row) == 3 and all(map(str.strip, row)) and is_numeric(row[2]):
            # No rating is in the thousands, so a comma can only be a decimal one.
            pairs.append(RatedPair(row[0].strip(), row[1].strip(), float(row[2].replace(",", "."))))
        else:
            bad.add(
                f"{where}: expected two texts and a rating such as 7.5, not {' | '.join(row)[:80]!r}. "
                "For a table, name its columns with --fields"
            )
    bad.finish(len(pairs) + bad.count)
    if not pairs:
        raise UserError(f"{name} has a header and no rows")
    return pairs
