"""Whatever a user passes as `data`, read once into `Text`."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import UserError
from ..io.files import read_lines
from ..io.paths import GCS_PREFIX
from ..io.text import Text, in_blocks
from ..scripts import has_unspaced_script
from .tabular.columns import recording_columns
from .tabular.rows import Rows
from .tabular.schemas import CORPUS
from .tabular.tables import is_frame, is_table
from .tabular.tfds import TFDS_PREFIX
from .tabular.values import as_text, is_missing


@recording_columns()
def read_corpus(data: Any, encoding: str = "utf-8", fields: Sequence[str] = ()) -> Text:
    """Running text: files, tables, `tfds:NAME[:SPLIT]`, or an iterable or dataset of lines or of token lists."""
    paths, rows = as_paths(data), Rows(CORPUS, encoding, fields)
    text = Text(", ".join(paths) if paths else "the data")
    if not paths:
        append_corpus(text, (item if where is None else as_line(item[0]) for where, item in rows.of_objects(data)))
    for path in paths:
        if found := rows.of_paths([path]) if is_table(path) else rows.of_plain_file(path):
            append_corpus(text, (as_text(value, where) for where, (value,) in found))
        else:
            append_file(text, path, encoding, fold=True)
    return not_empty(text)


def as_line(value: Any) -> Any:
    """Of a record in memory, where a list is a list of tokens."""
    return as_text(value, "the data") if is_missing(value) or isinstance(value, int | float) else value


def append_file(text: Text, path: str, encoding: str, fold: bool) -> None:
    before = len(text)
    for lines in read_lines(path, encoding, fold):
        text.append(lines)
    if len(text) == before:
        raise UserError(f"{path} is empty")


def append_corpus(text: Text, items: Iterable[Any]) -> None:
    for lines in in_blocks(items):
        tokens = not isinstance(lines[0], str | bytes)
        # Arrow would take a string among lists for a list of characters.
        if tokens and any(isinstance(line, str | bytes) for line in lines):
            raise UserError(f"{text.name} mixes lines with lists of tokens; give one or the other")
        text.append(lines, tokens)


def as_paths(data: Any) -> list[str]:
    """The files that `data` names, if any. A list of strings is text if one is a phrase and is no file."""

    def is_path(item: Any) -> bool:
        if isinstance(item, str):
            phrase = len(item.split()) != 1 or (has_unspaced_script(item) and not re.search(r"/|\.[a-z]\w*$", item))
            return not phrase or item.startswith((GCS_PREFIX, TFDS_PREFIX)) or os.path.exists(item)
        return isinstance(item, os.PathLike)

    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    return [os.fspath(item) for item in data] if isinstance(data, list | tuple) and all(map(is_path, data)) else []


def as_strings(lines: Iterable[str]) -> list[str]:
    """The inputs of a trained model. One string by itself would otherwise be taken for many of one character."""
    texts = [] if isinstance(lines, str) else list(lines)
    if isinstance(lines, str) or is_frame(lines) or not all(isinstance(text, str) for text in texts):
        raise UserError("give a list of strings, one for each input")
    return texts


def not_empty(text: Text) -> Text:
    if not len(text):
        raise UserError(f"{text.name} is empty")
    return text
