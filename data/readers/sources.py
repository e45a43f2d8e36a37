"""Whatever a user passes as `data`, read once into `Text`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

from ..errors import UserError
from ..io.files import MAX_LINE, read_lines
from ..io.paths import GCS_PREFIX
from ..io.text import Text
from .records import TEXT_NAMES, as_text, has_records, read_records
from .tables import Column, pick
from .tf_sources import TFDS_PREFIX

_BLOCK = 8192  # records


def read_corpus(data: Any, encoding: str = "utf-8", fields: Sequence[str] = ()) -> Text:
    """Running text: files, TFRecords, `tfds:NAME[:SPLIT]`, or an iterable or dataset of lines or of token lists."""
    paths = as_paths(data)
    text = Text(", ".join(paths) if paths else "the data")
    if not paths:
        append_corpus(text, as_records(data), fields)
    for path in paths:
        if has_records(path):
            append_corpus(text, _record_lines(path, fields), fields)
        else:
            append_file(text, path, encoding, fold=True)
    return not_empty(text)


def _record_lines(path: str, fields: Sequence[str]) -> Iterator[str]:
    """Several `fields` are joined by spaces."""
    columns = [Column([name]) for name in fields] or [Column(TEXT_NAMES, first_wins=True)]
    for record in read_records(path):
        yield " ".join(as_text(value, path) for value in pick(record, columns, path))


def append_file(text: Text, path: str, encoding: str, fold: bool) -> None:
    before = len(text)
    for lines in read_lines(path, encoding, fold):
        text.append(lines)
    if len(text) == before:
        raise UserError(f"{path} is empty")


def append_corpus(text: Text, records: Iterable[Any], fields: Sequence[str]) -> None:
    for block in in_blocks(records):
        lines = [_text_of(record, fields) if isinstance(record, Mapping) else record for record in block]
        tokens = not isinstance(lines[0], str | bytes)
        # Arrow would take a string among lists for a list of characters.
        if tokens and any(isinstance(line, str | bytes) for line in lines):
            raise UserError(f"{text.name} mixes lines with lists of tokens; give one or the other")
        text.append(lines, tokens)


def as_paths(data: Any) -> list[str]:
    """The files that `data` names, if any. A list of strings is text if one of them has a space and is no file."""

    def is_path(item: Any) -> bool:
        if isinstance(item, str):
            return len(item.split()) == 1 or item.startswith((GCS_PREFIX, TFDS_PREFIX)) or os.path.exists(item)
        return isinstance(item, os.PathLike)

    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    return [os.fspath(item) for item in data] if isinstance(data, list | tuple) and all(map(is_path, data)) else []


def as_records(data: Any) -> Iterable[Any]:
    if hasattr(data, "as_numpy_iterator"):
        if data.cardinality() == -1:
            raise UserError("the dataset is endless; drop its repeat(), and set epochs instead")
        return data.as_numpy_iterator()
    if not isinstance(data, Iterable):
        raise UserError(f"data must be paths, tfds:NAME, an iterable or a tf.data.Dataset, not {type(data).__name__}")
    return data


def in_blocks(records: Iterable[Any]) -> Iterator[list[Any]]:
    block, size = [], 0
    for record in records:
        block.append(record)
        size += len(record) if isinstance(record, Sized) else 0
        if len(block) == _BLOCK or size > MAX_LINE:
            yield block
            block, size = [], 0
    if block:
        yield block


def _text_of(record: Mapping[str, Any], fields: Sequence[str]) -> Any:
    name, *others = fields or ["text"]
    if others or name not in record:
        raise UserError(f"name 1 of the data's fields with --fields; it has {', '.join(map(str, record))}")
    return record[name]


def as_strings(lines: Iterable[str]) -> list[str]:
    """The inputs of a trained model. One string by itself would otherwise be taken for many of one character."""
    texts = [] if isinstance(lines, str) else list(lines)
    if isinstance(lines, str) or not all(isinstance(text, str) for text in texts):
        raise UserError("give a list of strings, one for each input")
    return texts


def not_empty(text: Text) -> Text:
    if not len(text):
        raise UserError(f"{text.name} is empty")
    return text
