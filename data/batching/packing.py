"""Fitting examples into rows of a fixed width, so that almost no work goes to padding."""

import numpy as np

from ..ragged import Ragged, ranges

_GROUP = 2048  # Examples packed together. The time for each grows with this, and the waste shrinks.


def pack(lengths: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The row of each example. `lengths` is (examples, fields), and no row overflows `widths` in any field."""
    longest_first = np.argsort(-(lengths / widths).max(1), kind="stable")
    # Groups that each span all lengths are packed side by side, one array operation for all of them.
    groups = -(-len(lengths) // _GROUP)
    filler = -len(lengths) % groups
    sizes = np.pad(lengths[longest_first], ((0, filler), (0, 0))).reshape(-1, groups, len(widths))
    chosen = np.concatenate([_pack_groups(part, widths) for part in np.array_split(sizes, -(-groups // 64), 1)], 1)
    rows = np.empty(len(lengths), np.int64)
    rows[longest_first] = (chosen * groups + np.arange(groups)).ravel()[: len(lengths)]
    return np.unique(rows, return_inverse=True)[1]


def _pack_groups(sizes: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Fill one row of every group at a time, always with the example that leaves the fields most evenly filled."""
    examples, groups, _ = sizes.shape
    shares = (sizes / widths).transpose(2, 1, 0).astype(np.float32, order="C")
    need = sizes.transpose(2, 1, 0).astype(np.int32, order="C")
    worth = shares.sum(0)
    free = np.repeat(widths[:, None], groups, 1).astype(np.int32)
    row, every = np.zeros(groups, np.int64), np.arange(groups)
    chosen = np.full((groups, examples), -1)
    while (waiting := chosen < 0).any():
        fits = waiting & (need <= free[..., None]).all(0)
        left = (free / widths[:, None]).astype(np.float32)[..., None] - shares
        best = np.where(fits, worth - 2 * np.ptp(left, axis=0), -np.inf).argmax(1)
        placed = fits[every, best]
        chosen[every[placed], best[placed]] = row[placed]
        free = np.where(placed, free - need[:, every, best], widths[:, None]).astype(np.int32)
        row += ~placed
    return chosen.T


def place_in_rows(examples: Ragged, row: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """For each token, its place in the flattened batch, and its example's number in its row, from 1.

    `row` has each example's row, in ascending order.
    """
    first_in_row = np.searchsorted(row, row)
    places = ranges(row * width + examples.offsets[:-1] - examples.offsets[first_in_row], examples.lengths)
    return places, np.repeat(np.arange(len(row)) - first_in_row + 1, examples.lengths)
