"""Running text as blocks of neighbouring words, for models that learn from a word's window."""

from typing import Literal

import numpy as np

from ..io.threads import thread_safe_cache
from ..ragged import Ragged, ranges
from ..types import Arrays

Subsampling = Literal["word2vec", "paper"]

_SPAN = 1024  # Words that stay together when the corpus is shuffled.
_MIN_STEPS = 64  # in an epoch, so that a small corpus still sees the learning rate fall smoothly


def keep_probabilities(counts: np.ndarray, threshold: float, formula: Subsampling = "word2vec") -> np.ndarray:
    """The chance that an occurrence of each word survives subsampling. A threshold of 0 keeps all."""
    if threshold == 0:
        return np.ones(len(counts))
    ratio = threshold * counts.sum() / np.maximum(counts, 1)
    return np.minimum(1, np.sqrt(ratio) + (ratio if formula == "word2vec" else 0))


class Windows:
    """Call it with a step. Each epoch, every word that survives subsampling is a centre once.

    A block is `centres` consecutive words with `window` more on each side. A batch has:

    - `words`, of shape (updates, blocks, centres + 2 * window);
    - `lines`, of that shape: equal for words of one line, and -1 where there is no word;
    - `documents`, of that shape and on request: the number of each word's line in the corpus;
    - `updates`: how many of them are filled, since subsampling leaves a random number of words;
    - `read`: how many words of the corpus they came from.
    """

    def __init__(
        self,
        corpus: Ragged,
        keep: np.ndarray,
        *,
        window: int,
        centres: int,
        blocks: int,
        words: int,
        documents: bool = False,
        align: int = 1,
        lanes: int = 1,
        seed: int = 0,
    ) -> None:
        """A step reads about `words` words of the corpus, and an update has `blocks` blocks.

        Each line starts at a multiple of `align` centres. An epoch's steps divide among `lanes`.
        """
        self._corpus, self._window, self._centres, self._blocks, self._seed = corpus, window, centres, blocks, seed
        self._keep, self._documents = keep.astype(np.float32), documents
        spans = -(-len(corpus.values) // _SPAN)
        self.steps_per_epoch = max(-(-len(corpus.values) // words), min(_MIN_STEPS, spans // 32), 1)
        self.steps_per_epoch += -self.steps_per_epoch % lanes
        self._spans = spans
        most_words = min(-(-spans // self.steps_per_epoch) * _SPAN, len(corpus.values))
        self._align = align
        lines_in_span = np.diff(np.searchsorted(corpus.offsets, np.arange(spans + 1) * _SPAN)) + 1
        most_words += (align - 1) * int(np.sort(lines_in_span)[-(most_words // _SPAN + 1) :].sum())
        self._capacity = -(-most_words // (centres * blocks))
        self._plan = thread_safe_cache(self._plan_epoch, 2)

    def __call__(self, step: int) -> Arrays:
        epoch, position = divmod(step, self.steps_per_epoch)
        random = np.random.default_rng([self._seed, epoch, position + 1])
        starts = np.sort(self._plan(epoch)[position]) * _SPAN
        words, lines, documents = self._read(starts, random)

        updates = -(-len(words) // (self._centres * self._blocks))
        # Blocks are shuffled, so that one update does not see only one topic.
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
        } | ({"documents": in_blocks(documents.take(lines), 0)} if self._documents else {})

    def _plan_epoch(self, epoch: int) -> list[np.ndarray]:
        return np.array_split(np.random.default_rng([self._seed, epoch]).permutation(self._spans), self.steps_per_epoch)

    def _read(self, starts: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The surviving words of the spans at `starts`, the unbroken run that each is in, and the line of each run."""
        values, offsets = self._corpus.values, self._corpus.offsets
        words = np.concatenate([values[start : start + _SPAN] for start in starts.tolist()])
        kept = np.flatnonzero(random.random(len(words), np.float32) < self._keep.take(words))

        first, last = np.searchsorted(offsets, [starts, np.minimum(starts + _SPAN, len(values))])
        jumps = starts[np.diff(starts, prepend=-1 - _SPAN) != _SPAN]
        run_starts = np.union1d(offsets[ranges(first, last - first)], jumps)
        places = np.searchsorted(starts, run_starts - run_starts % _SPAN) * _SPAN + run_starts % _SPAN
        sizes = np.diff(np.searchsorted(kept, places), append=len(kept))
        runs = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        words = words.take(kept)
        if self._align > 1:
            gaps = np.repeat(sizes.cumsum(), -sizes % self._align)
            words, runs = np.insert(words, gaps, 0), np.insert(runs, gaps, -1)
        return words, runs, np.searchsorted(offsets, run_starts, "right") - 1


def document_blocks(documents: Ragged, keep: np.ndarray, rows: int, window: int, centres: int, seed: int) -> Arrays:
    """`words` and `lines` in which block `i` of every update walks through document `i`.

    Subsampling draws one number for each position, so what a document keeps does not depend on the others.
    """
    place = ranges(np.zeros(len(documents), np.int64), documents.lengths)
    draws = np.random.default_rng(seed).random(documents.lengths.max(initial=0), np.float32)
    kept = np.flatnonzero(draws.take(place) < keep.take(documents.values))
    lengths = np.diff(np.searchsorted(kept, documents.offsets))
    width = max(1, -(-lengths.max(initial=0) // centres)) * centres + 2 * window
    padded = np.full((rows, width), -1, np.int32)
    padded.put(ranges(np.arange(len(lengths)) * width + window, lengths), documents.values.take(kept))
    blocks = np.lib.stride_tricks.sliding_window_view(padded, centres + 2 * window, 1)[:, ::centres].swapaxes(0, 1)
    return {"words": np.maximum(blocks, 0), "lines": np.minimum(blocks, 0)}
