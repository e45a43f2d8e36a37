"""Inputs of any lengths in a few padded shapes, since each shape costs a compilation."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ...data.batching.batches import Batches
from ...data.io.threads import map_ahead
from .placement import device_memory


class Padded(NamedTuple):
    chosen: np.ndarray
    """Which sequence is in each of the first rows. The other rows are empty."""
    tokens: np.ndarray
    lengths: np.ndarray


def padded_batches(
    sequences: Sequence[Any],
    narrowest: int,
    copies: int = 1,
    dtype: type = np.int32,
    memory: Callable[[jax.ShapeDtypeStruct], int] | None = None,
) -> Iterator[Padded]:
    """The sequences that are not empty, longest first. A row takes the room of `copies`, as a beam does.

    `memory` gives the bytes that a batch of some shape would need. Batches are cut to a share of the device's.
    """
    # Beyond this many tokens, a CPU's caches no longer hold a batch.
    room = 4096 if jax.default_backend() == "cpu" else 65536
    lengths = np.array([len(sequence) for sequence in sequences], np.int32)
    count, budget = np.count_nonzero(lengths), device_memory() // 4
    waiting, heights = np.argsort(-lengths, kind="stable")[:count], dict[int, int]()
    # Each height costs a compilation, so small ones are far apart.
    enough = (base := 4 if count <= 64 else 2) ** math.ceil(math.log(count or 1, base))
    while len(waiting):
        width = max(narrowest, 2 ** math.ceil(math.log2(lengths[waiting[0]])))
        shape = width, *np.shape(sequences[waiting[0]])[1:]
        if width not in heights:
            rows = min(max(1, room // (width * copies)), enough)
            probed = min(rows, 64)  # A small batch's own trace then serves its real call too.
            if memory and rows > 1:
                fitting = budget * probed // memory(jax.ShapeDtypeStruct((probed, *shape), dtype))
                rows = rows if rows <= fitting else 2 ** int(math.log2(max(fitting, 1)))
            heights[width] = rows
        rows = heights[width]
        chosen, waiting = waiting[:rows], waiting[rows:]
        tokens = np.zeros((rows, *shape), dtype)
        for row, index in enumerate(chosen):
            tokens[row, : lengths[index]] = sequences[index]
        yield Padded(chosen, tokens, np.pad(lengths[chosen], (0, rows - len(chosen))))


def in_few_heights(batches: Batches) -> Iterator[dict[str, np.ndarray]]:
    """One epoch of packed `tokens`, with empty rows up to a power of two."""
    for batch in map(batches, range(batches.steps_per_epoch)):
        spare = 2 ** math.ceil(math.log2(len(batch["tokens"]))) - len(batch["tokens"])
        yield {name: np.pad(array, ((0, spare), (0, 0))) for name, array in batch.items()}


def overlapped[Item, Result](run: Callable[[Item], Result], batches: Iterable[Item], params: Any) -> Iterator[Result]:
    """`map`, two batches at a time, since one leaves cores idle between its products.

    Several devices must be given their work in one order, so they take one at a time.
    """
    return map_ahead(run, batches) if len(jax.tree.leaves(params)[0].devices()) == 1 else map(run, batches)
