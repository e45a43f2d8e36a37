"""The one way into a table. Files, folders, archives, data frames and data sets all become the same records."""

import datetime
import functools
import json
import logging
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa

from ...errors import UserError
from ...io.bad_rows import BadRows
from ...io.files import check_json_size, chunks_of, decode_lines, decompressed, format_suffix, open_raw, stored_size
from ...io.paths import reading
from ...io.text import Text
from . import delimited, records
from .records import Numbered
from .tfds import TFDS_PREFIX, tfds_examples
from .tfrecords import is_tfrecord, tfrecord_examples
from .values import is_numeric, mean_words, words_in

log = logging.getLogger("lexax")

MAX_XLSX = 2**29  # bytes, unpacked
_SAMPLE, _ROWS_ABOVE_HEADER = 100, 20
_FAULTY_NUMBER = re.compile(r"NA|(?i:n/a|nan|null|-?inf(inity)?)|#[A-Z/0]+[!?]?|\d+[.,]\d+\D*")
_JSON = ".jsonl", ".ndjson", ".json"

type Recognizes = Callable[[list[str]], bool]
"""Whether a row of cells has the names of the columns that are wanted."""


@dataclass
class Table:
    name: str
    columns: list[str]
    """A nested field is `outer/inner`. Without a header they are the numbers from 1."""
    sample: list[list[Any]]
    """The first rows, whole."""
    read: Callable[[list[int], bool], Iterator[tuple[int, list[Any]]]]
    """`(columns, every_row) -> each row's number and values`, once. Without `every_row`, a few bad ones go."""
    unit: str = "line"
    header: bool | None = True
    """None if the first row could be a header or not. It is then read as a row."""
    ordered: bool = True
    """Whether someone chose the order of the columns."""
    suggested: Sequence[str] = ()
    """The source and the target, as the set's makers name them."""


def is_table(path: str | os.PathLike) -> bool:
    return format_suffix(path) in (".csv", ".tsv", ".parquet", ".xlsx", ".xlsm", *_JSON) or records.has_records(
        os.fspath(path)
    )


def open_table(path: str, encoding: str, recognizes: Recognizes) -> Table:
    """A file of any suffix is tried as delimited text."""
    if path.startswith(TFDS_PREFIX):
        examples, supervised = tfds_examples(path)
        return table_of_records(path, enumerate(examples, 1), "record", supervised)
    if is_tfrecord(path):
        return table_of_records(path, enumerate(tfrecord_examples(path), 1), "record")
    return table_of_file(path, open_raw(path), encoding, recognizes)


def table_of_file(name: str, file: IO[bytes], encoding: str, recognizes: Recognizes) -> Table:
    """The table closes `file` when it is done with it."""
    if not file.seekable() and format_suffix(name) in (".parquet", ".xlsx", ".xlsm"):
        raise UserError(f"{name} cannot be read from a pipe")
    if (suffix := format_suffix(name)) == ".parquet":
        return _parquet(name, file)
    with file:
        if suffix in (".xlsx", ".xlsm"):
            return _workbook(name, file, recognizes)
        size = stored_size(file)
        with decompressed(name, file) as content:
            chunks = chunks_of(content)
            chunks = chain([head := next(chunks, b"")], chunks)
            start = head.decode("utf-16" if b"\0" in head[:4] else "utf-8-sig", "replace")
            if suffix in _JSON and start.strip() and not records.is_json_lines(name, start):
                check_json_size(name, size)
                return table_of_records(name, enumerate(records.json_records(chunks, name, encoding), 1), "record")
            text = spool(name, decode_lines(chunks, name, encoding, fold=False))
    return table_of_text(text, recognizes)


def spool(name: str, blocks: Iterable[list[str]]) -> Text:
    """A file's lines, to be read more than once."""
    text = Text(name)
    for block in blocks:
        text.append(block)
    if not any(line.strip() for line in text):
        raise UserError(f"{name} is empty")
    return text


def table_of_text(text: Text, recognizes: Recognizes) -> Table:
    if format_suffix(text.name) in _JSON or next(line for line in text if line.strip()).lstrip().startswith("{"):
        return table_of_records(text.name, records.json_lines(text), "line")
    likeliest, lines = delimited.likeliest_separator(text.name, text), list(islice(text, _ROWS_ABOVE_HEADER))
    for above, line in enumerate(lines):
        for separator in sorted(delimited.SEPARATORS, key=lambda mark: (-line.count(mark), mark != ",")):
            cells = delimited.cells_of(line, separator)
            if recognizes(cells) and not (likeliest and len(cells) == 1):
                rows = delimited.rows_of(text, above + 1, separator, len(cells))
                return _grid(text.name, chain([(above + 1, cells)], rows), "line", header=True)
    # Excel's hint, comments and titles stand above the rows.
    separator = likeliest or ("," if format_suffix(text.name) == ".csv" else "\t")
    widths = [len(delimited.cells_of(line, separator)) for line in lines]
    # A quoted cell may go on over several lines.
    opens = [bool(re.search(rf'(^|{re.escape(separator)})"([^"]|"")*$', line[:10_000])) for line in lines]
    starts = (n for n, line in enumerate(lines) if (widths[n] > 1 or opens[n]) and not line.startswith(("sep=", "# ")))
    skip = next(starts, 0) if likeliest else 0
    if above_rows := [line for line in lines[:skip] if line.strip()]:
        log.info(f"{text.name}: taking what stands above line {skip + 1} for a title: {above_rows[0][:60]!r}")
    width = max(widths[skip:]) if opens[skip] else widths[skip]
    return _grid(text.name, delimited.rows_of(text, skip, separator, width if likeliest else 1), "line")


def is_frame(data: Any) -> bool:
    """Whether it is a table in memory that does not give its rows when it is iterated over."""
    return hasattr(data, "itertuples") or (hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"))


def records_in_memory(data: Any) -> Iterable[Any]:
    """The rows of a data frame, an Arrow table or a data set; or the items of any other iterable."""
    if hasattr(data, "itertuples"):
        return (dict(zip(data.columns, row, strict=True)) for row in data.itertuples(index=False, name=None))
    if is_frame(data):
        return records.arrow_records(pa.RecordBatchReader.from_stream(data))
    if hasattr(data, "as_numpy_iterator"):
        if data.cardinality() == -1:
            raise UserError("the dataset is endless; drop its repeat(), and set epochs instead")
        return data.as_numpy_iterator()
    if not isinstance(data, Iterable):
        raise UserError(f"data must be paths, tfds:NAME, an iterable or a tf.data.Dataset, not {type(data).__name__}")
    classes = records.class_names(getattr(data, "features", None))
    return records.with_class_names(data, classes) if classes else data


def in_memory(data: Any) -> Table | Iterable[Any]:
    """A table, if the items of `data` have named fields; or else the items."""
    items = iter(records_in_memory(data))
    first = list(islice(items, 1))
    if not (first and isinstance(first[0], Mapping)):
        return chain(first, items)
    table = table_of_records("the data", enumerate(chain(first, items), 1), "record")
    table.ordered = is_frame(data)
    return table


@functools.lru_cache(4096)  # Every record repeats the same few names.
def plain(name: Any) -> str:
    """Names match in any letter case and spacing, and a nested one is `outer/inner` or `outer.inner`."""
    return re.sub(r"[\s_#-]", "", str(name)).replace(".", "/").casefold()


def table_of_records(name: str, numbered: Numbered, unit: str, suggested: Sequence[str] = ()) -> Table:
    first = list(islice(numbered, _SAMPLE))
    if not first:
        raise UserError(f"{name} is empty")
    flat = [_flattened(record, name) for _, record in first]
    columns = list({plain(key): key for record in reversed(flat) for key in reversed(record)}.values())[::-1]
    columns.sort(key=lambda key: list(flat[0]).index(key) if key in flat[0] else len(columns))

    def values(record: dict[str, Any], wanted: list[str]) -> list[Any]:
        by_name = {plain(key): value for key, value in record.items()}
        # The fields of an empty list of objects are empty too.
        empty = {
            f"{key}/" for key, value in by_name.items() if value is None or (isinstance(value, list) and not value)
        }
        return [by_name.get(plain(key), None if plain(key).startswith(tuple(empty)) else _ABSENT) for key in wanted]

    def read(indices: list[int], every_row: bool) -> Iterator[tuple[int, list[Any]]]:
        wanted, count = [columns[index] for index in indices], 0
        bad = BadRows(name, most=0) if every_row else BadRows(name)
        for count, (number, record) in enumerate(chain(first, numbered), 1):
            try:
                row = [record[key] for key in wanted]
            except (KeyError, TypeError, IndexError):
                row = values(_flattened(record, name), wanted)
                if absent := [key for key, value in zip(wanted, row, strict=True) if value is _ABSENT]:
                    bad.add(f"{name}, {unit} {number}: it has no {absent[0]!r}", count)
                    continue
            yield number, row
        bad.finish(count)

    sample = [[None if value is _ABSENT else value for value in values(record, columns)] for record in flat]
    return Table(name, columns, sample, read, unit, ordered=False, suggested=suggested)


_ABSENT = object()


def _flattened(record: Any, name: str, prefix: str = "") -> dict[str, Any]:
    """Each field, and each field of a field. A list of objects has a list for each of their fields."""
    if not isinstance(record, Mapping):
        raise UserError(f"{name} mixes records with other items, such as {record!r:.60}")
    flat = {}
    for key, value in record.items():
        if isinstance(value, list) and value and all(isinstance(each, Mapping) for each in value):
            value = {inner: [each.get(inner) for each in value] for inner in value[0]}
        flat[f"{prefix}{key}"] = value
        if isinstance(value, Mapping):
            flat |= _flattened(value, name, f"{prefix}{key}/")
    return flat


def _parquet(name: str, file: IO[bytes]) -> Table:
    with reading(name):
        parquet = records.parquet_file(file)
        about = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        classes = records.class_names(about.get("info", {}).get("features"))

    def rows(columns: list[str] | None) -> Numbered:
        with reading(name):
            found = records.arrow_records(parquet.iter_batches(1024 if columns else _SAMPLE, columns=columns))
            yield from enumerate(records.with_class_names(found, classes), 1)

    def read(indices: list[int], every_row: bool) -> Iterator[tuple[int, list[Any]]]:
        wanted = [table.columns[index] for index in indices]
        stored = [top for top in parquet.schema_arrow.names if any(f"{key}/".startswith(f"{top}/") for key in wanted)]
        with file:
            narrow = table_of_records(name, rows(stored), "row")
            yield from narrow.read([narrow.columns.index(key) for key in wanted], every_row)

    table = table_of_records(name, rows(None), "row")
    table.read, table.ordered = read, True
    return table


def _workbook(name: str, file: IO[bytes], recognizes: Recognizes) -> Table:
    """Its one sheet that has the wanted columns, or else its one sheet that is not empty."""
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
    return _grid(name, iter(rows), "row", header=bool(headed) or None)


def _cell_text(value: Any) -> str:
    """As the cell would be saved in a CSV file."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


def _grid(name: str, rows: Iterator[tuple[int, list[str]]], unit: str, header: bool | None = None) -> Table:
    """From rows of cells. Unless `header` says so, their looks decide whether the first is one."""
    first: list[tuple[int, list[str]]] = []
    filled: list[tuple[int, list[str]]] = []
    for number, row in rows:
        first.append((number, row))
        if "".join(row).strip() and len(filled := [*filled, (number, row)]) > _SAMPLE:
            break
    if not filled:
        raise UserError(f"{name} is empty")
    (top, names), width = filled[0], len(filled[0][1])
    header = header or _is_header(names, [row for _, row in filled[1:] if len(row) == width])
    sample = [(row + [""] * width)[:width] for _, row in filled[bool(header) :]]

    def read(indices: list[int], every_row: bool) -> Iterator[tuple[int, list[Any]]]:
        bad, count, last, blanks = BadRows(name, most=0) if every_row else BadRows(name), 0, max(indices), 0
        for number, row in chain((each for each in first if each[0] >= top + bool(header)), rows):
            if not "".join(row).strip():
                blanks += every_row and (width == 1 or len(row) > 1)
                continue
            # Files that were joined end to end repeat their header.
            if header and width > 1 and row[1:] == names[1:] and row[0].removeprefix("\ufeff") == names[0]:
                continue
            count += 1
            if len(row) != width and (any(row[width:]) or len(row) <= last):
                bad.add(f"{name}, {unit} {number}: {len(row)} fields, where the first row has {width}", count)
                continue
            if blanks:
                yield from [(number, [""] * len(indices))] * blanks
                blanks = 0
            yield number, [row[index] for index in indices]
        bad.finish(count)

    return Table(name, names if header else [str(number + 1) for number in range(width)], sample, read, unit, header)


def _is_header(first: list[str], others: list[list[str]]) -> bool | None:
    """A header is unlike the rows below it. None if they are all short words."""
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
