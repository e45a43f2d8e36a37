"""Sources with their targets: parallel files, a table, JSON lines, TFDS, TFRecords or Python objects."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..io.compression import format_suffix
from ..io.files import read_lines
from ..io.folders import is_collection
from ..io.text import Text, in_blocks
from ..types import Source
from .sources import append_corpus, append_file, as_paths, not_empty
from .splits import Unordered
from .tabular.columns import recording_columns
from .tabular.delimited import likeliest_separator
from .tabular.records import has_records
from .tabular.rows import Rows
from .tabular.schemas import PAIRS
from .tabular.tables import is_table
from .tabular.values import strings_in
from .tokenized import open_tokenized

type Example = tuple[str, list[str]]


class Examples(NamedTuple):
    name: str
    items: Iterable[Example]
    """Each source, with one or more targets."""

    def as_pairs(self) -> tuple[Text, Text]:
        """A source is repeated for each of its targets."""
        sources, targets = Text(self.name), Text(self.name)
        for block in in_blocks((source, target) for source, several in self.items for target in several):
            sources.append([source for source, _ in block])
            targets.append([target for _, target in block])
        return not_empty(sources), targets


@recording_columns()
def read_pairs(data: Source, encoding: str = "utf-8", fields: Sequence[str] = ()) -> tuple[Text, Text]:
    """Parallel text. The last of `fields` is the target, and those before it are joined into the source."""
    if isinstance(data, tuple) and [type(side) for side in data] == [Text, Text]:
        return data
    if tokenized := open_tokenized(data, "pairs"):
        source, target = tokenized[1]
        return source, target
    paths = as_paths(data)
    if not _are_parallel_files(data, paths, Rows(PAIRS, encoding, fields)):
        return read_examples(data, encoding, fields).as_pairs()
    if len(paths) > 2:
        raise _not_parallel(paths)
    source, target = _read_parallel_files(paths, encoding)
    return source, target


def read_examples(data: Source, encoding: str = "utf-8", fields: Sequence[str] = ()) -> Examples:
    """Like `read_pairs`, with several references: more files after SOURCE TARGET, or a list in the target's field."""
    if len(fields) == 1:
        raise UserError("--fields takes the source's fields, and then the target's")
    paths, rows = as_paths(data), Rows(PAIRS, encoding, fields)
    if _are_parallel_files(data, paths, rows):
        lines = zip(*_read_parallel_files(paths, encoding), strict=True)
        return Examples(paths[0], ((source, targets) for source, *targets in lines))
    name = ", ".join(paths) or "the data"

    def examples() -> Iterator[Example]:
        for where, item in rows.of_source(data, paths):
            if not isinstance(item, tuple | list | np.ndarray) or len(item) not in (2, len(fields) or 2):
                raise UserError(f"each item must be a (source, target) pair, as from zip(), but one is {item!r:.80}")
            source = " ".join(text for part in item[:-1] for text in strings_in(part, where or name))
            yield source, strings_in(item[-1], where or name) or [""]

    return Examples(name, examples())


def _are_parallel_files(data: Source, paths: list[str], rows: Rows) -> bool:
    if not paths or any(has_records(path) or is_collection(path) for path in paths):
        return False
    if len(paths) == 1:
        if not (rows.asked or is_table(paths[0]) or not os.path.isfile(paths[0]) or _has_columns(paths[0], rows)):
            raise _not_parallel(paths)
        return False
    if all(map(is_table, paths)):
        # Two columns, each saved from a spreadsheet by itself, have a table's suffix and no header.
        if rows.asked or format_suffix(paths[0]) not in (".csv", ".tsv") or _has_columns(paths[0], rows):
            return False
    elif all(os.path.isfile(path) and _starts_with_tabs(path, rows) for path in paths):
        return False
    if isinstance(data, Unordered):
        raise UserError(f"either of {' and '.join(paths[:2])} could be the source; name the source, then the target")
    return True


def _has_columns(path: str, rows: Rows) -> bool:
    return bool(likeliest_separator(path, next(read_lines(path, rows.encoding), [])))


def _starts_with_tabs(path: str, rows: Rows) -> bool:
    return {"\t" in line.strip() for line in next(read_lines(path, rows.encoding), [])[:200] if line} == {True}


def _not_parallel(paths: list[str]) -> UserError:
    return UserError(
        f"parallel text is two files, SOURCE and TARGET, or a table, but got {len(paths)}: {', '.join(paths)}"
    )


def _read_parallel_files(paths: list[str], encoding: str) -> list[Text]:
    texts = list(map(Text, paths))
    for text in texts:
        append_file(text, text.name, encoding, fold=False)
    if not (others := [text for text in texts if len(text) != len(texts[0])]):
        return texts
    # An editor may leave blank lines at the end of one file.
    ends = {max((number for number, line in enumerate(text, 1) if line.strip()), default=0) for text in texts}
    if len(ends) > 1 or ends == {0}:
        raise UserError(
            f"parallel files must be equally long: {texts[0].name} has {len(texts[0])} lines, "
            f"and {others[0].name} has {len(others[0])}"
        )
    trimmed = list(map(Text, paths))
    for short, text in zip(trimmed, texts, strict=True):
        append_corpus(short, islice(text, max(ends)))
    return trimmed
