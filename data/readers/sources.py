"""Reading a `data` argument into a `Text`."""

import os
import re
from collections.abc import Iterable, Sequence

from ..errors import UserError
from ..io.files import read_lines
from ..io.paths import GCS_PREFIX
from ..io.text import Text, in_blocks
from ..scripts import has_unspaced_script
from ..types import Source
from .tabular.columns import recording_columns
from .tabular.rows import Rows
from .tabular.schemas import CORPUS
from .tabular.tables import is_frame, is_table
from .tabular.tfds import TFDS_PREFIX
from .tabular.tfrecords import is_tfrecord
from .tabular.values import as_text, is_missing


@recording_columns()
def read_corpus(data: Source, encoding: str = "utf-8", fields: Sequence[str] = ()) -> Text:
    """Running text: files, tables, `tfds:NAME[:SPLIT]`, or an iterable or dataset of lines or of token lists."""
    paths, rows = as_paths(data), Rows(CORPUS, encoding, fields)
    text = Text(", ".join(paths) if paths else "the data")
    if not paths:
        append_corpus(text, (item if where is None else as_line(item[0]) for where, item in rows.of_source(data)))
    for group in shard_groups(paths):
        if found := rows.of_paths(group) if is_table(path := group[0]) else rows.of_plain_file(path):
            append_corpus(text, (as_text(value, where) for where, (value,) in found))
        else:
            append_file(text, path, encoding, fold=True)
    return not_empty(text)


def shard_groups(paths: list[str]) -> list[list[str]]:
    """TFRecord shards form one group, so that they are read in parallel. Any other path is a group by itself."""
    return [paths] if paths and all(map(is_tfrecord, paths)) else [[path] for path in paths]


def as_line(value: object) -> object:
    """A field of an in-memory record as a line. A list stays a list of tokens."""
    return as_text(value, "the data") if is_missing(value) or isinstance(value, int | float) else value


def append_file(text: Text, path: str, encoding: str, fold: bool) -> None:
    before = len(text)
    for lines in read_lines(path, encoding, fold):
        text.append(lines)
    if len(text) == before:
        raise UserError(f"{path} is empty")


def append_corpus(text: Text, items: Iterable[object]) -> None:
    for lines in in_blocks(items):
        tokens = not isinstance(lines[0], str | bytes)
        # Arrow would take a string among lists for a list of characters.
        if tokens and any(isinstance(line, str | bytes) for line in lines):
            raise UserError(f"{text.name} mixes lines with lists of tokens; give one or the other")
        text.append(lines, tokens)


def as_paths(data: object) -> list[str]:
    """The files that `data` names, if any. A list of strings is text if one is a phrase and is no file."""

    def is_path(item: object) -> bool:
        if isinstance(item, str):
            phrase = len(item.split()) != 1 or (has_unspaced_script(item) and not re.search(r"/|\.[a-z]\w*$", item))
            return not phrase or item.startswith((GCS_PREFIX, TFDS_PREFIX)) or os.path.exists(item)
        return isinstance(item, os.PathLike)

    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    return [os.fspath(item) for item in data] if isinstance(data, list | tuple) and all(map(is_path, data)) else []


def as_strings(lines: Iterable[str]) -> list[str]:
    """Check a model's inputs. A single string is refused, since it would be read as a list of characters."""
    texts = [] if isinstance(lines, str) else list(lines)
    if isinstance(lines, str) or is_frame(lines) or not all(isinstance(text, str) for text in texts):
        raise UserError("give a list of strings, one for each input")
    return texts


def not_empty(text: Text) -> Text:
    if not len(text):
        raise UserError(f"{text.name} is empty")
    return text
