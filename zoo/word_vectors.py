"""Trained word vectors, under the names that gensim's users know."""

import json
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..data.errors import UserError
from . import run_folder, vector_files

Words = str | Iterable[str]


class UnknownWordError(UserError, KeyError):
    __str__ = UserError.__str__  # KeyError would put the message in quotes.


class WordVectors:
    """Row `i` of `vectors` belongs to `index_to_key[i]`. A run's words go from the most frequent down."""

    module: Any = None
    params: Any = None

    def __init__(self, words: Sequence[str], vectors: np.ndarray, lowercase: bool = False) -> None:
        """With `lowercase`, as for vectors trained that way, words are lower-cased before they are looked up."""
        self.index_to_key, self.vectors, self.lowercase = list(words), np.asarray(vectors), lowercase
        self.key_to_index = {word: index for index, word in enumerate(words)}

    @classmethod
    def from_run(cls, folder: Path, saved: dict[str, Any], module: Any, params: Any) -> Self:
        try:
            words = json.loads((folder / run_folder.WORDS).read_bytes())["words"]
        except (OSError, ValueError) as error:
            raise UserError(f"cannot read {folder / run_folder.WORDS}: {error}") from error
        vectors = cls(words, params["inputs"], saved["lowercase"])
        vectors.module, vectors.params = module, params
        return vectors

    def __len__(self) -> int:
        return len(self.index_to_key)

    def __contains__(self, word: str) -> bool:
        return self._key(word) in self.key_to_index

    def __getitem__(self, words: Words) -> np.ndarray:
        return self.vectors[self.get_index(words) if isinstance(words, str) else self._indices(words)].copy()

    def get_index(self, word: str) -> int:
        if word not in self:
            raise UnknownWordError(f"{word!r} is not in the vocabulary")
        return self.key_to_index[self._key(word)]

    @cached_property
    def unit_vectors(self) -> np.ndarray:
        return _normalized(self.vectors)

    def similarity(self, first: str, second: str) -> float:
        """The cosine of two words."""
        return float(self.unit_vectors[self.get_index(first)] @ self.unit_vectors[self.get_index(second)])

    def most_similar(self, positive: Words = (), negative: Words = (), topn: int = 10) -> list[tuple[str, float]]:
        """The other words nearest by cosine to the sum of the `positive` words less the `negative` ones."""
        added, taken = self._indices(positive), self._indices(negative)
        if not added + taken or topn < 1:
            raise UserError("give at least one word, and a topn of 1 or more")
        cosines = self.unit_vectors @ _normalized(self.unit_vectors[added].sum(0) - self.unit_vectors[taken].sum(0))
        cosines[added + taken] = -np.inf
        count = min(topn, len(self) - len({*added, *taken}))
        nearest = np.argpartition(-cosines, count)[:count]
        return [(self.index_to_key[i], float(cosines[i])) for i in nearest[np.argsort(-cosines[nearest])]]

    def save_word2vec_format(self, path: str | os.PathLike) -> None:
        """Write word2vec's text format."""
        vector_files.write_word2vec_text(Path(path), self.index_to_key, self.vectors)

    def _key(self, word: str) -> str:
        return word.lower() if self.lowercase else word

    def _indices(self, words: Words) -> list[int]:
        return [self.get_index(word) for word in ([words] if isinstance(words, str) else words)]


def _normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-20)
