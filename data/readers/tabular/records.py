"""Tables of records with named fields: JSON, Parquet, TFDS, TFRecords and Python objects."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import IO

import pyarrow as pa

from ...errors import UserError
from ...io.bad_rows import BadRows
from ...io.compression import format_suffix
from ...io.files import parse_json_document
from ...io.nesting import parse_json
from ...io.paths import reading
from ...io.text import Text
from ...types import Json
from .base import SAMPLE_ROWS, NumberedRows, Table, normalize_name
from .schemas import SPEAKER
from .tfds import TFDS_PREFIX
from .tfrecords import is_tfrecord

type Numbered = Iterator[tuple[int, Json]]

_ROWS_AT_ONCE = 1024
_ABSENT = object()


def has_records(path: str) -> bool:
    return path.startswith(TFDS_PREFIX) or is_tfrecord(path)


def json_lines(text: Text) -> Numbered:
    bad, count = BadRows(text.name), 0
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        count += 1
        try:
            record = parse_json(line, text.name, numbers_as_text=True)
        except json.JSONDecodeError as error:
            bad.add(f"{text.name}, line {number}: each line must be a whole JSON object ({error})", count)
            continue
        if isinstance(record, dict):
            yield number, record
        else:
            bad.add(f"{text.name}, line {number}: each line must be a JSON object, not {line[:40]}", count)
    bad.finish(count)


def is_json_lines(name: str, head: str) -> bool:
    """`head` is the start of a file of JSON. An array or an indented object is one document, whatever the suffix."""
    first, _, rest = head.lstrip().partition("\n")
    whole_object = first.startswith("{") and first.rstrip().endswith("}")
    return (whole_object and bool(rest.strip())) or (format_suffix(name) != ".json" and not first.startswith("["))


def json_records(chunks: Iterable[bytes], name: str, encoding: str, numbers_as_text: bool = True) -> list[Json]:
    """The records of one JSON document: an array, an object that wraps one, SQuAD's articles, or a single record."""
    whole = parse_json_document(chunks, name, encoding, numbers_as_text)
    if isinstance(whole, dict) and len(whole) > 1 and all(map(_holds_messages, whole.values())):
        return list(whole.values())  # Conversations by their ids, as Topical-Chat has them.
    if isinstance(whole, dict):
        arrays = [value for value in whole.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
        wrapped = len(arrays) == 1 and not any(isinstance(value, str) and " " in value for value in whole.values())
        whole = arrays[0] if wrapped or (arrays and arrays[0] is whole.get("data")) else [whole]
    if not isinstance(whole, list) or not all(isinstance(record, dict) for record in whole):
        raise UserError(f"{name} must hold an array of objects, or an object on each line")
    if not (whole and "paragraphs" in whole[0]):
        return whole
    try:
        paragraphs = [(article, paragraph) for article in whole for paragraph in article["paragraphs"]]
        return [
            {"title": article.get("title"), "context": paragraph["context"], **question}
            for article, paragraph in paragraphs
            for question in paragraph["qas"]
        ]
    except (LookupError, TypeError) as error:
        raise UserError(
            f"{name} is not in the SQuAD format, whose paragraphs have a context and qas ({error!r})"
        ) from None


def _holds_messages(record: Json) -> bool:
    lists = (value for value in record.values() if isinstance(value, list)) if isinstance(record, dict) else ()
    return any(turns and isinstance(turns[0], dict) and turns[0].keys() & SPEAKER for turns in lists)


def arrow_records(batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, object]]:
    for batch in batches:
        for top in range(0, len(batch), _ROWS_AT_ONCE):
            yield from batch.slice(top, _ROWS_AT_ONCE).to_pylist()


def class_names(features: object) -> dict[str, list[str]]:
    """The names of each column's classes, from the `features` of Hugging Face `datasets`, as objects or JSON."""
    described = features.items() if isinstance(features, Mapping) else ()

    def member(kind: object, name: str) -> object:
        return kind.get(name) if isinstance(kind, dict) else getattr(kind, name, None)

    # A list of classes, as for tags, has them in its `feature`.
    names = {key: member(member(kind, "feature") or kind, "names") for key, kind in described}
    return {key: value for key, value in names.items() if isinstance(value, list)}


def with_class_names(records: Iterable[Json], classes: dict[str, list[str]]) -> Iterator[object]:
    """Replace class numbers by their names. A hidden label is stored as -1, and becomes None."""
    for record in records:
        for column, names in classes.items():
            if isinstance(number := record.get(column), list):
                record[column] = [names[each] if 0 <= each < len(names) else None for each in number]
            elif number is not None:
                record[column] = names[number] if 0 <= number < len(names) else None
        yield record


def table_of_records(name: str, numbered: Numbered, unit: str, suggested: Sequence[str] = ()) -> Table:
    first = list(islice(numbered, SAMPLE_ROWS))
    if not first:
        raise UserError(f"{name} is empty")
    flat = [_flattened(record, name) for _, record in first]
    columns = list({normalize_name(key): key for row in reversed(flat) for key in reversed(row)}.values())[::-1]
    columns.sort(key=lambda key: list(flat[0]).index(key) if key in flat[0] else len(columns))

    def values(record: dict[str, object], wanted: list[str]) -> list[object]:
        by_name = {normalize_name(key): value for key, value in record.items()}
        # The fields of an empty list of objects are empty too.
        empty = {
            f"{key}/" for key, value in by_name.items() if value is None or (isinstance(value, list) and not value)
        }
        return [
            by_name.get(normalize_name(key), None if normalize_name(key).startswith(tuple(empty)) else _ABSENT)
            for key in wanted
        ]

    def read(indices: list[int], every_row: bool) -> NumberedRows:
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


def _flattened(record: object, name: str, prefix: str = "") -> dict[str, object]:
    """All fields, nested ones included. A list of objects gives one list for each of their fields."""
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


def parquet_table(name: str, file: IO[bytes]) -> Table:
    import pyarrow.parquet as pq

    with reading(name):
        parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)  # A row group is then not read whole.
        about = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        classes = class_names(about.get("info", {}).get("features"))

    def rows(columns: list[str] | None) -> Numbered:
        with reading(name):
            found = arrow_records(parquet.iter_batches(1024 if columns else SAMPLE_ROWS, columns=columns))
            yield from enumerate(with_class_names(found, classes), 1)

    def read(indices: list[int], every_row: bool) -> NumberedRows:
        wanted = [table.columns[index] for index in indices]
        stored = [top for top in parquet.schema_arrow.names if any(f"{key}/".startswith(f"{top}/") for key in wanted)]
        with file:
            narrow = table_of_records(name, rows(stored), "row")
            yield from narrow.read([narrow.columns.index(key) for key in wanted], every_row)

    table = table_of_records(name, rows(None), "row")
    table.read, table.ordered = read, True
    return table
