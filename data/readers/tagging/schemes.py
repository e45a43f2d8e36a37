"""From a tag for each word to labelled spans. One rule reads BIO, IOB1, IOE, BIOES and BILOU."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIESLU])[-_](.+)|([BIES])")


class Span(NamedTuple):
    start: int
    end: int
    label: str


def is_prefixed(tag: str) -> bool:
    return tag == OUTSIDE or bool(_PREFIXED.fullmatch(tag))


def tags_every_word(tags: Collection[str]) -> bool:
    """As parts of speech do. Equal tags side by side are then separate spans."""
    return OUTSIDE not in tags and not all(map(is_prefixed, tags))


def spans_of(tags: Iterable[str], every_word: bool = False) -> list[Span]:
    """In words. As in conlleval, an I that continues nothing starts a span. A tag with no prefix counts as an I."""
    spans, is_open = list[Span](), False
    for place, tag in enumerate(tags):
        match = None if every_word else _PREFIXED.fullmatch(tag)
        prefix, label = (match[1] or match[3], match[2] or "_") if match else ("S" if every_word else "I", tag)
        if is_open and tag != OUTSIDE and prefix in "IEL" and label == spans[-1].label:
            spans[-1] = spans[-1]._replace(end=place + 1)
        elif tag != OUTSIDE:
            spans.append(Span(place, place + 1, label))
        is_open = tag != OUTSIDE and prefix in "BI"
    return spans


def word_places(words: Sequence[str]) -> list[tuple[int, int]]:
    """The characters of each word, once the words are joined by spaces."""
    places, start = [], 0
    for word in words:
        places.append((start, start + len(word)))
        start += len(word) + 1
    return places
