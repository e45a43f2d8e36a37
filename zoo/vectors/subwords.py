"""fastText's word vectors, which reach words that were never seen."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from ...data.ragged import Ragged
from ...data.tokenizers.ngrams import ngram_buckets
from ..formats.vector_files.contents import Ngrams, VectorFile
from .words import UnknownWordError, WordVectors, split, sum_rows


class SubwordVectors(WordVectors):
    """`in` asks whether a word is in the vocabulary. Indexing and searching take any word that has an n-gram."""

    def __init__(self, file: VectorFile, lowercase: bool = False) -> None:
        assert file.ngrams
        self.config, self.buckets, self.ngram_vectors = file.ngrams
        sums, sizes = self.ngram_sums(file.words)
        super().__init__(file.words, (file.vectors + sums) / (sizes + 1), lowercase, file.counts, file.outputs)

    @classmethod
    def from_file(cls, file: VectorFile, lowercase: bool = False) -> Self:
        return cls(file, lowercase)

    def ngram_sums(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """For each word, the sum of its n-grams' vectors, and as a column their number."""
        ngrams = ngram_buckets(words, self.config.min_n, self.config.max_n, self.config.buckets)
        sizes = ngrams.lengths[:, None].astype(np.float32)
        if not len(self.buckets):
            return np.zeros((len(words), self.config.dim), np.float32), sizes
        rows = np.searchsorted(self.buckets, ngrams.values).clip(max=len(self.buckets) - 1)
        return sum_rows(self.ngram_vectors, Ragged(rows, ngrams.offsets), self.buckets[rows] == ngrams.values), sizes

    def has_vector(self, word: str) -> bool:
        return word in self or bool(self.ngram_sums([self._key(word)])[0].any())

    def embed(self, lines: Iterable[str]) -> np.ndarray:
        """The plain mean of each line's word vectors. A token with no known word in it counts by its n-grams."""
        lines = lines if isinstance(lines, str) else list(lines)
        known = self.encode(lines)
        tokens = list({token: None for line in lines for token in split(line)})
        unknown = [
            token for token, size in zip(tokens, self.encode([[t] for t in tokens]).lengths, strict=True) if not size
        ]
        composed = WordVectors(unknown, self._from_ngrams(unknown))
        composed_rows = Ragged.of([[composed.key_to_index[t] for t in split(line) if t in composed] for line in lines])
        sums = sum_rows(self.vectors, known) + sum_rows(composed.vectors, composed_rows)
        return sums / np.maximum(known.lengths + composed_rows.lengths, 1)[:, None].astype(np.float32)

    def identity(self) -> Iterable[object]:
        return *super().identity(), self.config, self.buckets, self.ngram_vectors

    def _as_fasttext(self) -> VectorFile:
        (sums, sizes), ngrams = (
            self.ngram_sums(self.index_to_key),
            Ngrams(self.config, self.buckets, self.ngram_vectors),
        )
        return super()._as_fasttext()._replace(vectors=self.vectors * (sizes + 1) - sums, ngrams=ngrams)

    def _from_ngrams(self, words: list[str]) -> np.ndarray:
        sums, sizes = self.ngram_sums([self._key(word) for word in words])
        return sums / np.maximum(sizes, 1)

    def _look_up(self, words: list[str]) -> np.ndarray:
        indices = np.array([self.key_to_index.get(self._key(word), -1) for word in words], int)
        vectors, unseen = self.vectors[indices], np.flatnonzero(indices < 0)
        if len(unseen):
            vectors[unseen] = self._from_ngrams([words[i] for i in unseen])
        for i in unseen[~vectors[unseen].any(1)]:
            raise UnknownWordError(words[i], self.index_to_key)
        return vectors
