"""What every table format is turned into."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...io.text import Text

type Recognizes = Callable[[list[str]], bool]
"""Whether a row of cells is a header that has the wanted columns."""
type NumberedRows = Iterator[tuple[int, Sequence[object]]]


class Delimited(NamedTuple):
    """Where a table is in a CSV or TSV file."""

    text: Text
    skip: int
    """The lines above it."""
    separator: str
    width: int


class Sheet(NamedTuple):
    """Where a table is in a workbook."""

    title: str
    top: int
    """The number of its first row."""


@dataclass
class Table:
    name: str
    columns: list[str]
    """A nested field is `outer/inner`. Without a header, the columns are numbered from 1."""
    sample: Sequence[Sequence[object]]
    """The first rows, with all their columns."""
    read: Callable[[list[int], bool], NumberedRows]
    """`read(columns, every_row)` yields the rows, once. Without `every_row`, it may skip a few bad ones."""
    unit: str = "line"
    header: bool | None = True
    """None if the first row may or may not be a header. It is then read as a row."""
    ordered: bool = True
    """Whether the order of the columns has a meaning."""
    suggested: Sequence[str] = ()
    """The source and target columns, if the dataset names them."""
    layout: Delimited | Sheet | None = None


SAMPLE_ROWS = 100


@functools.lru_cache(4096)  # Every record repeats the same few names.
def normalize_name(name: str) -> str:
    """Column names match in any letter case and spacing. `outer.inner` equals `outer/inner`."""
    return re.sub(r"[\s_#-]", "", name).replace(".", "/").casefold()
