"""Inputs for a trained model: the lines of a file, or the rows of a table."""

from collections.abc import Iterator, Sequence

from ..errors import UserError
from ..io.files import read_lines
from ..io.text import in_blocks
from .tabular.columns import Schema
from .tabular.rows import Rows
from .tabular.tables import is_table
from .tabular.values import as_text


def read_inputs(
    path: str | None, schema: Schema, encoding: str, fields: Sequence[str]
) -> Iterator[list[str]] | Iterator[list[str | tuple[str, ...]]]:
    """Blocks of texts or of pairs, with one for each line or row. `path` is None for standard input."""
    rows = Rows(schema, encoding, fields, every_row=True)
    if path is None or not (is_table(path) or rows.asked):
        if rows.asked:
            raise UserError("--fields is for a table; name it with --input")
        return read_lines(path, encoding)
    found = ([as_text(value, where) for value in values] for where, values in rows.of_paths([path]))
    return in_blocks(texts[0] if len(texts) == 1 else tuple(texts) for texts in found)
