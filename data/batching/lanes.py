"""Blocks for lanes. Each lane trains on a copy of only those rows that its blocks use."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..types import Arrays
from .shapes import enough

_SPARE = 1.05  # times the rows that the first step used, so that nearly all steps have one shape
ABSENT = np.iinfo(np.int32).max


class Merge(NamedTuple):
    """A table's rows that any lane used, dealt out into one part for each lane. Padding is `ABSENT`."""

    rows: np.ndarray
    """Of shape (parts, rows)."""
    sources: np.ndarray
    """Of shape (parts, lanes, moves): the places in each lane's copy of those rows that it has."""
    targets: np.ndarray
    """Their places in the part."""


class Renumbering:
    """`indexes` has, for each table, the arrays of the blocks that index it.

    An array that indexes two tables must come first for both, so that it gets the same numbers.
    """

    def __init__(
        self, indexes: Mapping[str, Sequence[str]], first_lanes: Sequence[Arrays], updates: Sequence[np.ndarray]
    ) -> None:
        self._indexes = indexes
        self._usual = {}
        for table, names in indexes.items():
            used = [_used_rows(blocks, names, count) for blocks, count in zip(first_lanes, updates, strict=True)]
            self._usual[table] = _SPARE * max(map(len, used)), _SPARE * len(_distinct(np.concatenate(used))) / len(used)

    def __call__(
        self, lanes: Sequence[Arrays], updates: Sequence[np.ndarray]
    ) -> tuple[list[Arrays], list[Arrays], dict[str, Merge]]:
        """Each lane's blocks with the new numbers, and the rows that it copies from each table; and how to merge."""
        renumbered, copied, merges = [dict(blocks) for blocks in lanes], [dict[str, np.ndarray]() for _ in lanes], {}
        for table, names in self._indexes.items():
            used = [_used_rows(blocks, names, count) for blocks, count in zip(lanes, updates, strict=True)]
            every, (usual_own, usual_part) = _distinct(np.concatenate(used)), self._usual[table]
            own, part = enough(max(map(len, used)), usual_own), enough(-(-len(every) // len(lanes)), usual_part)
            for lane, rows in enumerate(used):
                numbers = _places_of(rows)
                renumbered[lane] |= {name: numbers.take(lanes[lane][name], mode="clip") for name in names}
                copied[lane][table] = np.pad(rows, (0, own - len(rows)))
            merges[table] = _merge(used, every, own, part)
        return renumbered, copied, merges


def _merge(used: list[np.ndarray], every: np.ndarray, own: int, part: int) -> Merge:
    """`own` and `part` are the padded sizes of a lane's copy and of a part."""
    count, places = len(used), _places_of(every)
    targets, parts = zip(*(np.divmod(places[rows], count) for rows in used), strict=True)
    sizes = [np.bincount(each, minlength=count) for each in parts]
    shape = count, count, enough(int(np.max(sizes)), own / count + 4 * (own / count) ** 0.5)
    rows = np.pad(every, (0, count * part - len(every)), constant_values=ABSENT).reshape(part, count).T.copy()
    merge = Merge(rows, np.zeros(shape, np.int32), np.full(shape, ABSENT, np.int32))
    for lane in range(count):
        order = np.argsort(parts[lane].astype(np.uint8), kind="stable")
        filled = np.arange(shape[2]) < sizes[lane][:, None]
        merge.sources[:, lane][filled], merge.targets[:, lane][filled] = order, targets[lane][order]
    return merge


def _used_rows(blocks: Arrays, names: Sequence[str], updates: np.ndarray) -> np.ndarray:
    """Those of the first array, and then those that only later ones have."""
    rows = np.zeros(0, np.int32)
    for name in names:
        more = _distinct(blocks[name][: max(int(updates), 1)].ravel())
        rows = np.append(rows, more[~np.isin(more, rows, kind="table")])
    return rows


def _distinct(rows: np.ndarray) -> np.ndarray:
    """`np.unique`, with no sort."""
    seen = np.zeros(rows.max() + 1, bool)
    seen[rows] = True
    return np.flatnonzero(seen).astype(np.int32)


def _places_of(rows: np.ndarray) -> np.ndarray:
    places = np.zeros(rows.max() + 1, np.int32)
    places[rows] = np.arange(len(rows))
    return places
