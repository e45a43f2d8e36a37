"""Sentence vectors by smooth inverse frequency."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...data.ragged import Ragged
from .words import WordVectors


class SentenceVectors:
    def __init__(self, words: WordVectors, module: Any, params: Any) -> None:
        self.words, self.module, self.params = words, module, params
        self._weights = module.weights(params["frequencies"])

    @classmethod
    def from_run(cls, folder: Path, saved: dict[str, Any], module: Any, params: Any) -> Self:
        return cls(WordVectors.from_run(folder, saved, module, params), module, params)

    def encode(self, lines: Iterable[str]) -> Ragged:
        return self.words.encode(lines)

    def embed(self, lines: Iterable[str]) -> np.ndarray:
        """One vector for each line, or zeros if it has no known word."""
        means = self.words.mean_of(self.encode(lines), self._weights)
        return np.array(self.module.apply({"params": self.params}, means))
