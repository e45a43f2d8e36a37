"""Tables that are grids of cells, with or without a header: CSV, TSV and Excel workbooks."""

import datetime
import logging
import re
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from ...errors import UserError
from ...io.bad_rows import BadRows
from ...io.compression import format_suffix
from ...io.paths import reading
from ...io.text import Text
from . import delimited
from .base import SAMPLE_ROWS, Delimited, NumberedRows, Recognizes, Sheet, Table
from .values import is_numeric, mean_words, words_in

log = logging.getLogger("lexax")

MAX_XLSX = 2**29  # bytes, unpacked
_ROWS_ABOVE_HEADER = 20
_FAULTY_NUMBER = re.compile(r"NA|(?i:n/a|nan|null|-?inf(inity)?)|#[A-Z/0]+[!?]?|\d+[.,]\d+\D*")


def delimited_table(text: Text, recognizes: Recognizes) -> Table:
    likeliest, lines = delimited.likeliest_separator(text.name, text), list(islice(text, _ROWS_ABOVE_HEADER))
    for above, line in enumerate(lines):
        for separator in sorted(delimited.SEPARATORS, key=lambda mark: (-line.count(mark), mark != ",")):
            cells = delimited.cells_of(line, separator)
            if recognizes(cells) and not (likeliest and len(cells) == 1):
                rows = delimited.rows_of(text, above + 1, separator, len(cells))
                layout = Delimited(text, above, separator, len(cells))
                return _grid(text.name, chain([(above + 1, cells)], rows), layout, header=True)
    # Excel's hint, comments and titles can come before the rows.
    separator = likeliest or ("," if format_suffix(text.name) == ".csv" else "\t")
    widths = [len(delimited.cells_of(line, separator)) for line in lines]
    # A quoted cell may go on over several lines.
    opens = [bool(re.search(rf'(^|{re.escape(separator)})"([^"]|"")*$', line[:10_000])) for line in lines]
    starts = (n for n, line in enumerate(lines) if (widths[n] > 1 or opens[n]) and not line.startswith(("sep=", "# ")))
    skip = next(starts, 0) if likeliest else 0
    if above_rows := [line for line in lines[:skip] if line.strip()]:
        log.info(f"{text.name}: taking what stands above line {skip + 1} for a title: {above_rows[0][:60]!r}")
    width = max(widths[skip:]) if opens[skip] else widths[skip]
    layout = Delimited(text, skip, separator, width if likeliest else 1)
    return _grid(text.name, delimited.rows_of(*layout), layout)


def workbook_table(name: str, file: IO[bytes], recognizes: Recognizes) -> Table:
    """Read the one sheet that has the wanted columns, or else the one sheet that is not empty."""
    import openpyxl

    with reading(name):
        if sum(info.file_size for info in zipfile.ZipFile(file).infolist()) > MAX_XLSX:
            raise UserError(f"{name} unpacks past the limit of {MAX_XLSX:,} bytes; save it as CSV")
        sheets = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some programs record them wrongly, and rows would be lost.
            rows = [(n, list(map(_cell_text, row))) for n, row in enumerate(sheet.iter_rows(values_only=True), 1)]
            if rows := [row for row in rows if any(row[1])]:
                width = max(len(cells) for _, cells in rows)
                sheets[sheet.title] = [(number, cells + [""] * (width - len(cells))) for number, cells in rows]
    headed = {
        title: rows[above:]
        for title, rows in sheets.items()
        for above in reversed(range(min(len(rows), _ROWS_ABOVE_HEADER)))
        if recognizes(rows[above][1])
    }
    if not (fitting := headed or sheets):
        raise UserError(f"{name} is empty")
    if len(fitting) > 1:
        raise UserError(f"{name} has the sheets {', '.join(map(repr, fitting))}; save the one to read by itself")
    ((title, rows),) = fitting.items()
    if len(sheets) > 1:
        log.info(f"{name}: reading the sheet {title!r}, and not {', '.join(repr(t) for t in sheets if t != title)}")
    return _grid(name, iter(rows), Sheet(title, rows[0][0]), header=bool(headed) or None)


def _cell_text(value: object) -> str:
    """As the cell would be saved in a CSV file."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


def _grid(
    name: str, rows: Iterator[tuple[int, list[str]]], layout: Delimited | Sheet, header: bool | None = None
) -> Table:
    """A table from rows of cells. If `header` is None, it guesses whether the first row is a header."""
    unit = "row" if isinstance(layout, Sheet) else "line"
    first: list[tuple[int, list[str]]] = []
    filled: list[tuple[int, list[str]]] = []
    for number, row in rows:
        first.append((number, row))
        if "".join(row).strip() and len(filled := [*filled, (number, row)]) > SAMPLE_ROWS:
            break
    if not filled:
        raise UserError(f"{name} is empty")
    (top, names), width = filled[0], len(filled[0][1])
    header = header or _is_header(names, [row for _, row in filled[1:] if len(row) == width])
    sample = [(row + [""] * width)[:width] for _, row in filled[bool(header) :]]

    def read(indices: list[int], every_row: bool) -> NumberedRows:
        bad, count, last, blanks = BadRows(name, most=0) if every_row else BadRows(name), 0, max(indices), list[int]()
        for number, row in chain((each for each in first if each[0] >= top + bool(header)), rows):
            if not "".join(row).strip():
                blanks += [number] * (every_row and (width == 1 or len(row) > 1))
                continue
            # Files that were joined end to end repeat their header.
            if header and width > 1 and row[1:] == names[1:] and row[0].removeprefix("\ufeff") == names[0]:
                continue
            count += 1
            if len(row) != width and (any(row[width:]) or len(row) <= last):
                bad.add(f"{name}, {unit} {number}: {len(row)} fields, where the first row has {width}", count)
                continue
            if blanks:
                yield from ((blank, [""] * len(indices)) for blank in blanks)
                blanks = []
            yield number, [row[index] for index in indices]
        bad.finish(count)

    return Table(
        name,
        names if header else [str(number + 1) for number in range(width)],
        sample,
        read,
        unit,
        header,
        layout=layout,
    )


def _is_header(first: list[str], others: list[list[str]]) -> bool | None:
    """Whether `first` looks unlike the rows below it. None if all cells are short words, so that nothing shows."""
    columns = [[row[index] for row in others if row[index].strip()] for index in range(len(first))]
    pairs = [(cell, column) for cell, column in zip(first, columns, strict=True) if column and cell.strip()]
    numbers = [is_numeric(cell) for cell, column in pairs if sum(map(is_numeric, column)) >= 0.9 * len(column)]
    if first == [str(number) for number in range(len(first))] and len(first) > 1:  # As pandas writes unnamed columns.
        return True
    if numbers:
        # A first row whose number is missing or mistyped is still a row.
        return not any(numbers) and not any(_FAULTY_NUMBER.fullmatch(cell.strip()) for cell, _ in pairs)
    if any(words_in(cell) > 2 or cell.rstrip().endswith((".", "!", "?", "。")) for cell in first):
        return False
    if any(cell in column for cell, column in pairs):
        return False
    few_kinds = any(len(set(column)) < len(column) / 4 for _, column in pairs)
    return (
        few_kinds
        or any(words_in(cell) <= 2 and mean_words(column) >= 3 * min(words_in(cell), 1.5) for cell, column in pairs)
        or None
    )
