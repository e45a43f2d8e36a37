"""Sequences of unequal length, stored end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Ragged:
    """Sequence `i` is `values[offsets[i]:offsets[i + 1]]`. Either array may be memory-mapped."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int] | np.ndarray]) -> Self:
        offsets = np.cumsum([0, *map(len, sequences)])
        return cls(np.fromiter(chain.from_iterable(sequences), np.int32, offsets[-1]), offsets)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        parts = [cls.of([]), *parts]
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), np.append(0, lengths.cumsum()))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def without_negatives(self) -> Self:
        gone = self.values < 0
        return type(self)(self.values[~gone], self.offsets - np.searchsorted(np.flatnonzero(gone), self.offsets))

    def select(self, indices: np.ndarray) -> Self:
        """The sequences at `indices`, in that order."""
        lengths = self.offsets[indices + 1] - self.offsets[indices]
        return type(self)(self.values[ranges(self.offsets[indices], lengths)], np.append(0, np.cumsum(lengths)))


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, joined."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
