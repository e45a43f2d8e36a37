"""What every tokenizer has."""

import functools
import os
from collections.abc import Sequence
from typing import Self

import tokenizers

from ..io.paths import reading


class BaseTokenizer:
    """What all tokenizers share. `backend` is a tokenizer of the `tokenizers` library."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self.backend = backend

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        with reading(path) as place:
            return cls(tokenizers.Tokenizer.from_buffer(place.read_bytes()))

    @functools.cached_property
    def lowercases(self) -> bool:
        return self.backend.normalizer is not None and "a" in self.backend.normalizer.normalize_str("A")

    def to_json(self) -> str:
        return self.backend.to_str()

    def __len__(self) -> int:
        return self.backend.get_vocab_size()

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's tokens, with no special ones added."""
        return [encoding.ids for encoding in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        return self.ids(lines)
