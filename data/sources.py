"""Whatever a user passes as `data`, read once into `Text`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from .errors import UserError
from .files import MAX_LINE, read_lines
from .text import Text
from .tf_sources import TFDS_PREFIX, tfds_examples

_BLOCK = 8192  # records


def read_corpus(data: Any, encoding: str = "utf-8", fields: Sequence[str] = ()) -> Text:
    """Running text: one or more files, `tfds:NAME[:SPLIT]`, or an iterable or dataset of lines or of token lists."""
    paths = as_paths(data)
    text = Text(", ".join(paths) if paths else "the data")
    if not paths:
        append_corpus(text, as_records(data), fields)
    for path in paths:
        if path.startswith(TFDS_PREFIX):
            append_corpus(text, tfds_examples(path, fields, count=1), fields)
        else:
            _append_file(text, path, encoding, fold=True)
    return not_empty(text)


def read_pairs(data: Any, encoding: str = "utf-8", fields: Sequence[str] = ()) -> tuple[Text, Text]:
    """Parallel text: a source and a target file, `tfds:NAME[:SPLIT]`, or an iterable or dataset of pairs."""
    paths = as_paths(data)
    from_tfds = len(paths) == 1 and paths[0].startswith(TFDS_PREFIX)
    if paths and not from_tfds:
        return _read_parallel_files(paths, encoding)
    name = paths[0] if from_tfds else "the data"
    source, target = Text(name), Text(name)
    for block in _blocks(tfds_examples(name, fields, count=2) if from_tfds else as_records(data)):
        pairs = [_pick(record, fields, count=2) for record in block]
        source.append([pair[0] for pair in pairs])
        target.append([pair[1] for pair in pairs])
    return not_empty(source), target


def _read_parallel_files(paths: list[str], encoding: str) -> tuple[Text, Text]:
    if len(paths) != 2:
        raise UserError(f"parallel text is two files, SOURCE and TARGET, but got {len(paths)}: {', '.join(paths)}")
    source, target = map(Text, paths)
    for text in source, target:
        _append_file(text, text.name, encoding, fold=False)
    if len(source) != len(target):
        raise UserError(
            f"parallel files must be equally long: {source.name} has {len(source)} lines, "
            f"and {target.name} has {len(target)}"
        )
    return source, target


def _append_file(text: Text, path: str, encoding: str, fold: bool) -> None:
    before = len(text)
    for lines in read_lines(path, encoding, fold):
        text.append(lines)
    if len(text) == before:
        raise UserError(f"{path} is empty")


def append_corpus(text: Text, records: Iterable[Any], fields: Sequence[str]) -> None:
    for block in _blocks(records):
        lines = [_pick(record, fields, count=1)[0] if isinstance(record, Mapping) else record for record in block]
        tokens = not isinstance(lines[0], str | bytes)
        # Arrow would take a string among lists for a list of characters.
        if tokens and any(isinstance(line, str | bytes) for line in lines):
            raise UserError(f"{text.name} mixes lines with lists of tokens; give one or the other")
        text.append(lines, tokens)


def as_paths(data: Any) -> list[str]:
    """The files that `data` names, if any. A list of strings is text if one of them has a space and is no file."""

    def is_path(item: Any) -> bool:
        if isinstance(item, str):
            return len(item.split()) == 1 or os.path.exists(item)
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


def _blocks(records: Iterable[Any]) -> Iterator[list[Any]]:
    block, size = [], 0
    for record in records:
        block.append(record)
        size += len(record) if isinstance(record, Sized) else 0
        if len(block) == _BLOCK or size > MAX_LINE:
            yield block
            block, size = [], 0
    if block:
        yield block


def _pick(record: Any, fields: Sequence[str], count: int) -> Sequence[Any]:
    """The `count` parts of a record that are to be trained on."""
    if isinstance(record, Mapping):
        names = fields or (("text",) if count == 1 else ("source", "target"))
        if len(names) != count or not all(name in record for name in names):
            raise UserError(f"name {count} of the data's fields with --fields; it has {', '.join(map(str, record))}")
        return [record[name] for name in names]
    if not isinstance(record, tuple | list | np.ndarray) or len(record) != count:
        raise UserError(f"each item must be a (source, target) pair, as from zip(), but one is {record!r:.80}")
    return list(record)


def not_empty(text: Text) -> Text:
    if not len(text):
        raise UserError(f"{text.name} is empty")
    return text
