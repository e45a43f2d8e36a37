"""The one batcher for inference: inputs of any lengths go into a few shapes, each within a memory budget."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from ...data.batching.packing import pack, place_in_rows
from ...data.batching.shapes import power_above
from ...data.ragged import Ragged
from .placement import device_memory


class Batch(NamedTuple):
    tokens: np.ndarray
    examples: np.ndarray
    """For each token, the index of its input, or -1 at padding."""
    segments: np.ndarray
    """For each token, the place of its input in the row, from 1. Padding has 0."""

    def starts(self) -> tuple[np.ndarray, ...]:
        """The row and the column of each input's first token."""
        return np.nonzero((self.segments != 0) & (np.diff(self.segments, prepend=0) != 0))


@dataclass(frozen=True)
class Batcher:
    memory: Callable[[int, int], int]
    """From a batch's rows and width to the bytes that it needs on a device."""
    cpu_tokens: int = 4096
    """Beyond this, a CPU's caches no longer hold a batch. An accelerator takes 16 times as many."""
    min_width: int = 16
    packs: bool = False
    """Whether several inputs may share a row."""

    def __call__(self, inputs: Ragged | Sequence[ArrayLike]) -> Iterator[Batch]:
        """The inputs that are not empty, longest first. Widths and heights are powers of two, as each is compiled."""
        inputs = inputs if isinstance(inputs, Ragged) else _as_ragged(inputs)
        lengths = inputs.lengths
        waiting = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        while len(waiting):
            width = max(self.min_width, power_above(lengths[waiting[0]], 2))
            needed = (lengths[waiting] if self.packs else np.full(len(waiting), width)).cumsum() / width
            most = self.height(width, math.ceil(needed[-1] * (1.25 if self.packs and needed[-1] > 1 else 1)))
            # Shorter inputs fill up the last batch of this width. Packing leaves some gaps.
            wide = np.count_nonzero(lengths[waiting] > width // 2 * (width > self.min_width))
            rows = math.ceil(needed[wide - 1] / most) * most * (0.95 if self.packs else 1)
            chosen, waiting = np.split(waiting, [max(wide, np.searchsorted(needed, rows, "right"))])
            row = pack(lengths[chosen, None], np.array([width])) if self.packs else np.arange(len(chosen))
            chosen, row = chosen[order := np.argsort(row, kind="stable")], row[order]
            height = min(most, power_above(row[-1] + 1, 2)) if self.packs else most
            for part in np.split(np.arange(len(row)), np.searchsorted(row, np.arange(height, row[-1] + 1, height))):
                yield _fill(inputs, chosen[part], row[part] % height, (height, width))

    def height(self, width: int, wanted: int) -> int:
        """The rows of a batch, when there are `wanted` rows in all. It gets a quarter of the device's memory."""
        tokens = self.cpu_tokens * (1 if jax.default_backend() == "cpu" else 16)
        # Small heights are far apart, to save compilations.
        rows = min(max(1, tokens // width), power_above(wanted, 4 if wanted <= 64 else 2))
        probed = min(rows, 64)  # The trace of a small batch then serves its real call too.
        fitting = device_memory() // 4 * probed // self.memory(probed, width) if rows > 1 else 1
        return rows if rows <= fitting else 2 ** int(math.log2(max(fitting, 1)))


def _fill(inputs: Ragged, chosen: np.ndarray, row: np.ndarray, shape: tuple[int, int]) -> Batch:
    flat, numbers = place_in_rows(selected := inputs.select(chosen), row, shape[1])
    places = np.divmod(flat, shape[1])
    tokens = np.zeros((*shape, *selected.values.shape[1:]), selected.values.dtype)
    examples, segments = np.full(shape, -1, np.int32), np.zeros(shape, np.int32)
    tokens[places], examples[places] = selected.values, np.repeat(chosen, selected.lengths)
    segments[places] = numbers
    return Batch(tokens, examples, segments)


def _as_ragged(inputs: Sequence[ArrayLike]) -> Ragged:
    """A token may be an array itself, such as a word's characters or an image."""
    arrays = list(map(np.asarray, inputs))
    values = np.concatenate([array for array in arrays if len(array)] or [np.zeros(0)])
    return Ragged(values.astype(np.int32) if values.dtype == np.int64 else values, np.cumsum([0, *map(len, arrays)]))
