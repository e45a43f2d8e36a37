"""Choosing the widths of rows, and the examples that go into rows of each shape."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

Batching = Literal["packed", "bucketed", "shuffled"]
type Groups = Iterator[tuple[np.ndarray, np.ndarray]]
"""For each shape of row, its examples and its fields' widths."""

# The widths that rows may have. Each one in use costs a compilation.
_WIDTHS = {
    "packed": 2 ** np.arange(4, 31),
    "bucketed": np.append([8, 12, 16, 20, 24], np.outer(2 ** np.arange(26), [32, 48])),
    "shuffled": np.array([2**31]),
}


def packing_width(lengths: np.ndarray, tokens: int) -> int:
    """About four examples share a row: narrower rows pack badly, and in wider ones attention costs more."""
    return min(4 * int(lengths.mean()), tokens // 4, 512)


def packed_shapes(lengths: np.ndarray, tokens: int) -> list[np.ndarray]:
    """One or two shapes for these (examples, fields). A few long summaries then do not widen every decoder row."""
    totals, usual, longest = lengths.sum(0), np.quantile(lengths, 0.99, 0, method="higher"), lengths.max(0)
    main, allowed = totals.argmax(), _WIDTHS["packed"]
    width = allowed[(allowed >= usual[main]) & (2 * allowed > packing_width(lengths[:, main], tokens))][0]
    usual = round_up(np.maximum(usual, width * totals // totals[main]), 8)
    widest = np.maximum(usual, round_up(longest, 8))
    # A second shape costs a compilation, which a short run or a small saving would not repay.
    return [usual, widest] if totals[main] > 50 * tokens and widest.sum() > 1.1 * usual.sum() else [widest]


def by_shape(lengths: np.ndarray, tokens: int, shapes: Sequence[np.ndarray]) -> Groups:
    holds = (lengths[:, None] <= np.array(shapes)).all(-1)
    first = holds.argmax(1)
    waiting = np.argsort(-first, kind="stable")
    while len(waiting):
        index = first[waiting[0]]
        count = _filled(np.count_nonzero(first[waiting] == index), lengths[waiting].max(1), tokens)
        yield waiting[:count], shapes[index]
        waiting = waiting[count:]


def by_length(lengths: np.ndarray, tokens: int, batching: Batching, narrowest: int, full: bool) -> Groups:
    """The shapes fit the examples closely. With `full`, every part of a corpus gets the same few shapes."""
    allowed = _WIDTHS[batching]
    bounds = np.append(0, allowed[2 * allowed > narrowest] if batching == "packed" else allowed)
    longest = lengths.max(1)
    waiting = np.argsort(-longest, kind="stable")
    while len(waiting):
        index = max(1, np.searchsorted(bounds, longest[waiting[0]]))
        narrower, width = bounds[index - 1 : index + 1]
        room = longest[waiting] if batching == "packed" else np.full(len(waiting), width)
        count = _filled(np.count_nonzero(longest[waiting] > narrower), room, tokens)
        slots, waiting = waiting[:count], waiting[count:]

        widths = round_up(np.maximum(lengths[slots].max(0), 1), 4 if batching == "bucketed" else 8)
        if full and batching != "shuffled":
            widths = np.full_like(widths, width)
        if batching == "packed":
            # Widths in proportion to the fields' totals let all fields fill up together.
            totals = lengths[slots].sum(0)
            widths = np.maximum(widths, round_up(width * totals // max(totals.max(), 1), 8))
        yield slots, widths


def _filled(count: int | np.integer, room: np.ndarray, tokens: int) -> int:
    """If few examples need rows this wide, shorter ones join them, so that their batch is not nearly empty."""
    return max(int(count), int(np.searchsorted(room.cumsum(), tokens * 0.8)), 1)


def round_up(value: np.ndarray | int, multiple: int) -> np.ndarray:
    return -(-np.asarray(value) // multiple) * multiple


def power_above(value: int, base: int) -> int:
    """The least power of `base` that is at least `value`. `base` is a power of two."""
    return base ** -(-int(value - 1).bit_length() // (base.bit_length() - 1))


def window_starts(length: int, size: int, overlap: int) -> range:
    """Windows of `size` tokens that cover a text. An empty text has none."""
    return range(0, max(length - overlap, length > 0), size - overlap)


def enough(needed: int, usual: float, multiple: int = 1) -> int:
    """The usual size, or if that is too small, one of a few larger ones."""
    size = int(round_up(math.ceil(usual), multiple))
    return size + int(round_up(max(needed - size, 0), int(round_up(size // 4 + 1, multiple))))
