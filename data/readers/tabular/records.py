"""Records with named fields, from what is not a grid of cells: JSON, Parquet, TFDS, TFRecords and Python."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import pyarrow as pa

from ...errors import UserError
from ...io.bad_rows import BadRows
from ...io.files import format_suffix, parse_json_document
from ...io.nesting import parse_json
from ...io.text import Text
from .tfds import TFDS_PREFIX
from .tfrecords import is_tfrecord

type Numbered = Iterator[tuple[int, Any]]

_AS_WRITTEN = {"parse_int": str, "parse_float": str, "parse_constant": lambda _: None}
_ROWS_AT_ONCE = 1024


def has_records(path: str) -> bool:
    return path.startswith(TFDS_PREFIX) or is_tfrecord(path)


def json_lines(text: Text) -> Numbered:
    bad, count = BadRows(text.name), 0
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        count += 1
        try:
            record = parse_json(line, text.name, **_AS_WRITTEN)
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


def json_records(chunks: Iterable[bytes], name: str, encoding: str) -> list[Any]:
    """Of one JSON document: an array, an object that wraps one, SQuAD's articles, or a single record."""
    whole = parse_json_document(chunks, name, encoding, **_AS_WRITTEN)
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


def parquet_file(file: IO[bytes]) -> Any:
    import pyarrow.parquet as pq

    # With a buffer, a row group is not read whole.
    return pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def arrow_records(batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        for top in range(0, len(batch), _ROWS_AT_ONCE):
            yield from batch.slice(top, _ROWS_AT_ONCE).to_pylist()


def class_names(features: Any) -> dict[str, list[str]]:
    """Of the columns that Hugging Face `datasets` numbers, from its features as objects or as JSON."""
    described = features.items() if isinstance(features, Mapping) else ()
    names = {
        key: kind.get("names") if isinstance(kind, dict) else getattr(kind, "names", None) for key, kind in described
    }
    return {key: value for key, value in names.items() if isinstance(value, list)}


def with_class_names(records: Iterable[Any], classes: dict[str, list[str]]) -> Iterator[Any]:
    """A hidden label is stored as -1."""
    for record in records:
        for column, names in classes.items():
            if (number := record.get(column)) is not None:
                record[column] = names[number] if 0 <= number < len(names) else None
        yield record
