"""Windows over one long stream of tokens, for language models. The first token is never predicted.

A batch has `inputs`, the `target` that follows each input, and whether that target is `scored`.
"""

from collections.abc import Iterator

import numpy as np

from ..io.threads import thread_safe_cache
from ..types import Arrays
from .shares import WHOLE, Share

_MAX_SHUFFLED = 2**18  # It bounds the memory of an epoch's plan.


class StreamBatches:
    """Call it with a step. Each epoch scores every token once, with new window boundaries and a new order."""

    def __init__(self, stream: np.ndarray, context: int, tokens: int, seed: int = 0, row_multiple: int = 1) -> None:
        self._stream, self._context, self._seed = stream, context, seed
        windows = -(-(len(stream) - 2) // context) + 1
        # A long stream is shuffled as stretches of a few windows, and each pass takes one window from every stretch.
        self._passes = -(-windows // _MAX_SHUFFLED)
        self._stretches = -(-windows // self._passes)
        self._windows = self._passes * self._stretches
        self.steps_per_epoch = -(-self._windows // max(1, tokens // context))
        self.rows = -(-self._windows // (self.steps_per_epoch * row_multiple)) * row_multiple
        self._plan = thread_safe_cache(self._plan_epoch, 2)

    def __call__(self, step: int, share: Share = WHOLE) -> Arrays:
        epoch, position = divmod(step, self.steps_per_epoch)
        (first_end, order, turns), places = self._plan(epoch), position + self.steps_per_epoch * share.rows(self.rows)
        turn, place = np.divmod(places[places < self._windows], self._stretches)
        ends = first_end + self._context * (order[place] * self._passes + (turn + turns[place]) % self._passes)
        starts = np.maximum(ends - self._context, 0)
        return _windows(self._stream, starts, starts, ends, (len(places), self._context))

    def _plan_epoch(self, epoch: int) -> tuple[np.int64, np.ndarray, np.ndarray]:
        random, count = np.random.default_rng([self._seed, epoch]), self._stretches
        return 1 + random.integers(self._context), random.permutation(count), random.integers(self._passes, size=count)


def strided(stream: np.ndarray, window: int, stride: int, tokens: int) -> Iterator[Arrays]:
    """Windows `stride` apart, for evaluation. Each scores only the tokens that the previous one did not."""
    starts = np.arange(0, max(len(stream) - 1 - window, 0) + stride, stride)
    firsts, rows = np.where(starts, starts + window - stride, 0), min(max(1, tokens // window), len(starts))
    for top in range(0, len(starts), rows):
        chosen = slice(top, top + rows)
        yield _windows(stream, starts[chosen], firsts[chosen], starts[chosen] + window, (rows, window))


def _windows(
    stream: np.ndarray, starts: np.ndarray, firsts: np.ndarray, ends: np.ndarray, shape: tuple[int, int]
) -> Arrays:
    """Rows that read from `starts`, and score the predictions made from `firsts` up to `ends`."""
    edges = np.zeros((3, shape[0], 1), np.int64)
    edges[:, : len(starts), 0] = starts, firsts, ends
    starts, firsts, ends = edges
    places = starts + np.arange(shape[1] + 1)
    tokens = stream.take(places, mode="clip")
    scored = (firsts <= places) & (places < np.minimum(ends, len(stream) - 1))
    return {"inputs": tokens[:, :-1], "target": tokens[:, 1:], "scored": scored[:, :-1]}
