"""The interface that all tokenizers share."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import tokenizers

from ..io.paths import reading
from ..types import PathLike


@dataclass(frozen=True)
class SpecialTokens:
    """The ids of a tokenizer's special tokens."""

    pad: int
    start: int | None
    """The token that starts a sequence, if there is one."""
    ends: tuple[int, ...]
    """Generation stops at any of these. The first is the one that ends a training sequence."""
    suppressed: tuple[int, ...] = ()
    """Generation never writes these."""


class BaseTokenizer:
    """Wraps `backend`, a tokenizer of the `tokenizers` library. Each subclass sets `special`."""

    special: SpecialTokens

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self.backend = backend

    @classmethod
    def load(cls, path: PathLike) -> Self:
        with reading(path) as file:
            return cls(tokenizers.Tokenizer.from_buffer(file.read_bytes()))

    @classmethod
    def learn(cls, lines: Iterable[str]) -> Self:
        """Learn a vocabulary from `lines`. Subclasses add their own settings as keyword arguments."""
        raise NotImplementedError(f"{cls.__name__} can only be loaded from a file")

    @property
    def end(self) -> int:
        """The first end token."""
        return self.special.ends[0]

    @functools.cached_property
    def lowercases(self) -> bool:
        return self.backend.normalizer is not None and "a" in self.backend.normalizer.normalize_str("A")

    def to_json(self) -> str:
        return self.backend.to_str()

    def other_files(self) -> dict[str, str]:
        """What `load` reads from beside tokenizer.json, by name."""
        return {}

    def __len__(self) -> int:
        return self.backend.get_vocab_size()

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """The token ids of each text, without special tokens."""
        return [encoding.ids for encoding in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        return self.ids(lines)

    def for_sources(self) -> "BaseTokenizer":
        """The tokenizer of a translator's sources, where this one encodes its targets."""
        return self

    def decode(self, sequences: Iterable[Sequence[int]]) -> list[str]:
        """The text of each sequence of ids, without padding, start and end tokens."""
        hidden = {self.special.pad, self.special.start, *self.special.ends}
        return self.backend.decode_batch(
            [[token for token in map(int, ids) if token not in hidden] for ids in sequences]
        )
