"""Running text as GPT-2 reads it: one stream in which a line's end is a character like any other."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..io.text import Text
from ..ragged import Ragged
from ..readers.corpus import Corpus
from ..tokenizers.base import BaseTokenizer
from ..tokenizers.gpt2 import GPT2Tokenizer
from .encoding import encode_blocks, encode_lines


def encode_stream(corpus: Corpus, tokenizer: BaseTokenizer) -> np.ndarray:
    """All tokens in one array. For GPT-2, the result equals tokenizing the whole text at once."""
    if not isinstance(tokenizer, GPT2Tokenizer):
        return encode_lines(corpus.text, tokenizer, after_end=True).values
    key = ["stream", corpus.text.digest, corpus.documents, tokenizer.to_json()]
    blocks = corpus.text.strings if corpus.documents else partial(_pieces, corpus.text)
    around = ([*tokenizer.start_ids], [tokenizer.end]) if corpus.documents else ([], [])
    key += [around] if tokenizer.other_files() else []  # Those files may name another end token.
    return encode_blocks(key, "stream", corpus.text, blocks, partial(_encode_texts, tokenizer, *around)).values


def _encode_texts(tokenizer: BaseTokenizer, before: list[int], after: list[int], texts: list[str]) -> Ragged:
    return Ragged.of([before + ids + after for ids in tokenizer.ids(texts)])


def _pieces(text: Text) -> Iterator[list[str]]:
    """The text in pieces that each end just before white space, where no token can cross the boundary."""
    waiting = ""
    for lines in text.strings():
        pieces = []
        for top in range(0, len(lines), 64):
            whole = waiting + "\n".join(lines[top : top + 64]) + "\n"
            pieces.append(whole.rstrip())
            waiting = whole[len(pieces[-1]) :]
        yield pieces
    yield [waiting]
