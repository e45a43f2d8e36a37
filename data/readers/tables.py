"""CSV, TSV and JSON lines, read by the names of their columns. Every value stays text."""

import csv
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UserError
from ..io.files import MAX_LINE, read_lines
from ..io.nesting import parse_json
from ..io.text import Text

_SEPARATORS = "\t,;|"
_ROWS_ABOVE_HEADER = 20


class Column(NamedTuple):
    names: Sequence[str]
    """Any of these, in any letter case and spacing. A nested field is `outer/inner` or `outer.inner`."""
    required: bool = True
    first_wins: bool = False
    """Whether the first name settles it when others are present too."""
    lists: bool = False
    """Whether JSON may have a list of strings here."""


class NoHeaderError(UserError):
    pass


def format_suffix(path: str | os.PathLike) -> str:
    """The suffix that says what a file holds, under any compression."""
    return Path(re.sub(r"\.(gz|xz|bz2|zst)$", "", os.fspath(path).lower())).suffix


def is_table(path: str | os.PathLike) -> bool:
    return format_suffix(path) in (".csv", ".tsv", ".jsonl", ".ndjson", ".json")


def read_table(path: str | os.PathLike, columns: Sequence[Column], encoding: str) -> Iterator[tuple[int, list[Any]]]:
    """Each row's line number, and its value for each of `columns`: None for an optional one that the table lacks."""
    return table_rows(spool(path, encoding), columns)


def spool(path: str | os.PathLike, encoding: str) -> Text:
    """A file's lines, to be read more than once."""
    text = Text(os.fspath(path))
    for block in read_lines(path, encoding):
        text.append(block)
    if not any(line.strip() for line in text):
        raise UserError(f"{path} is empty")
    return text


def table_rows(text: Text, columns: Sequence[Column]) -> Iterator[tuple[int, list[Any]]]:
    first = next(line for line in text if line.strip())
    is_json = first.lstrip().startswith("{") or format_suffix(text.name) in (".jsonl", ".ndjson", ".json")
    return _json_rows(text, columns) if is_json else _separated_rows(text, columns)


def pick(record: Mapping[Any, Any], columns: Sequence[Column], where: str) -> list[Any]:
    fields = list(_fields(record))
    indices = _find([name for name, _ in fields], columns, where)
    return [None if index is None else fields[index][1] for index in indices]


def _fields(record: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        yield f"{prefix}{key}", value
        if isinstance(value, Mapping):
            yield from _fields(value, f"{prefix}{key}/")


def _json_rows(text: Text, columns: Sequence[Column]) -> Iterator[tuple[int, list[Any]]]:
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        where = f"{text.name}, line {number}"
        try:
            record = parse_json(line, where, parse_int=str, parse_float=str)
        except ValueError as error:
            raise UserError(f"{where}: each line must be a whole JSON object ({error})") from None
        if not isinstance(record, dict):
            raise UserError(f"{where}: each line must be a JSON object, not a {type(record).__name__}")
        values = pick(record, columns, where)
        for value, column in zip(values, columns, strict=True):
            parts = value if column.lists and isinstance(value, list) else [value]
            if not all(isinstance(part, str) for part in parts) and (value is not None or column.required):
                raise UserError(f"{where}: {json.dumps(value)[:40]} stands where text should be")
        yield number, values


def _separated_rows(text: Text, columns: Sequence[Column]) -> Iterator[tuple[int, list[Any]]]:
    above, separator, header = _find_header(text, columns)
    indices = _find(header, columns, text.name)
    rows: Iterable[tuple[int, list[str]]]
    if separator == "\t" and not _uses_quotes(islice(text, above + 1, None), len(header)):
        rows = ((number, line.split("\t")) for number, line in enumerate(islice(text, above + 1, None), above + 2))
    else:
        rows = _quoted_rows(text, above + 1, separator)
    for number, row in rows:
        # Files that were joined end to end repeat their header.
        if not "".join(row).strip() or (len(row) > 1 and [row[0].removeprefix("\ufeff"), *row[1:]] == header):
            continue
        if any(row[len(header) :]) or len(row) <= max(index or 0 for index in indices):
            raise UserError(f"{text.name}, line {number}: {len(row)} fields, where the header has {len(header)}")
        yield number, [None if index is None else row[index] for index in indices]


def _uses_quotes(lines: Iterable[str], width: int) -> bool:
    """GLUE's TSV files take a quotation mark as a character, and spreadsheets' as quoting. This tells them apart."""
    quoted = re.compile(r'"([^"]|"")*"')
    as_spreadsheet, opened = True, False
    for line in filter(str.strip, lines):
        fields = line.split("\t")
        # A row of the wrong width after an open quotation mark means a quoted tab or line end.
        opened |= any(field.startswith('"') and field.count('"') % 2 for field in fields)
        if opened and len(fields) != width:
            return True
        as_spreadsheet &= all(quoted.fullmatch(field) for field in fields if '"' in field)
    return as_spreadsheet


def _quoted_rows(text: Text, skip: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), 16 * MAX_LINE))
    # `csv` takes a lone carriage return for a line's end, so it is hidden as a character that text cannot hold.
    lines = (line.replace("\r", "\0") + "\n" for line in islice(text, skip, None))
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    number = skip + 1
    try:
        for row in reader:
            yield number, [field.replace("\0", "\r") for field in row]
            number = skip + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{text.name}, line {number}: a quotation mark is out of place ({error})") from None


def _find_header(text: Text, columns: Sequence[Column]) -> tuple[int, str, list[str]]:
    """The first line that names the required columns, the separator that it uses, and its names."""
    widest: list[str] = []
    for above, line in enumerate(islice(text, _ROWS_ABOVE_HEADER)):
        for separator in sorted(_SEPARATORS, key=lambda mark: (-line.count(mark), mark != ",")):
            header = next(csv.reader([line[:10_000].replace("\r", "")], delimiter=separator, skipinitialspace=True), [])
            if all(_matches(header, column) for column in columns if column.required):
                return above, separator, header
            widest = widest if len(widest) > 1 else max(widest, header, key=len)
    raise _no_such_column(widest, columns, text.name)


def _find(header: list[str], columns: Sequence[Column], where: str) -> list[int | None]:
    matches = [_matches(header, column) for column in columns]
    for found, column in zip(matches, columns, strict=True):
        if not found and column.required:
            raise _no_such_column(header, columns, where)
        if len(found) > 1:
            raise UserError(f"{where} has both {header[found[0]]!r} and {header[found[1]]!r}; choose with --fields")
    return [found[0] if found else None for found in matches]


def _matches(header: list[str], column: Column) -> list[int]:
    names = set(map(_plain, column.names))
    if column.first_wins and _plain(column.names[0]) in map(_plain, header):
        names = {_plain(column.names[0])}
    return [index for index, name in enumerate(header) if _plain(name) in names]


@functools.lru_cache(1024)  # Every record repeats the same few names.
def _plain(name: str) -> str:
    return re.sub(r"[\s_#-]", "", name).replace(".", "/").casefold()


def _no_such_column(header: list[str], columns: Sequence[Column], where: str) -> NoHeaderError:
    wanted = " and ".join(repr(column.names[0]) for column in columns if column.required)
    found = ", ".join(repr(name[:30]) for name in header[:20])
    return NoHeaderError(f"{where}: looked for {wanted}, but the columns are {found}; name yours with --fields")
