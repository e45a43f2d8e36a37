"""Test sets for vectors: analogies, and pairs of words or sentences that people rated."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import UserError
from ..io.files import read_lines
from .records import as_name, as_text, has_records, read_records
from .tables import Column, NoHeaderError, pick, read_table

_COLUMNS = [
    Column(["sentence1", "sentence A", "word1", "text1"]),
    Column(["sentence2", "sentence B", "word2", "text2"]),
    Column(["score", "relatedness score", "similarity", "rating", "SimLex999", "Human (mean)"]),
]
# Only in records, as GLUE has them: the `label` of a table is more often a class beside the rating.
_RECORD_COLUMNS = [*_COLUMNS[:2], Column([*_COLUMNS[2].names, "label"])]


class Analogy(NamedTuple):
    words: list[str]
    section: str


class RatedPair(NamedTuple):
    first: str
    second: str
    rating: float


def read_ratings(
    path: str | os.PathLike, encoding: str = "utf-8", fields: Sequence[str] = ()
) -> list[Analogy] | list[RatedPair]:
    """Records or a table; lines of two items and a rating; or lines of four words, under `: section` lines."""
    if len(fields) not in (0, 3):
        raise UserError("--fields takes three columns: the first text, the second, and the rating")
    columns = [Column([name]) for name in fields]
    if has_records(os.fspath(path)):
        return list(_from_records(os.fspath(path), columns or _RECORD_COLUMNS))
    try:
        rows = list(read_table(path, columns or _COLUMNS, encoding))
    except NoHeaderError:
        if fields:
            raise
        return _read_without_header(path, encoding)
    if not rows:
        raise UserError(f"{path} has a header and no rows")
    return [_rated(f"{path}, line {number}", row) for number, row in rows]


def _from_records(path: str, columns: list[Column]) -> Iterator[RatedPair]:
    for number, record in enumerate(read_records(path), 1):
        where = f"{path}, record {number}"
        first, second, rating = pick(record, columns, where)
        yield _rated(where, [as_text(first, where), as_text(second, where), as_name(rating, where)])


def _read_without_header(path: str | os.PathLike, encoding: str) -> list[Analogy] | list[RatedPair]:
    rows, section = [], ""
    for number, line in enumerate((line.strip() for block in read_lines(path, encoding) for line in block), 1):
        if line.startswith(": "):
            section = line[2:]
        elif line and not line.startswith("# "):
            separator = next((mark for mark in "\t;," if line.count(mark) >= 2), None)
            rows.append((number, [part.strip() for part in line.split(separator)], section))
    if not rows:
        raise UserError(f"{path} has no analogies and no rated pairs")
    if len(rows[0][1]) != 4 or _number(rows[0][1][-1]) is not None:
        return [_rated(f"{path}, line {number}", row) for number, row, _ in rows]
    for number, row, _ in rows:
        if len(row) != 4 or _number(row[-1]) is not None:
            raise UserError(
                f"{path}, line {number}: an analogy has four words. For a table, name its columns with --fields"
            )
    return [Analogy(row, section) for _, row, section in rows]


def _rated(where: str, row: list[str]) -> RatedPair:
    if len(row) != 3 or not all(map(str.strip, row)) or (rating := _number(row[2])) is None:
        raise UserError(
            f"{where}: expected two texts and a rating such as 7.5, not {' | '.join(row)[:80]!r}. "
            "For a table, name its columns with --fields"
        )
    return RatedPair(row[0].strip(), row[1].strip(), rating)


def _number(text: str) -> float | None:
    # No rating is in the thousands, so a comma can only be a decimal one.
    return (
        float(text.replace(",", ".")) if re.fullmatch(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*", text) else None
    )
