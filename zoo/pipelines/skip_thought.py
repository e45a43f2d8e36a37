"""Sentence vectors from a trained Skip-Thought encoder."""

from collections.abc import Iterable

import numpy as np

from ...data.readers.sources import as_strings
from ...data.tokenizers.characters import WORD_LENGTH, source_tokenizer
from ..retrieval.searcher import Searcher
from .batching import Batcher
from .network import TextNetwork


class ThoughtVectors(TextNetwork, Searcher):
    def embed(self, lines: Iterable[str]) -> np.ndarray:
        """One vector for each line, of any length, or zeros if it is blank."""
        config = self.module.config
        encoded = source_tokenizer(self.tokenizer, config.embedding).encode(
            [line.strip() for line in as_strings(lines)]
        )
        vectors = np.zeros((len(encoded), config.hidden), np.float32)
        batcher = Batcher(lambda rows, width: 32 * rows * width * config.hidden)
        batches = batcher([ids if len(ids) > 1 else [] for ids in encoded])
        for batch, outputs in self._run(batches, lambda batch: [batch.tokens]):
            rows, columns = batch.starts()
            vectors[batch.examples[rows, columns]] = outputs[rows]
        return vectors

    def identity(self) -> Iterable[object]:
        return self._identity()

    def _example_inputs(self, length: int | None) -> list[np.ndarray]:
        (ids,) = super()._example_inputs(length)
        return [np.tile(ids[:, None], WORD_LENGTH) if self.module.config.embedding == "char-cnn" else ids]
