"""Exact search by inner product, on the device. Only one block of the documents is in memory at a time."""

from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...data.batching.shapes import power_above
from ..kernels.matmul import product

BLOCK, _QUERIES_AT_ONCE = 2**14, 1024  # rows


def top_k(queries: np.ndarray, blocks: Iterable[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores and the rows of each query's best `count` documents. Of equal scores, the first row wins."""
    height = min(_QUERIES_AT_ONCE, power_above(len(queries), 2))
    parts = [jnp.asarray(_padded(queries[top : top + height], height)) for top in range(0, len(queries), height)]
    empty = np.full((height, count), -np.inf, np.float32), np.zeros((height, count), np.int32)
    best, start, rows = [empty] * len(parts), 0, 0
    for block in blocks:
        rows = rows or min(BLOCK, power_above(len(block), 4))
        documents = jnp.asarray(_padded(block, rows))
        jax.block_until_ready(best)  # Or all blocks would queue up in memory.
        best = [
            _merge(count, *each, part, documents, start, len(block)) for each, part in zip(best, parts, strict=True)
        ]
        start += len(block)
    scores, found = (np.concatenate(side)[: len(queries)] for side in zip(*jax.device_get(best), strict=True))
    return scores, found


@partial(jax.jit, static_argnums=0)
def _merge(
    count: int,
    scores: Float[Array, "queries count"],
    rows: Array,
    queries: Float[Array, "queries dim"],
    documents: Float[Array, "block dim"],
    start: int,
    size: int,
) -> tuple[Array, Array]:
    new = jnp.where(jnp.arange(len(documents)) < size, product("qd,nd->qn", queries, documents), -jnp.inf)
    new, places = jax.lax.top_k(new, min(count, len(documents)))
    scores, kept = jax.lax.top_k(jnp.concatenate([scores, new], 1), count)
    return scores, jnp.take_along_axis(jnp.concatenate([rows, start + places], 1), kept, 1)


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    return array if len(array) == rows else np.pad(array, ((0, rows - len(array)), (0, 0)))
