"""Writing Excel workbooks."""

import datetime
from collections.abc import Iterable, Sequence
from typing import IO

import openpyxl
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell, WriteOnlyCell

from ..errors import UserError
from ..io.files import open_raw
from ..readers.tabular.base import Sheet, Table
from .cells import Results, flat

MAX_ROWS, _MAX_CHARACTERS = 2**20 - 1, 2**15 - 1


def extend_workbook(table: Table, layout: Sheet, names: Sequence[str], results: Results, out: IO[bytes]) -> None:
    """The other cells keep their types, formulas and styles, and the other sheets stay."""
    with open_raw(table.name) as file:
        book = openpyxl.load_workbook(file, rich_text=True)
    sheet = book[layout.title]
    # A formula that has not been computed reads as blank, so the table can be wider than it seemed.
    filled = [cell.column for row in sheet.iter_rows() for cell in row if cell.value is not None]
    first = max(*filled, *(merged.max_col for merged in sheet.merged_cells.ranges), 0) + 1
    for number, values in {**results, **({layout.top: names} if table.header else {})}.items():
        for column, value in enumerate(values, first):
            _filled(sheet.cell(number, column), value, number)
    book.save(out)


def write_workbook(rows: Iterable[Sequence[object]], out: IO[bytes]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    # openpyxl cannot close a sheet that fails half way, so every cell is checked first.
    for cells in [[_filled(WriteOnlyCell(sheet), value, n) for value in row] for n, row in enumerate(rows, 1)]:
        sheet.append(cells)
    book.save(out)


def _filled(cell: Cell, value: object, row: int) -> Cell:
    if isinstance(value, int) and abs(value) >= 10**15:  # Excel would round it.
        value = str(value)
    is_date = isinstance(value, datetime.date | datetime.time) and getattr(value, "tzinfo", None) is None
    if value is None or isinstance(value, int | float) or is_date:
        cell.value = value
        return cell
    text = ILLEGAL_CHARACTERS_RE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(flat(value)))
    if len(text) > _MAX_CHARACTERS:
        raise UserError(
            f"row {row} has over {_MAX_CHARACTERS:,} characters in a cell, which Excel cannot hold. Use .csv"
        )
    cell.value, cell.data_type = text, "s"
    if text.startswith(("=", "+", "-", "@")):  # Or it would become a formula when someone edits it.
        cell.quotePrefix = True
    return cell
