"""Running text as blocks of neighbouring words, for models that learn from a word's window."""

import functools
from typing import Literal

import numpy as np

from .ragged import Ragged, ranges

Subsampling = Literal["word2vec", "paper"]

_SPAN = 1024  # Words that stay together when the corpus is shuffled.
_FEWEST_STEPS = 64  # in an epoch, so that a small corpus still sees the learning rate fall smoothly


def keep_probabilities(counts: np.ndarray, threshold: float, formula: Subsampling = "word2vec") -> np.ndarray:
    """The chance that an occurrence of each word survives subsampling. A threshold of 0 keeps all."""
    if threshold == 0:
        return np.ones(len(counts))
    ratio = threshold * counts.sum() / counts
    return np.minimum(1, np.sqrt(ratio) + (ratio if formula == "word2vec" else 0))


class Windows:
    """Call it with a step. Each epoch, every word that survives subsampling is a centre once.

    A block is `centres` consecutive words with `window` more on each side. A batch has:

    - `words`, of shape (updates, blocks, centres + 2 * window);
    - `lines`, of that shape: equal for words of one line, and -1 where there is no word;
    - `updates`: how many of them are filled, since subsampling leaves a random number of words;
    - `read`: how many words of the corpus they came from.
    """

    def __init__(
        self, corpus: Ragged, keep: np.ndarray, *, window: int, centres: int, blocks: int, words: int, seed: int = 0
    ) -> None:
        """A step reads about `words` words of the corpus, and an update has `blocks` blocks."""
        self._corpus, self._window, self._centres, self._blocks, self._seed = corpus, window, centres, blocks, seed
        self._keep = keep.astype(np.float32)
        spans = -(-len(corpus.values) // _SPAN)
        self.steps_per_epoch = max(-(-len(corpus.values) // words), min(_FEWEST_STEPS, spans // 32), 1)
        self._spans = spans
        most_words = min(-(-spans // self.steps_per_epoch) * _SPAN, len(corpus.values))
        self._capacity = -(-most_words // (centres * blocks))
        self._plan = functools.lru_cache(2)(self._plan_epoch)

    def __call__(self, step: int) -> dict[str, np.ndarray]:
        epoch, position = divmod(step, self.steps_per_epoch)
        random = np.random.default_rng([self._seed, epoch, position + 1])
        starts = np.sort(self._plan(epoch)[position]) * _SPAN
        words, lines = self._read(starts, random)

        updates = -(-len(words) // (self._centres * self._blocks))
        # Blocks are shuffled, so that one update does not dwell on one topic's words.
        order = random.permutation(updates * self._blocks)
        margins = self._window, max(updates, 1) * self._blocks * self._centres - len(words) + self._window
        width = self._centres + 2 * self._window

        def in_blocks(values: np.ndarray, empty: int) -> np.ndarray:
            padded = np.pad(values, margins, constant_values=empty)
            blocks = np.full((self._capacity * self._blocks, width), empty, np.int32)
            blocks[: len(order)] = np.lib.stride_tricks.sliding_window_view(padded, width)[order * self._centres]
            return blocks.reshape(self._capacity, self._blocks, width)

        return {
            "words": in_blocks(words, 0),
            "lines": in_blocks(lines, -1),
            "updates": np.array(updates, np.int32),
            "read": np.array(np.minimum(_SPAN, len(self._corpus.values) - starts).sum(), np.int32),
        }

    def _plan_epoch(self, epoch: int) -> list[np.ndarray]:
        return np.array_split(np.random.default_rng([self._seed, epoch]).permutation(self._spans), self.steps_per_epoch)

    def _read(self, starts: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The surviving words of the spans at `starts`, and a number for the line of each."""
        values, offsets = self._corpus.values, self._corpus.offsets
        words = np.concatenate([values[start : start + _SPAN] for start in starts.tolist()])
        kept = np.flatnonzero(random.random(len(words), np.float32) < self._keep.take(words))

        first, last = np.searchsorted(offsets, [starts, np.minimum(starts + _SPAN, len(values))])
        places = np.arange(len(starts)) * _SPAN
        line_starts = offsets[ranges(first, last - first)] + np.repeat(places - starts, last - first)
        jumps = places[1:][np.diff(starts) != _SPAN]
        edges = np.searchsorted(kept, np.sort(np.concatenate([[0], line_starts, jumps, [len(words)]])))
        return words.take(kept), np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))
