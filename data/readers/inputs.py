"""Inputs for a trained model: the lines of a file, or the rows of a table."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import UserError
from ..io.files import read_lines
from ..io.folders import is_collection
from ..io.text import in_blocks
from .tabular.base import Table
from .tabular.columns import Schema, read_columns
from .tabular.records import has_records
from .tabular.rows import Rows
from .tabular.tables import is_table
from .tabular.values import as_text

type Input = str | tuple[str, ...]


class AllInputs(NamedTuple):
    """The inputs of a job whose results are written beside them."""

    inputs: list[Input]
    numbers: list[int]
    """The line, the row or the record that each comes from."""
    table: Table | None
    """None for plain lines."""


def read_inputs(
    path: str | None, schema: Schema, encoding: str, fields: Sequence[str]
) -> Iterator[list[str]] | Iterator[list[str | tuple[str, ...]]]:
    """Blocks of texts or of pairs, with one for each line or row. `path` is None for standard input."""
    rows = Rows(schema, encoding, fields, every_row=True)
    if path is None or not (is_table(path) or rows.asked):
        if rows.asked:
            raise UserError("--fields is for a table; name it with --input")
        return read_lines(path, encoding)
    return in_blocks(_as_input(values, where) for where, values in rows.of_paths([path]))


def read_all_inputs(path: str | None, schema: Schema, encoding: str, fields: Sequence[str]) -> AllInputs:
    rows = Rows(schema, encoding, fields, every_row=True)
    if path is None or not (is_table(path) or rows.asked):
        lines: list[Input] = [line for block in read_inputs(path, schema, encoding, fields) for line in block]
        return AllInputs(lines, list(range(1, len(lines) + 1)), None)
    if has_records(path) or is_collection(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise UserError(f"--out copies a table from one file, and {path} is not one")
    table = rows.open(path)
    found = [(n, _as_input(row, f"{path}, {table.unit} {n}")) for n, row in read_columns(table, schema, fields, True)]
    return AllInputs([each for _, each in found], [number for number, _ in found], table)


def _as_input(values: Sequence[object], where: str) -> Input:
    texts = [as_text(value, where) for value in values]
    return texts[0] if len(texts) == 1 else tuple(texts)
