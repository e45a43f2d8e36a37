"""Texts as windows of tokens for a tagger. A word's tag belongs to its first token."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import regex

from ..batching.shapes import window_starts
from ..io.text import in_blocks
from ..ragged import Ragged
from ..readers.tagging.schemes import OUTSIDE, Span, word_places
from ..scripts import UNSPACED
from ..tokenizers.bert import BertInputs, BertTokenizer

# A run of letters and digits, or any other character, each with its marks. An emoji is one character here.
_WORD = regex.compile(rf"(?:(?![{UNSPACED}])(?=[\p{{L}}\p{{N}}])\X)++|(?!\s)\X")


class Words(NamedTuple):
    """A text as tokens, and as words that each have at least one token."""

    ids: list[int]
    first_tokens: np.ndarray
    places: np.ndarray
    """Each word's characters, as (start, end)."""


class TagWindows(NamedTuple):
    inputs: BertInputs
    text: list[int]
    """The text that each window is of."""
    start: list[int]
    """The index in that text of its first token."""


def split_words(
    texts: Sequence[str], tokenizer: BertTokenizer, given: Sequence[Sequence[str] | None]
) -> Iterator[Words]:
    """The words are those `given` for a text, or else found in it. Punctuation is never part of a word."""
    encodings = (
        each for block in in_blocks(texts) for each in tokenizer.backend.encode_batch(block, add_special_tokens=False)
    )
    for text, own, encoding in zip(texts, given, encodings, strict=True):
        found = word_places(own) if own else [match.span() for match in _WORD.finditer(text)]
        places = np.array(found, int).reshape(-1, 2)
        # A token counts by its first character that is not a space. One that is only a space belongs to no word.
        offsets = [(end - len(text[start:end].lstrip()), end) for start, end in encoding.offsets]
        starts, ends = np.array(offsets, int).reshape(-1, 2).T
        tokens = np.flatnonzero(starts < ends)
        words, first = np.unique(np.searchsorted(places[:, 0], starts[tokens], "right") - 1, return_index=True)
        first, words = tokens[first[words >= 0]], words[words >= 0]
        # A token such as "..." may cover several words, which then are one.
        last = np.searchsorted(places[:, 0], ends[np.append(first[1:], len(ends))[: len(first)] - 1]) - 1
        last = np.minimum(np.maximum(last, words), np.append(words[1:] - 1, len(places) - 1)[: len(words)])
        yield Words(encoding.ids, first, np.stack([places[words, 0], places[last, 1]], 1))


def tag_windows(texts: Sequence[Words], tokenizer: BertTokenizer, length: int) -> TagWindows:
    """Windows of at most `length` tokens, which overlap by a quarter."""
    room = tokenizer.max_text_length(length, pair=False)
    overlap = room // 4
    found = [
        (number, start) for number, text in enumerate(texts) for start in window_starts(len(text.ids), room, overlap)
    ]
    inputs = tokenizer.build_inputs(([texts[n].ids[start : start + room]] for n, start in found), length, "windows")
    return TagWindows(inputs, [number for number, _ in found], [start for _, start in found])


def word_tags(words: Words, spans: Sequence[Span]) -> tuple[list[str], int]:
    """The words' BIO tags, and the number of spans that start or end inside a word. Those take the whole word."""
    (starts, ends), tags, widened = words.places.T, [OUTSIDE] * len(words.places), 0
    for start, end, label in spans:
        first, stop = np.searchsorted(ends, start, "right"), np.searchsorted(starts, end)
        if first < stop:
            tags[first:stop] = [f"B-{label}", *[f"I-{label}"] * (stop - first - 1)]
            widened += bool(starts[first] < start or ends[stop - 1] > end)
    return tags, widened


def window_tags(
    texts: Sequence[Words], tags: Sequence[Sequence[str]], index: Mapping[str, int], windows: TagWindows, skipped: int
) -> Ragged:
    """For each token, its tag's index from 1, or 0 if it has none. A window starts with `skipped` special tokens."""
    tokens = windows.inputs.tokens
    marks = Ragged(np.zeros_like(tokens.values), tokens.offsets)
    for window, (number, start) in enumerate(zip(windows.text, windows.start, strict=True)):
        first_tokens, row = texts[number].first_tokens, marks[window][skipped:-1]
        first, stop = np.searchsorted(first_tokens, [start, start + len(row)])
        row[first_tokens[first:stop] - start] = [index[tag] + 1 for tag in tags[number][first:stop]]
    return marks
