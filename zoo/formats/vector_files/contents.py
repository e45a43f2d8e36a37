"""What a word-vector file holds."""

from typing import NamedTuple

import numpy as np

from ...configs.vectors import FastTextConfig


class Ngrams(NamedTuple):
    config: FastTextConfig
    buckets: np.ndarray
    """The hash buckets that have a vector, sorted. The others hold zeros."""
    vectors: np.ndarray


class VectorFile(NamedTuple):
    words: list[str]
    vectors: np.ndarray
    """With n-grams, these are the words' own rows, before their n-grams are averaged in."""
    counts: np.ndarray | None = None
    outputs: np.ndarray | None = None
    ngrams: Ngrams | None = None
