"""Opening a table. Files, data frames and datasets of every format become the same `Table`."""

import os
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa

from ...errors import UserError
from ...io.compression import chunks_of, decompressed, format_suffix
from ...io.files import check_json_size, decode_lines, open_raw, stored_size
from ...io.text import Text
from ...types import PathLike, Source
from . import grids, records
from .base import Recognizes, Table
from .records import table_of_records
from .tfds import TFDS_PREFIX, tfds_examples
from .tfrecords import is_tfrecord, tfrecord_examples

_JSON = ".jsonl", ".ndjson", ".json"


def is_table(path: PathLike) -> bool:
    suffixes = ".csv", ".tsv", ".parquet", ".xlsx", ".xlsm", *_JSON
    return format_suffix(path) in suffixes or records.has_records(os.fspath(path))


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
        return records.parquet_table(name, file)
    with file:
        if suffix in (".xlsx", ".xlsm"):
            return grids.workbook_table(name, file, recognizes)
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
    """Store a file's lines, so that they can be read more than once."""
    text = Text(name)
    for block in blocks:
        text.append(block)
    if not any(line.strip() for line in text):
        raise UserError(f"{name} is empty")
    return text


def table_of_text(text: Text, recognizes: Recognizes) -> Table:
    if format_suffix(text.name) in _JSON or next(line for line in text if line.strip()).lstrip().startswith("{"):
        return table_of_records(text.name, records.json_lines(text), "line")
    return grids.delimited_table(text, recognizes)


def is_frame(data: object) -> bool:
    """Whether `data` is a data frame or an Arrow table. Iterating over those does not give their rows."""
    return hasattr(data, "itertuples") or (hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"))


def records_in_memory(data: Any) -> Iterable[object]:
    """The rows of a data frame, an Arrow table or a dataset; or the items of any other iterable."""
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


def in_memory(data: Source) -> Table | Iterable[object]:
    """A table, if the items of `data` have named fields; or else the items."""
    items = iter(records_in_memory(data))
    first = list(islice(items, 1))
    if not (first and isinstance(first[0], Mapping)):
        return chain(first, items)
    table = table_of_records("the data", enumerate(chain(first, items), 1), "record")
    table.ordered = is_frame(data)
    return table
