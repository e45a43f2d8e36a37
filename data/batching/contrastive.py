"""Batches for an embedder: texts packed into rows, and how each relates to the others in its batch."""

import math
from collections.abc import Callable

import numpy as np

from ..io.threads import thread_safe_cache
from ..ragged import Ragged, ranges
from ..types import Arrays
from .packing import pack, place_in_rows
from .shapes import enough, packing_width, round_up
from .shares import WHOLE, Share

IGNORED, NEGATIVE, POSITIVE = 0, 1, 2
NO_TEXT = -1

type Draw = Callable[[np.random.Generator], np.ndarray]
"""An epoch's examples in a random order. Each is a row of texts' indices, padded with `NO_TEXT`."""
type Relate = Callable[[np.ndarray], np.ndarray]
"""From a batch's examples to an array with an entry for each, or with a row for each of their texts."""

_FILL = 0.92  # of the rows, on average. The rest lets nearly every batch have the same shape.


class ContrastiveBatches:
    """Call it with a step. Every batch has about `tokens` tokens, from examples drawn without regard to length.

    A batch has `tokens` and `tokens_segments` as `Batches` does. `slots` has, at each token that is pooled, its text's
    place among the batch's texts, from 1. `targets` is what `relate` gives, split evenly among the rows.

    Args:
        texts: The tokens of all the different texts.
        pooled: For each text, its first and last tokens to pool.
    """

    def __init__(
        self, texts: Ragged, pooled: np.ndarray, draw: Draw, relate: Relate, tokens: int, seed: int, row_multiple: int
    ) -> None:
        self._texts, self._pooled, self._draw, self._relate, self._seed = texts, pooled, draw, relate, seed
        self._lengths, self._row_multiple = np.append(texts.lengths, 0), row_multiple
        examples = draw(np.random.default_rng(0))
        lengths = self._lengths[examples[examples != NO_TEXT]]
        self._width, self._widest = _widths(lengths, tokens)
        self.steps_per_epoch = max(1, min(math.ceil(lengths.sum() / (_FILL * tokens)), len(examples) // 2))
        self._usual_tokens = lengths.sum() / self.steps_per_epoch / _FILL
        self._usual_examples = 1.25 * len(examples) / self.steps_per_epoch + 4
        self._plan = thread_safe_cache(self._plan_epoch, 2)

    def __call__(self, step: int, share: Share = WHOLE) -> Arrays:
        epoch, position = divmod(step, self.steps_per_epoch)
        examples = self._plan(epoch)[position]
        slots = np.flatnonzero(examples.ravel() != NO_TEXT)
        lengths = self._lengths[examples.ravel()[slots]]
        width = self._width if lengths.max(initial=0) <= self._width else self._widest
        row = pack(lengths[:, None], np.array([width])) if len(slots) else slots
        order = np.argsort(row, kind="stable")
        slots, row = slots[order], row[order]
        chosen = examples.ravel()[slots]
        places, numbers = place_in_rows(texts := self._texts.select(chosen), row, width)
        height = enough(row.max(initial=0) + 1, self._usual_tokens / width, self._row_multiple)
        batch = {name: np.zeros((height, width), np.int32) for name in ("tokens", "tokens_segments", "slots")}
        batch["tokens"].put(places, texts.values)
        batch["tokens_segments"].put(places, numbers)
        first, last = self._pooled[chosen].T
        pooled = places[ranges(texts.offsets[:-1] + first, last - first + 1)]
        batch["slots"].put(pooled, np.repeat(slots + 1, last - first + 1))

        padded = np.full((enough(len(examples), self._usual_examples, height), examples.shape[1]), NO_TEXT)
        padded[: len(examples)] = examples
        targets = self._relate(padded)
        batch["targets"] = targets.reshape(height, -1, *targets.shape[1:])
        return {name: array[share.rows(height)] for name, array in batch.items()}

    def _plan_epoch(self, epoch: int) -> list[np.ndarray]:
        examples = self._draw(np.random.default_rng([self._seed, epoch]))
        totals = self._lengths[examples].sum(1).cumsum()
        return np.split(examples, np.searchsorted(totals, np.linspace(0, totals[-1], self.steps_per_epoch + 1)[1:-1]))


def _widths(lengths: np.ndarray, tokens: int) -> tuple[int, int]:
    """That of most batches' rows, and that of the one batch in five at most that has a longer text."""
    usual = np.quantile(lengths, 1 - 0.2 / max(tokens / lengths.mean(), 1))
    width, widest = (
        round_up(np.maximum([usual, lengths.max()], packing_width(lengths, tokens)), 16).astype(int).tolist()
    )
    return widest if widest <= 2 * width else width, widest
