"""Running text as GPT-2 reads it: one stream in which a line's end is a character like any other."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import tokenizers
from tokenizers import decoders

from .encoding import encode_blocks, encode_lines
from .errors import UserError
from .io.folders import is_collection
from .io.text import Text
from .ragged import Ragged
from .readers.documents import read_documents
from .readers.records import has_records
from .readers.sources import as_paths, read_corpus
from .readers.tables import is_table
from .readers.tokenized import open_tokenized
from .tokenizer import END, PAD, START, UNKNOWN, Kind, Tokenizer, Vocabulary, has_reserved_ids, lower_casing

_END_OF_TEXT = "<|endoftext|>"


class RunningTokenizer(Vocabulary):
    """A checkpoint's, or one that lexax learned, with its four reserved ids."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        super().__init__(backend)
        ours = has_reserved_ids(backend)
        if (end := END if ours else backend.token_to_id(_END_OF_TEXT)) is None:
            raise UserError(f"this tokenizer has no {_END_OF_TEXT}")
        self.end = end
        self.never = (PAD, START, UNKNOWN) if ours else ()
        (self.line_end,) = self.ids(["\n"])
        self.opening = self.line_end if ours else [self.end]
        """What stands for a blank prompt."""

    @classmethod
    def learn(
        cls, lines: Iterable[str], kind: Kind = "bpe", size: int = 8000, min_count: int = 2, lowercase: bool = False
    ) -> Self:
        ended = (f"{line}\n" for line in lines) if kind == "char" else lines
        backend = Tokenizer.learn(ended, kind, size, min_count, lowercase).backend
        if kind == "bpe":
            # A stream has no starts of lines to put a space before.
            backend.normalizer = lower_casing() if lowercase else None
            backend.decoder = decoders.ByteLevel()
        return cls(backend)

    def decode(self, sequences: Iterable[Sequence[int]]) -> list[str]:
        return self.backend.decode_batch([[token for token in ids if token != self.end] for ids in sequences])


class RunningText(NamedTuple):
    text: Text
    documents: bool
    """Whether its items are whole documents, not lines."""


def read_running_text(data: Any, encoding: str = "utf-8", fields: Sequence[str] = ()) -> RunningText:
    """A corpus; or documents, if they come as tables, JSON lines, folders or archives."""
    if isinstance(data, RunningText):
        return data
    if tokenized := open_tokenized(data, "lines", "documents"):
        form, (text,) = tokenized
        return RunningText(text, documents=form == "documents")
    if any(not has_records(path) and (is_table(path) or is_collection(path)) for path in as_paths(data)):
        return RunningText(read_documents(data, encoding, fields, running=True).text, documents=True)
    return RunningText(read_corpus(data, encoding, fields), documents=False)


def encode_stream(running: RunningText, tokenizer: Vocabulary) -> np.ndarray:
    """All the tokens, end to end. For GPT-2 they are those of the text taken whole."""
    if not isinstance(tokenizer, RunningTokenizer):
        return encode_lines(running.text, tokenizer, after_end=True).values
    key = ["stream", running.text.digest, running.documents, tokenizer.to_json()]
    blocks = running.text.strings if running.documents else partial(_pieces, running.text)
    ending = [tokenizer.end] * running.documents
    return encode_blocks(key, "stream", running.text, blocks, partial(_encode_texts, tokenizer, ending)).values


def _encode_texts(tokenizer: Vocabulary, ending: list[int], texts: list[str]) -> Ragged:
    return Ragged.of([ids + ending for ids in tokenizer.ids(texts)])


def _pieces(text: Text) -> Iterator[list[str]]:
    """The text in pieces that each end just before white space, where no token can span the cut."""
    waiting = ""
    for lines in text.strings():
        pieces = []
        for top in range(0, len(lines), 64):
            whole = waiting + "\n".join(lines[top : top + 64]) + "\n"
            pieces.append(whole.rstrip())
            waiting = whole[len(pieces[-1]) :]
        yield pieces
    yield [waiting]
