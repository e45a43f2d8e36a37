"""Words as their characters, for embeddings that need no vocabulary."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex

from .base import BaseTokenizer
from .learned import END, PAD, START

WORD_LENGTH = 16
"""Characters in an encoded word, with its start and end marks. A longer word keeps its first and last seven."""
_WORD = regex.compile(r"\w+|\S")
_FIRST_CHARACTER = 4


@dataclass(frozen=True)
class CharacterTokenizer:
    lowercases: bool = False

    def split(self, line: str) -> list[str]:
        return _WORD.findall(line.lower() if self.lowercases else line)

    def encode(self, lines: Sequence[str]) -> list[np.ndarray]:
        """For each line, an array of shape (words + 1, WORD_LENGTH). The last row, an empty word, is the end symbol."""
        return [np.stack([_spell(word) for word in (*self.split(line), "")]) for line in lines]

    def to_json(self) -> str:
        return repr(self)


def source_tokenizer(tokenizer: BaseTokenizer, embedding: str) -> BaseTokenizer | CharacterTokenizer:
    """The tokenizer for an encoder with this kind of embedding."""
    return tokenizer.for_sources() if embedding == "table" else CharacterTokenizer(tokenizer.lowercases)


@functools.lru_cache(2**16)
def _spell(word: str) -> np.ndarray:
    half = WORD_LENGTH // 2 - 1
    kept = word if len(word) <= 2 * half else word[:half] + word[-half:]
    codes = [START, *(ord(character) + _FIRST_CHARACTER for character in kept), END]
    return np.array(codes + [PAD] * (WORD_LENGTH - len(codes)), np.int32)
