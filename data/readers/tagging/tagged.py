"""Tagged text from CoNLL files, from tables of words and tags, and from text with spans in characters."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice, pairwise
from typing import NamedTuple

from ...errors import UserError
from ...io.bad_rows import BadRows
from ...io.compression import format_suffix
from ...io.folders import inside, is_collection
from ...types import Source
from ..sources import as_paths
from ..tabular.base import normalize_name
from ..tabular.columns import or_previous_fields, recognizer, recording_columns
from ..tabular.records import has_records
from ..tabular.rows import Rows, contents
from ..tabular.schemas import TAGGED
from ..tabular.tables import is_table
from ..tabular.values import as_name, as_text, is_missing, is_numeric, list_in
from .conll import read_conll
from .schemes import OUTSIDE, Span, is_prefixed, spans_of, tags_every_word, word_places

log = logging.getLogger("lexax")

type _Item = tuple[str, object, object]
"""Where it is; and words with their tags, or a text with its spans."""

_KEYS = (
    ("start", "startoffset", "begin", "startchar"),
    ("end", "endoffset", "endchar"),
    ("label", "labels", "type", "tag", "entity", "entitygroup"),
)


class Tagged(NamedTuple):
    text: str
    spans: list[Span]
    """In characters, in order."""
    words: list[str] | None = None
    """If it came as words. `text` then has a space between them."""


@recording_columns()
def read_tagged(data: Source, encoding: str = "utf-8", fields: Sequence[str] = ()) -> list[Tagged]:
    """`fields` are the words and their tags, or the text and its spans. With a row for each word, add its sentence."""
    paths, rows = as_paths(data), Rows(TAGGED, encoding, fields)
    name = ", ".join(paths) or "the data"
    items = [
        _parsed(*item) for item in (_from_paths(paths, rows, fields) if paths else _from_rows(rows.of_source(data)))
    ]
    tags = {tag for _, words, marks in items if isinstance(words, list) for tag in marks if isinstance(tag, str)}
    if tags and all(map(is_numeric, tags)):
        raise UserError(f"{name}: its tags are numbers. Give their names, such as O and B-PER")
    if (prefixed := sum(map(is_prefixed, tags - {OUTSIDE}))) > len(tags) / 2 and prefixed < len(tags - {OUTSIDE}):
        odd = min(tag for tag in tags if not is_prefixed(tag))
        where = next(where for where, _, marks in items if odd in marks)
        raise UserError(f"{where}: the tag {odd!r} is not O, and has no prefix such as B- as the others do")
    if every_word := bool(tags) and tags_every_word(tags):
        log.info(f"{name}: no word has the tag O, so each word is a span of its own")
    examples, bad = [], BadRows(name, "examples")
    for where, content, marks in items:
        try:
            examples.append(
                _of_text(content, marks) if isinstance(content, str) else _of_words(content, marks, every_word)
            )
        except UserError as fault:
            bad.add(f"{where}: {fault}")
    bad.finish(len(items))
    if not any(example.spans for example in examples):
        raise UserError(f"{name} has no tagged span")
    return examples


def _from_paths(paths: list[str], rows: Rows, fields: Sequence[str]) -> Iterator[_Item]:
    for path in paths:
        if not has_records(path) and is_collection(path):
            tables, others = contents(path)
            yield from _from_paths([inside(path, name) for name in tables or others], rows, fields)
        elif is_table(path) and format_suffix(path) != ".tsv":
            yield from _from_rows(rows.of_paths([path]))
        elif _has_sentence_rows(text := rows.lines(path)):
            yield from _from_rows(rows.of_text(text))
        else:
            yield from read_conll(text, fields if rows.asked else ())


def _has_sentence_rows(lines: Iterable[str]) -> bool:
    """Whether a file that could be CoNLL's is a table: of JSON, of whole sentences, or with a column for them."""
    first, second, *_ = *islice((line for line in lines if line.strip() and not line.startswith("# ")), 2), "", ""
    if first.startswith('{"'):
        return True
    if not recognizer(TAGGED, or_previous_fields(()))(names := first.split("\t")):
        return False
    return any(name.lower().startswith("sent") for name in names) or " " in second.strip() or "[" in second


def _from_rows(rows: Iterable[tuple[str | None, object]]) -> Iterator[_Item]:
    numbered, sentence = [], ""
    for number, (where, row) in enumerate(rows, 1):
        if not (isinstance(row, list | tuple) and len(row) in (2, 3)):
            raise UserError(f"each item must be (words, tags) or (text, spans), but one is {row!r:.80}")
        where = where or f"the data, item {number}"
        if len(row) == 2:
            yield where, row[0], row[1]
        else:  # A spreadsheet may name a sentence only beside its first word.
            sentence = as_name(row[2], where).strip() or sentence
            numbered.append((sentence, where, as_text(row[0], where), as_name(row[1], where)))
    for _, group in groupby(numbered, lambda row: row[0]):
        _, places, words, tags = zip(*group, strict=True)
        yield places[0], list(words), list(tags)


def _parsed(where: str, content: object, marks: object) -> tuple[str, str | list[str], list[object]]:
    if isinstance(marks, Mapping):  # As spaCy has its examples, or as Parquet may have a list of objects.
        marks = (
            marks["entities"]
            if "entities" in marks
            else [dict(zip(marks, row, strict=False)) for row in zip(*marks.values(), strict=False)]
        )
    if (found := list_in(marks)) is None:
        found = [] if is_missing(marks) else list(as_text(marks, where).split())
    if not found or isinstance(found[0], Mapping | list | tuple):
        return where, as_text(content, where), found
    if (words := list_in(content)) is None or len(words) != len(found):
        words = words if words and not isinstance(content, str) else list(as_text(content, where).split())
    return where, [as_text(word, where) for word in words], [as_name(tag, where).strip() for tag in found]


def _of_words(words: list[str], tags: list[object], every_word: bool) -> Tagged:
    if len(words) != len(tags) or not all(tags):
        raise UserError(f"it has {len(words)} words, and {sum(map(bool, tags))} tags")
    places, spans = word_places(words), spans_of(map(str, tags), every_word)
    return Tagged(" ".join(words), [Span(places[a][0], places[b - 1][1], label) for a, b, label in spans], words)


def _of_text(text: str, marks: list[object]) -> Tagged:
    spans = sorted({_span(text, mark) for mark in marks})
    for first, second in pairwise(spans):
        if second.start < first.end:
            raise UserError(f"the spans {text[slice(*first[:2])]!r} and {text[slice(*second[:2])]!r} overlap")
    return Tagged(text, spans)


def _span(text: str, mark: object) -> Span:
    named = {normalize_name(str(key)): value for key, value in mark.items()} if isinstance(mark, Mapping) else {}
    values = [next((named[key] for key in keys if key in named), None) for keys in _KEYS] if named else list_in(mark)
    # Label Studio has a list of one label.
    parts = [
        as_name(value[0] if isinstance(value, list) and len(value) == 1 else value, "a span") for value in values or ()
    ]
    if len(parts) != 3 or not (parts[0].isdecimal() and parts[1].isdecimal() and parts[2].strip()):
        raise UserError(f"a span has a start, an end and a label, but one is {mark!r:.80}")
    inside = text[(start := int(parts[0])) : (end := int(parts[1]))]
    if end > len(text) or not inside.strip():
        raise UserError(f"the span from {start} to {end} is blank, or passes the text's {len(text)} characters")
    if isinstance(quoted := named.get("text"), str) and quoted.strip() != inside.strip():
        raise UserError(f"the span from {start} to {end} is {inside!r}, and not {quoted!r}. Count in characters")
    return Span(end - len(inside.lstrip()), start + len(inside.rstrip()), parts[2].strip())
