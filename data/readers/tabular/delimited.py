"""The rows of a CSV or TSV file. Every value stays text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from ...errors import UserError
from ...io.compression import format_suffix
from ...io.files import MAX_LINE
from ...io.text import Text

SEPARATORS = "\t,;|"

type NumberedRow = tuple[int, list[str]]


def cells_of(line: str, separator: str) -> list[str]:
    """The cells of a single line, up to the length that a header could have."""
    return next(csv.reader([line[:10_000].replace("\r", "")], delimiter=separator, skipinitialspace=True), [])


def likeliest_separator(name: str, text: Iterable[str]) -> str | None:
    """The separator that splits most of the first rows into equally many cells, or None for a single column."""
    lines = list(islice((line for line in text if line.strip()), 200))
    named = {".csv": ",", ".tsv": "\t"}.get(format_suffix(name))
    # Commas are also punctuation, so they come last, and only in a file that is named as a table.
    for separator in "\t;|," if named else "\t":
        for quoting in (csv.QUOTE_NONE, csv.QUOTE_MINIMAL) if separator == "\t" else (csv.QUOTE_MINIMAL,):
            rows = csv.reader((line.replace("\r", "") for line in lines), delimiter=separator, quoting=quoting)
            with suppress(csv.Error, ValueError):
                ((width, count),) = (widths := Counter(map(len, rows))).most_common(1)
                if width > 1 and count >= 0.75 * widths.total():
                    return separator
    return None


def rows_of(text: Text, skip: int, separator: str, width: int) -> Iterator[NumberedRow]:
    """Each row after the first `skip` lines, with the number of the line that it starts on."""
    if not is_quoted(text, skip, separator, width):
        return ((number, line.split("\t")) for number, line in enumerate(islice(text, skip, None), skip + 1))
    return _quoted_rows(text, skip, separator)


def is_quoted(text: Text, skip: int, separator: str, width: int) -> bool:
    return separator != "\t" or _uses_quotes(islice(text, skip, None), width)


def _uses_quotes(lines: Iterable[str], width: int) -> bool:
    """GLUE's TSV files take a quotation mark as a character, and spreadsheets' as quoting. This tells them apart."""
    quoted = re.compile(r'"([^"]|"")*"')
    as_spreadsheet, opened, quotes = True, False, False
    for line in lines:
        if '"' in line:
            fields, quotes = line.split("\t"), True
            opened |= any(field.startswith('"') and field.count('"') % 2 for field in fields)
            as_spreadsheet &= all(quoted.fullmatch(field) for field in fields if '"' in field)
        # A row of the wrong width just after an open quotation mark means a quoted tab or line end.
        if opened and line.strip():
            if line.count("\t") + 1 != width:
                return True
            opened = '"' in line
    return as_spreadsheet and quotes


def _quoted_rows(text: Text, skip: int, separator: str) -> Iterator[NumberedRow]:
    csv.field_size_limit(max(csv.field_size_limit(), 16 * MAX_LINE))
    hidden = False

    def lines() -> Iterator[str]:
        nonlocal hidden
        for line in islice(text, skip, None):
            # `csv` takes a lone carriage return for a line's end, so it is hidden as a character that text cannot hold.
            if "\r" in line:
                hidden, line = True, line.replace("\r", "\0")
            yield line + "\n"

    reader, number = csv.reader(lines(), delimiter=separator, strict=True, skipinitialspace=True), skip + 1
    try:
        for row in reader:
            yield number, [field.replace("\0", "\r") for field in row] if hidden else row
            number = skip + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{text.name}, line {number}: a quotation mark is out of place ({error})") from None
