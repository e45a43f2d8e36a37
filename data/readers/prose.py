"""Raw prose as sentences, and each sentence with its two neighbours."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import regex
import sentencex

from ..errors import UserError
from ..io.text import Text, in_blocks
from .documents import read_documents

log = logging.getLogger("lexax")

MAX_PARAGRAPH = 10_000  # characters
_SENTENCE_END = r"\p{Sentence_Terminal} ?[\"'\p{Pf}\p{Pe}]*"


class Prose(NamedTuple):
    sentences: Text
    counts: np.ndarray
    """Sentences in each document."""


def read_prose(
    data: Any,
    encoding: str = "utf-8",
    fields: Sequence[str] = (),
    language: str = "en",
    longest_paragraph: int | None = MAX_PARAGRAPH,
) -> Prose:
    """Documents in any form, but a plain file is one document. A blank line ends a paragraph; a line end does not."""
    documents = read_documents(data, encoding, fields, running=True).text
    sentences, counts = Text(documents.name), []

    def split() -> Iterator[str]:
        for document in documents:
            if not isinstance(document, str):
                raise UserError(f"{documents.name}: each document must be a string, not a list")
            paragraphs = (" ".join(each.split()) for each in _paragraphs(document, longest_paragraph))
            found = [each.strip() for paragraph in paragraphs for each in sentencex.segment(language, paragraph)]
            counts.append(sum(map(bool, found)))
            yield from filter(None, found)

    for block in in_blocks(split()):
        sentences.append(block)
    if max(counts) < 3:
        raise UserError(f"{documents.name}: no document has three sentences, so none has both its neighbours")
    if short := sum(count < 3 for count in counts):
        log.warning(f"{documents.name}: {short:,} of {len(counts):,} documents have under three sentences")
    return Prose(sentences, np.array(counts))


def _paragraphs(document: str, longest: int | None) -> Iterator[str]:
    """Splitting takes time by the square of a paragraph's length, and one stray quotation mark joins its sentences.

    So text with no blank lines is cut wherever a line ends a sentence, and failing that after any sentence or word.
    """
    for paragraph in re.split(r"\n\s*\n", document):
        if longest is None or len(paragraph) <= longest:
            yield paragraph
            continue
        most = f"(?s:.{{1,{longest}}})"
        for stretch in regex.split(rf"\n(?<={_SENTENCE_END} *\n)", paragraph):
            yield from regex.findall(rf"{most}(?:\Z|{_SENTENCE_END}\s)|{most}\s|{most}", stretch)
