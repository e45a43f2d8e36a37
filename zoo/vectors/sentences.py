"""Sentence vectors by smooth inverse frequency."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from ...data.ragged import Ragged
from ..abilities import Pipeline
from ..formats.saved_run import SavedRun
from ..retrieval.searcher import Searcher
from .words import WordVectors


class SentenceVectors(Pipeline, Searcher):
    def __init__(self, run: SavedRun) -> None:
        self.words, self.module, self.params = WordVectors.from_run(run), run.module, run.params
        self._weights = self.module.weights(self.params["frequencies"])

    @classmethod
    def from_run(cls, run: SavedRun) -> Self:
        return cls(run)

    def encode(self, lines: Iterable[str]) -> Ragged:
        return self.words.encode(lines)

    def identity(self) -> Iterable[object]:
        return *self.words.identity(), self.module.config, *self.params.values()

    def embed(self, lines: Iterable[str]) -> np.ndarray:
        """One vector for each line, or zeros if it has no known word."""
        means = self.words.mean_of(self.encode(lines), self._weights)
        return np.array(self.module.apply({"params": self.params}, means))
