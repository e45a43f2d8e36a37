"""Prose, split into sentences."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex
import sentencex

from ..errors import UserError
from ..io.text import Text
from ..types import Source
from .documents import read_documents

log = logging.getLogger("lexax")

MAX_PARAGRAPH = 10_000  # characters
_SENTENCE_END = r"\p{Sentence_Terminal} ?[\"'\p{Pf}\p{Pe}]*"


class Prose(NamedTuple):
    sentences: Text
    counts: np.ndarray
    """Sentences in each document."""


def read_prose(
    data: Source,
    encoding: str = "utf-8",
    fields: Sequence[str] = (),
    language: str = "en",
    longest_paragraph: int | None = MAX_PARAGRAPH,
) -> Prose:
    """Read documents as sentences. A plain file is one document, and only a blank line ends a paragraph."""
    documents = read_documents(data, encoding, fields, as_corpus=True).text
    sentences, counts = Text(documents.name), []

    def split() -> Iterator[str]:
        for document in documents:
            if not isinstance(document, str):
                raise UserError(f"{documents.name}: each document must be a string, not a list")
            paragraphs = (" ".join(each.split()) for each in _paragraphs(document, longest_paragraph))
            found = [each.strip() for paragraph in paragraphs for each in sentencex.segment(language, paragraph)]
            counts.append(sum(map(bool, found)))
            yield from filter(None, found)

    sentences.extend(split())
    if max(counts) < 3:
        raise UserError(f"{documents.name}: no document has three sentences, so none has both its neighbours")
    if short := sum(count < 3 for count in counts):
        log.warning(f"{documents.name}: {short:,} of {len(counts):,} documents have under three sentences")
    return Prose(sentences, np.array(counts))


def first_sentence(text: str) -> str:
    """All of `text`, if it is one sentence."""
    paragraph = " ".join(next(_paragraphs(text.strip(), MAX_PARAGRAPH), "").split())
    return next(iter(sentencex.segment("en", paragraph)), "").strip()


def _paragraphs(document: str, longest: int | None) -> Iterator[str]:
    """Long paragraphs are split where a line ends a sentence, or else after any sentence or word.

    Finding sentences takes quadratic time in a paragraph's length, and one stray quotation mark joins them all.
    """
    for paragraph in re.split(r"\n\s*\n", document):
        if longest is None or len(paragraph) <= longest:
            yield paragraph
            continue
        most = f"(?s:.{{1,{longest}}})"
        for stretch in regex.split(rf"\n(?<={_SENTENCE_END} *\n)", paragraph):
            yield from regex.findall(rf"{most}(?:\Z|{_SENTENCE_END}\s)|{most}\s|{most}", stretch)
