"""fastText's word vectors, which reach words that were never seen."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...data.ragged import Ragged
from ...data.tokenizers.ngrams import ngram_buckets
from ..configs.vectors import FastTextConfig
from ..formats import run_folder
from .words import UnknownWordError, WordVectors, split, sum_rows


class SubwordVectors(WordVectors):
    """`in` asks whether a word is in the vocabulary. Indexing and searching take any word that has an n-gram."""

    def __init__(
        self, words: Sequence[str], inputs: np.ndarray, config: FastTextConfig, buckets: np.ndarray, **others: Any
    ) -> None:
        """`inputs` has a row for each word, then one for each of the sorted `buckets`. Other buckets hold zeros."""
        self.config, self.buckets, self.ngram_vectors = config, buckets, inputs[len(words) :]
        sums, sizes = self.ngram_sums(words)
        super().__init__(words, (inputs[: len(words)] + sums) / (sizes + 1), **others)

    @classmethod
    def from_run(cls, folder: Path, saved: dict[str, Any], module: Any, params: Any) -> WordVectors:
        vocabulary = run_folder.read_json(folder / run_folder.WORDS)
        others = {
            "lowercase": saved["lowercase"],
            "counts": np.array(vocabulary["counts"]),
            "outputs": params["outputs"],
        }
        return cls(
            vocabulary["words"],
            params["inputs"],
            FastTextConfig(**saved["config"]),
            np.array(vocabulary["buckets"], int),
            **others,
        )

    def ngram_sums(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """For each word, the sum of its n-grams' vectors, and as a column their number."""
        ngrams = ngram_buckets(words, self.config.min_n, self.config.max_n, self.config.buckets)
        sizes = ngrams.lengths[:, None].astype(np.float32)
        if not len(self.buckets):
            return np.zeros((len(words), self.config.dim), np.float32), sizes
        rows = np.searchsorted(self.buckets, ngrams.values).clip(max=len(self.buckets) - 1)
        return sum_rows(self.ngram_vectors, Ragged(rows, ngrams.offsets), self.buckets[rows] == ngrams.values), sizes

    def own_rows(self) -> np.ndarray:
        """Each word's own row of the input table."""
        sums, sizes = self.ngram_sums(self.index_to_key)
        return self.vectors * (sizes + 1) - sums

    def has_vector(self, word: str) -> bool:
        return word in self or bool(self.ngram_sums([self._key(word)])[0].any())

    def embed(self, lines: Any) -> np.ndarray:
        """The plain mean of each line's word vectors. A token with no known word in it counts by its n-grams."""
        lines = lines if isinstance(lines, str) else list(lines)
        known = self.encode(lines)
        tokens = list({token: None for line in lines for token in split(line)})
        strange = [
            token for token, size in zip(tokens, self.encode([[t] for t in tokens]).lengths, strict=True) if not size
        ]
        guesses = WordVectors(strange, self._guess(strange))
        guessed = Ragged.of([[guesses.key_to_index[t] for t in split(line) if t in guesses] for line in lines])
        sums = sum_rows(self.vectors, known) + sum_rows(guesses.vectors, guessed)
        return sums / np.maximum(known.lengths + guessed.lengths, 1)[:, None].astype(np.float32)

    def _guess(self, words: list[str]) -> np.ndarray:
        sums, sizes = self.ngram_sums([self._key(word) for word in words])
        return sums / np.maximum(sizes, 1)

    def _look_up(self, words: list[str]) -> np.ndarray:
        indices = np.array([self.key_to_index.get(self._key(word), -1) for word in words], int)
        vectors, unseen = self.vectors[indices], np.flatnonzero(indices < 0)
        if len(unseen):
            vectors[unseen] = self._guess([words[i] for i in unseen])
        for i in unseen[~vectors[unseen].any(1)]:
            raise UnknownWordError(words[i], self.index_to_key)
        return vectors
