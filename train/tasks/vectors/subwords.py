"""Word vectors with character n-grams."""

import dataclasses
from functools import cached_property
from pathlib import Path

import flax.linen as nn
import numpy as np

from ....data.ragged import Ragged
from ....data.readers.corpus import read_lines_or_documents
from ....data.tokenizers.ngrams import NgramRows, ngram_buckets
from ....data.types import Arrays, Source
from ....zoo.configs.vectors import FastTextConfig, VectorConfig
from ....zoo.vectors.subwords import SubwordVectors
from ....zoo.vectors.words import WordVectors, sum_rows
from ...engine.job import Batch, Job
from ...engine.vectors.sparse import SparseStep
from ...recipes.vectors import FastTextRecipe
from ..initialization.pretrained import inherit_settings
from .words import WordTask


def prepare(recipe: FastTextRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    return SubwordTask(recipe, read_lines_or_documents(data, recipe.encoding, recipe.fields).text, resumed).job()


class SubwordTask(WordTask):
    def build(self, config: VectorConfig, **attributes: int) -> nn.Module:
        assert isinstance(config, FastTextConfig)
        if isinstance(self.start, SubwordVectors):
            config = inherit_settings(config, **dataclasses.asdict(self.start.config))
        in_use = np.zeros(config.buckets, bool)
        in_use[self._ngrams(config).values] = True
        if isinstance(self.start, SubwordVectors):
            in_use[self.start.buckets] = True
        self.vocabulary["buckets"] = np.flatnonzero(in_use).tolist()
        return super().build(config, ngrams=len(self.vocabulary["buckets"]))

    @cached_property
    def spellings(self) -> NgramRows:
        return NgramRows.of(self._ngrams(self.module.config), np.array(self.vocabulary["buckets"], np.int32))

    def step(self) -> SparseStep:
        self.spellings  # noqa: B018  Computed now, before several threads need it.
        return SparseStep(self.module.gradients, self.recipe.learning_rate, subwords=self.module)

    def finish_blocks(self, lanes: list[Arrays]) -> tuple[list[Arrays], Batch]:
        middle = slice(self.recipe.window, -self.recipe.window)
        words, lines = (np.stack([blocks[name][..., middle] for blocks in lanes]) for name in ("words", "lines"))
        centres, spellings = self.spellings.for_step(words, lines >= 0)
        return [blocks | {"centres": own} for blocks, own in zip(lanes, centres, strict=True)], {"spellings": spellings}

    @property
    def indexes(self) -> dict[str, tuple[str, ...]]:
        return super().indexes | {"inputs": ("centres",)}

    def pretrained_rows(self, start: WordVectors, tables: dict[str, np.ndarray]) -> None:
        super().pretrained_rows(start, tables)
        inputs, words = tables["inputs"], self.module.vocab_size
        inputs[words:] = 0
        if isinstance(start, SubwordVectors):
            inputs[words + np.searchsorted(self.vocabulary["buckets"], start.buckets)] = start.ngram_vectors
        # A known word's own row makes up the difference, so that the mean of its rows is the vector that it had.
        known = self.spellings.rows.select(np.arange(len(start)))
        inputs[: len(start)] += start.vectors * known.lengths[:, None] - sum_rows(inputs, known)

    def _ngrams(self, config: FastTextConfig) -> Ragged:
        return ngram_buckets(self.corpus.words, config.min_n, config.max_n, config.buckets)
