"""CoNLL-style files: a word on each line with its tags in columns, and a blank line between sentences."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from ...errors import UserError
from ...io.text import Text
from ..tabular.base import normalize_name
from ..tabular.columns import recognizer
from ..tabular.schemas import TAGGED
from .schemes import is_prefixed

log = logging.getLogger("lexax")

type Sentence = tuple[str, list[str], list[str]]
"""Where it starts, its words and their tags."""

_SAMPLE = 5000  # lines


def read_conll(text: Text, fields: Sequence[str]) -> Iterator[Sentence]:
    """`fields` are the columns of the word and of the tag: numbers from 1, or names if there is a header."""
    lines = list(islice((line for line in text if line.strip() and not line.startswith(("#", "-DOCSTART-"))), _SAMPLE))
    tabs = sum("\t" in line.strip() for line in lines) > len(lines) / 2

    def cells(line: str) -> list[str]:
        # A no-break space can be a word, so only plain spaces separate columns.
        return [cell.strip(" ") for cell in line.rstrip(" \t").split("\t")] if tabs else re.findall(r"[^ \t]+", line)

    rows = list(map(cells, lines))
    header = rows.pop(0) if rows and recognizer(TAGGED, fields)(rows[0]) else []
    if not rows or (width := Counter(map(len, rows)).most_common(1)[0][0]) < 2:
        raise UserError(f"{text.name} is not in CoNLL's format, which has a word and its tag on each line")
    rows = [row for row in rows if len(row) == width]
    word, tag = _named_columns(text.name, header, fields, width) if fields else _guessed_columns(text.name, rows)
    example = f"{rows[0][word]!r} and {rows[0][tag]!r}"
    log.info(
        f"{text.name}: words from column {word + 1}, and tags from column {tag + 1}. The first line gives {example}"
    )
    known, prefixed = {row[tag] for row in rows}, all(is_prefixed(row[tag]) for row in rows)
    numbered, where = word > 0 and _counts_words(rows), ""
    words: list[str] = []
    tags: list[str] = []
    for number, line in enumerate(text, 1):
        row = cells(line)
        if not line.strip() or row[0] == "-DOCSTART-":
            yield from [(where, words, tags)] if words else ()
            words, tags = [], []
            continue
        # A word may start with # too, and then it has a tag.
        has_tag = len(row) == width and (row[tag] in known or (prefixed and is_prefixed(row[tag])))
        is_comment = line.startswith("#") and (numbered or not has_tag)
        if is_comment or row == header or (numbered and re.fullmatch(r"\d+[-.]\d+", row[0])):
            continue
        if len(row) != width or not row[tag]:
            raise UserError(f"{text.name}, line {number}: {len(row)} columns, where most have {width}: {line[:60]!r}")
        where = where if words else f"{text.name}, line {number}"
        words.append(row[word])
        tags.append(row[tag])
    yield from [(where, words, tags)] if words else ()


def _named_columns(name: str, header: list[str], fields: Sequence[str], width: int) -> list[int]:
    places = {str(place + 1): place for place in range(width)}
    places |= {normalize_name(column): place for place, column in enumerate(header[:width])}
    if len(fields) != 2 or not all(normalize_name(field) in places for field in fields):
        raise UserError(f"--fields takes two of the {width} columns of {name}, by number: the word's and the tag's")
    return [places[normalize_name(field)] for field in fields]


def _guessed_columns(name: str, rows: list[list[str]]) -> list[int]:
    word = int(len(rows[0]) > 2 and _counts_words(rows))
    others = {place: {row[place] for row in rows} for place in range(word + 1, len(rows[0]))}
    spans = [place for place, values in others.items() if all(map(is_prefixed, values))]
    # CoNLL-2003 has noun phrases before its names.
    found = [place for place in spans if not others[place] & {"B-NP", "I-NP"}] or spans or list(others)
    if len(found) > 1:
        choices = ", or ".join(
            f"--fields {word + 1} {place + 1} for tags like {rows[0][place]!r}" for place in found[:6]
        )
        raise UserError(f"{name} has several columns of tags. Add {choices}")
    return [word, found[0]]


def _counts_words(rows: list[list[str]]) -> bool:
    return all(re.fullmatch(r"\d+([-.]\d+)?", row[0]) for row in rows)
