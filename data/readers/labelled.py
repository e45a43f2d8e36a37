"""Texts, or pairs of texts, with labels. Labels stay text."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import Any, NamedTuple

from ..errors import UserError
from ..io.folders import files_in, is_collection
from ..io.text import Text
from .records import TEXT_NAMES, as_name, as_text, has_records, read_records
from .sources import as_paths, as_records, in_blocks, not_empty
from .tables import Column, is_table, pick, spool, table_rows

_LABEL_NAMES = "label", "class", "category", "sentiment", "target", "score"
_COLUMNS = [
    Column(["sentence1", "#1 string", "question1", "premise", "sentence A", "text1", "text A", "question"], False),
    Column(["sentence2", "#2 string", "question2", "hypothesis", "sentence B", "text2", "text B"], False),
    Column([*TEXT_NAMES, "description", "message", "comment", "tweet"], False, first_wins=True),
    Column([*_LABEL_NAMES, "gold label", "label-coarse", "quality", "is duplicate"], first_wins=True),
]
# fastText's prefix, a number, or TREC's COARSE:fine, of which the coarse class is taken.
_LABEL_FIRST = re.compile(r"\s*(?:__label__(\S+)|(-?\d+)|([A-Z]+):[a-z]+)(?:\s+|$)(.*)", re.DOTALL)
# CoLA has no header: a source, the label, the author's own mark, and the sentence.
_COLA = re.compile(r"\S+\t[01]\t[^\t]{0,4}\t[^\t]+")

Row = tuple[str, Sequence[Any], Any]
"""Where it is, its one or two texts, and its label."""


class Labelled(NamedTuple):
    parts: list[Text]
    """One for single texts, and two for pairs."""
    labels: list[str]

    @property
    def name(self) -> str:
        return self.parts[0].name

    def inputs(self) -> list[Any]:
        return list(self.parts[0] if len(self.parts) == 1 else zip(*self.parts, strict=True))


def read_labelled(data: Any, encoding: str = "utf-8", fields: Sequence[str] = ()) -> Labelled:
    """`fields` are the text's column, or the two of a pair, and then the label's."""
    if len(fields) not in (0, 2, 3):
        raise UserError("--fields takes the text's column, or the two of a pair, and then the label's")
    paths, columns = as_paths(data), [Column([name]) for name in fields] or _COLUMNS
    name = ", ".join(paths) or "the data"
    rows = _from_paths(paths, columns, encoding) if paths else _from_records(as_records(data), columns, name)
    parts: list[Text] = []
    labels: list[str] = []
    for block in in_blocks(rows):
        parts = parts or [Text(name) for _ in block[0][1]]
        for where, texts, label in block:
            labels.append("" if label is None else as_name(label, where).strip())
            if not labels[-1]:
                raise UserError(f"{where}: the label is blank")
            if len(texts) != len(parts):
                raise UserError(f"{where}: single texts and pairs are mixed")
        for index, part in enumerate(parts):
            part.append([texts[index] for _, texts, _ in block])
    not_empty(parts[0] if parts else Text(name))
    return Labelled(parts, labels)


def _from_records(records: Iterable[Any], columns: list[Column], name: str) -> Iterator[Row]:
    for record in records:
        if isinstance(record, Mapping):
            yield _row(name, pick(record, columns, name))
        elif isinstance(record, tuple | list) and len(record) in (2, 3):
            yield name, record[:-1], record[-1]
        else:
            raise UserError(f"each item must be (text, label) or (text, text, label), but one is {record!r:.80}")


def _row(where: str, values: list[Any]) -> Row:
    if not (texts := [value for value in values[:-1] if value is not None][:2]):
        raise UserError(f"{where}: no column has a usual name for text; name yours with --fields TEXT LABEL")
    return where, texts, values[-1]


def _from_paths(paths: list[str], columns: list[Column], encoding: str) -> Iterator[Row]:
    for path, own_label in zip(paths, _names_apart(paths), strict=True):
        if has_records(path):
            for where, texts, label in _from_records(read_records(path), columns, path):
                yield where, [as_text(text, where) for text in texts], label
        elif is_collection(path):
            yield from _from_collection(path, own_label, encoding)
        else:
            yield from _from_file(spool(path, encoding), columns, own_label)


def _from_file(text: Text, columns: list[Column], own_label: str | None) -> Iterator[Row]:
    def lines() -> Iterator[tuple[str, str]]:
        return ((f"{text.name}, line {number}", line) for number, line in enumerate(text, 1) if line.strip())

    if columns is _COLUMNS and not is_table(text.name) and all(_LABEL_FIRST.match(line) for _, line in lines()):
        for where, line in lines():
            *kinds, rest = _LABEL_FIRST.match(line).groups()  # type: ignore[union-attr]
            if rest.startswith("__label__"):
                raise UserError(f"{where}: it has several labels, and a classifier here takes one")
            yield where, [rest.strip()], next(filter(None, kinds))
    elif next(lines())[1].startswith("__label__"):
        where = next(where for where, line in lines() if not _LABEL_FIRST.match(line))
        raise UserError(f"{where}: it does not start with __label__, as the first line does")
    elif own_label and columns is _COLUMNS and not is_table(text.name) and "\t" not in next(lines())[1]:
        yield from ((where, [line], own_label) for where, line in lines())
    elif all(_COLA.fullmatch(line) for _, line in lines()):
        yield from ((where, [line.split("\t")[3]], line.split("\t")[1]) for where, line in lines())
    else:
        yield from (_row(f"{text.name}, line {number}", values) for number, values in table_rows(text, columns))


def _from_collection(path: str, own_label: str | None, encoding: str) -> Iterator[Row]:
    """Folders for classes hold a file for each text. Files for classes hold a line for each."""
    above, loose = set(), {}
    for name, text in files_in(path, encoding):
        folder = PurePath(name).parent
        if folder.name:
            above.add(folder.parent.as_posix())
            if len(above) > 1:
                raise UserError(f"{path} has class folders under both {' and '.join(sorted(above))}; name one of them")
            yield f"{path}/{name}", [text], folder.name
        elif own_label:
            yield f"{path}/{name}", [text], own_label
        else:
            loose[name] = text
    if loose and above:
        raise UserError(f"{path}/{next(iter(loose))} is in no class's folder; move it out")
    for (name, text), label in zip(loose.items(), _names_apart(list(loose)), strict=True):
        if label is None or is_table(name):
            raise UserError(f"{path} needs a folder or a plain file for each class; to read {name}, name that file")
        yield from ((f"{path}/{name}", [line], label) for line in text.split("\n") if line.strip())


def _names_apart(paths: list[str]) -> list[Any]:
    """What tells each path from the others: `pos` and `neg` for `reviews.pos.txt` and `reviews.neg.txt`."""
    if len(paths) < 2:
        return [None] * len(paths)
    pieces = [re.split(r"(?<=[./\\])|(?=[./\\])", os.path.abspath(path)) for path in paths]
    before, after = shared_length(pieces), shared_length([each[::-1] for each in pieces])
    return ["".join(each[before : len(each) - after]).strip("./\\") or None for each in pieces]


def shared_length(lists: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))))
