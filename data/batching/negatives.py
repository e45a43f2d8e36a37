"""Negative sampling of words."""

import numpy as np


class NegativeSampler:
    """Draws word `i` in proportion to `counts[i] ** power`."""

    def __init__(self, counts: np.ndarray, power: float = 0.75, seed: int = 0) -> None:
        cumulative = np.cumsum(counts.astype(np.float64) ** power)
        edges = np.rint(cumulative / cumulative[-1] * max(2**18, 48 * len(counts))).astype(np.int64)
        self._seed = seed
        self._table = np.repeat(np.arange(len(counts), dtype=np.int32), np.diff(edges, prepend=0))
        # A slice of a shuffled table is a random sample that needs no random number or cache miss for each word.
        np.random.default_rng(seed).shuffle(self._table)

    def draw(self, step: int, shape: tuple[int, ...]) -> np.ndarray:
        start = np.random.default_rng([self._seed, step]).integers(len(self._table))
        return self._table.take(np.arange(start, start + np.prod(shape)), mode="wrap").reshape(shape)
