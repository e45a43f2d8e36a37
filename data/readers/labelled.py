"""Texts, or pairs of texts, with labels. Labels stay text."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..io.bad_rows import BadRows
from ..io.compression import format_suffix
from ..io.folders import is_collection, read_each, text_of
from ..io.text import Text, in_blocks
from ..types import Source
from .label_sets import as_label_sets
from .sources import as_paths, not_empty
from .tabular.columns import or_previous_fields, recording_columns
from .tabular.records import has_records
from .tabular.rows import Row, Rows, contents
from .tabular.schemas import LABELLED
from .tabular.tables import is_table
from .tabular.values import as_name, as_text

log = logging.getLogger("lexax")

# fastText's prefix, a number, or TREC's COARSE:fine, of which the coarse class is taken.
_LABEL_FIRST = re.compile(r"\s*(?:__label__(\S*[^\s,])(?: ?,)?|(-?\d+)|([A-Z]+):[a-z]+)(?:\s+|$)(.*)", re.DOTALL)
_PREFIXED = r"__label__(\S+?)(?: ?,)?(?:\s+|$|(?=__label__))"
# CoLA has no header: a source, the label, the author's own mark, and the sentence.
_COLA = re.compile(r"\S+\t[01]\t[^\t]{0,4}\t[^\t]+")

_MAX_UNLABELLED = 0.5
_NO_LABEL = "-", "-1", "nan", "NaN", "NA", "N/A", "#N/A", "NULL", "null"


class Labelled(NamedTuple):
    parts: list[Text]
    """One for single texts, and two for pairs."""
    labels: list[str]

    @property
    def name(self) -> str:
        return self.parts[0].name

    def inputs(self) -> list[str] | list[tuple[str, str]]:
        return list(self.parts[0]) if len(self.parts) == 1 else list(zip(self.parts[0], self.parts[1], strict=True))

    def fingerprints(self) -> np.ndarray:
        """A hash of each example's texts, to find duplicates."""
        first, *others = (part.fingerprints() for part in self.parts)
        return first * np.uint64(31) + others[0] if others else first


@recording_columns()
def read_labelled(
    data: Source, encoding: str = "utf-8", fields: Sequence[str] = (), several: bool | None = False
) -> Labelled:
    """`fields` are the text's column, or the two of a pair, and then the label's. Unlabelled rows are left out.

    With `several`, each label is a `LabelSet`. With None, that is so if some texts seem to have several labels.
    """
    if len(fields) not in (0, 2, 3):
        raise UserError("--fields takes the text's column, or the two of a pair, and then the label's")
    paths, rows = as_paths(data), Rows(LABELLED, encoding, fields)
    name = ", ".join(paths) or "the data"
    parts: list[Text] = []
    labels: list[str] = []
    places: dict[str, str] = {}
    for block in in_blocks(_from_paths(paths, rows, encoding) if paths else _from_objects(data, rows)):
        parts = parts or [Text(name) for _ in block[0][1][1:]]
        for where, values in block:
            labels.append(label := _label(values[-1], where, several is not False))
            places.setdefault(label, where)
            if len(values) != len(parts) + 1:
                raise UserError(f"{where}: single texts and pairs are mixed")
        for index, part in enumerate(parts):
            part.append([as_text(values[index], where) for where, values in block])
    not_empty(parts[0] if parts else Text(name))
    if several is not False:
        columns = [column for field in or_previous_fields(())[-1:] for column in field.split("+")]
        listed = any(isinstance(label, _Listed) for label in places)
        cells = [
            label if isinstance(label, _Listed) or not (listed and label) else json.dumps([label]) for label in labels
        ]
        if sets := as_label_sets(cells, name, columns, bool(several)):
            return Labelled(parts, sets)
    return _without_unlabelled(Labelled(parts, _merge_spellings(labels, name)), places)


class _Listed(str):
    """A list of labels, as JSON."""


def _label(value: object, where: str, several: bool) -> str:
    if not isinstance(value, list | tuple | np.ndarray):
        return as_name(value, where).strip()
    if not several:
        raise UserError(f"{where}: it has several labels, {value!r:.60}, where one value should be")
    return _Listed(json.dumps([as_name(each, where) for each in value]))


def normalize_label(label: str) -> str:
    """Turn `1.0` into `1`: pandas writes integer classes as floats if one is missing. Other labels are unchanged."""
    return match[1] if (match := re.fullmatch(r"(-?\d+)\.0+", label)) else label


def _merge_spellings(labels: list[str], name: str) -> list[str]:
    known = set(labels)
    merged = {label: whole for label in sorted(known) if (whole := normalize_label(label)) != label and whole in known}
    # If many labels are fractions, they are ratings, and will be parsed as numbers anyway.
    if not merged or sum(bool(re.fullmatch(r"-?\d*\.0*[1-9]\d*", label)) for label in known) > len(known) / 4:
        return labels
    log.info(f"{name}: taking {', '.join(f'{label} for {whole}' for label, whole in list(merged.items())[:5])}")
    return [merged.get(label, label) for label in labels]


def _without_unlabelled(labelled: Labelled, places: dict[str, str]) -> Labelled:
    counts, bad = Counter(labelled.labels), BadRows(labelled.name, most=_MAX_UNLABELLED)
    # SNLI marks unlabelled rows with - or -1. Beside + or 1 those are real classes, and so is any common mark.
    classes = counts.keys() - {"", *_NO_LABEL}
    rare = {mark for mark in _NO_LABEL if 0 < counts[mark] < 0.05 * counts.total() and len(classes) > 1}
    rare -= {"-"} if "+" in classes else set()
    rare -= set() if {"0", "1", "2"} <= classes and all(map(str.isdecimal, classes)) else {"-1"}
    missing = {"", *rare} & counts.keys()
    if not missing:
        return labelled
    for label in (label for label in labelled.labels if label in missing):
        bad.add(f"{places[label]}: the label is {repr(label) + ', which means missing' if label else 'blank'}")
    bad.finish(len(labelled.labels))
    parts = [Text(labelled.name) for _ in labelled.parts]
    for part, whole in zip(parts, labelled.parts, strict=True):
        part.extend(text for text, label in zip(whole, labelled.labels, strict=True) if label not in missing)
    return Labelled(parts, [label for label in labelled.labels if label not in missing])


def _from_objects(data: Source, rows: Rows) -> Iterator[Row]:
    for number, (where, item) in enumerate(rows.of_source(data), 1):
        if not (isinstance(item, tuple | list) and len(item) in (2, 3)):
            raise UserError(f"each item must be (text, label) or (text, text, label), but one is {item!r:.80}")
        if where is None and not all(isinstance(text, str | bytes) for text in item[:-1]):
            raise UserError(f"the data, item {number}: each text must be a string, but it is {item!r:.80}")
        yield where or f"the data, item {number}", item


def _from_paths(paths: list[str], rows: Rows, encoding: str) -> Iterator[Row]:
    for path, file_label in zip(paths, _distinct_names(paths), strict=True):
        if not has_records(path) and is_collection(path):
            tables, others = contents(path)
            if rows.asked or len(tables) > len(others):
                yield from rows.of_collection(path, tables, others)
            else:
                yield from _from_collection(path, file_label, encoding)
        elif is_table(path) and format_suffix(path) != ".tsv":
            yield from rows.of_paths([path])
        else:
            yield from _from_lines(rows.lines(path), rows, file_label)


def _from_lines(text: Text, rows: Rows, file_label: str | None) -> Iterable[Row]:
    def lines() -> Iterator[tuple[str, str]]:
        return ((f"{text.name}, line {number}", line) for number, line in enumerate(text, 1) if line.strip())

    plain, first = not rows.asked and not is_table(text.name), next(lines())[1]
    if plain and all(map(_LABEL_FIRST.match, filter(str.strip, text))):
        log.info(f"{text.name}: each line starts with its label, as in {first[:60]!r}")
        return (_label_first(where, line) for where, line in lines())
    if first.startswith("__label__"):
        if where := next((where for where, line in lines() if not _LABEL_FIRST.match(line)), None):
            raise UserError(f"{where}: it does not start with __label__, as the first line does")
        return (_label_first(where, line) for where, line in lines())
    if plain and file_label and "\t" not in first:
        log.info(f"{text.name}: each line is a text of the class {file_label!r}")
        return ((where, [line, file_label]) for where, line in lines())
    if not rows.asked and all(_COLA.fullmatch(line) for _, line in lines()):
        log.info(f"{text.name}: text from column 4 and label from column 2, as in CoLA")
        return ((where, line.split("\t")[3::-2]) for where, line in lines())
    return rows.of_text(text)


def _label_first(where: str, line: str) -> Row:
    *kinds, rest = _LABEL_FIRST.findall(line)[0]
    label = next(filter(None, kinds))
    if not kinds[0] and rest.startswith("__label__"):
        raise UserError(f"{where}: it has two kinds of label. Give each label the prefix __label__")
    if not (kinds[0] and "__label__" in label + rest):
        return where, [rest.strip(), label]
    return where, [re.sub(_PREFIXED, "", line).strip(), re.findall(_PREFIXED, line)]


def _from_collection(path: str, file_label: str | None, encoding: str) -> Iterator[Row]:
    """A class is either a folder with one file for each text, or a file with one line for each text."""
    above, loose = set(), {}
    for name, content in read_each(path, lambda name, file: text_of(file, f"{path}/{name}", encoding)):
        folder, text = PurePath(name).parent, content or ""
        if folder.name:
            above.add(folder.parent.as_posix())
            if len(above) > 1:
                raise UserError(f"{path} has class folders under both {' and '.join(sorted(above))}; name one of them")
            yield f"{path}/{name}", [text, folder.name]
        elif file_label:
            yield f"{path}/{name}", [text, file_label]
        else:
            loose[name] = text
    if loose and above:
        raise UserError(f"{path}/{next(iter(loose))} is in no class's folder; move it out")
    for (name, text), label in zip(loose.items(), _distinct_names(list(loose)), strict=True):
        if label is None or is_table(name):
            raise UserError(f"{path} needs a folder or a plain file for each class; to read {name}, name that file")
        yield from ((f"{path}/{name}", [line, label]) for line in text.split("\n") if line.strip())


def _distinct_names(paths: list[str]) -> Sequence[str | None]:
    """The part in which the paths differ: `pos` and `neg` for `reviews.pos.txt` and `reviews.neg.txt`."""
    if len(paths) < 2:
        return [None] * len(paths)
    pieces = [re.split(r"(?<=[./\\])|(?=[./\\])", os.path.abspath(path)) for path in paths]
    before, after = shared_length(pieces), shared_length([each[::-1] for each in pieces])
    return ["".join(each[before : len(each) - after]).strip("./\\") or None for each in pieces]


def shared_length(lists: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))))
