"""What word2vec and its descendants share: two tables of word vectors, trained a few rows at a time.

They train on blocks of neighbouring words, as `data.Windows` makes them: `words` and `lines` of shape
(blocks, centres + 2 * window), and `noise`, a row of random words for each block or group of blocks.
"""

import functools
import math
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..configs.vectors import VectorConfig
from ..kernels.negative_sampling import RowGradients

_CENTRES_PER_DRAW = 128  # Centres that share one draw of negatives.

Tables = dict[str, Float[Array, "rows dim"]]
Blocks = dict[str, Array]
RowUpdates = dict[str, tuple[Int[Array, "*rows"], RowGradients]]
"""For each table, the rows to update and their gradients."""


class WordTables(nn.Module):
    block_centres: ClassVar[int] = 64

    config: VectorConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32
    window: int = 5
    negatives: int = 5

    @nn.nowrap
    def gradients(self, tables: Tables, blocks: Blocks) -> tuple[Array, RowUpdates]:
        """The mean loss, and the gradients of the summed loss for the rows that it reads."""
        raise NotImplementedError

    def random_table(self, name: str, rows: int) -> Float[Array, "rows dim"]:
        def small_uniform(key: PRNGKeyArray) -> Array:
            return jax.random.uniform(key, (rows, self.config.dim), jnp.float32, -1, 1) / self.config.dim

        return self.param(name, small_uniform)

    def output_table(self, dim: int) -> Float[Array, "vocab dim"]:
        return self.param("outputs", nn.initializers.zeros, (self.vocab_size, dim))

    @property
    def run(self) -> int:
        """How many consecutive words one hidden vector predicts."""
        return 1

    @nn.nowrap
    def noise_shape(self, blocks: int) -> tuple[int, int]:
        """For an update of this many blocks: how many draws there are, and the words in each."""
        # Where a run of words has one hidden vector, scoring noise is cheap: more words share a larger draw.
        scale = 4 if self.run > 1 else 1
        sharing = math.gcd(blocks, scale * _CENTRES_PER_DRAW // self.block_centres)
        return blocks // sharing, scale * -(-6 * self.negatives // 8) * 8

    @nn.nowrap
    def centres(self, blocks: Float[Array, "blocks width"]) -> Float[Array, "blocks centres"]:
        return blocks[:, self.window : -self.window]


def gather(table: Float[Array, "rows dim"], rows: Int[Array, "*shape"]) -> Float[Array, "*shape dim"]:
    return table.at[rows].get(mode="promise_in_bounds")


def window_weights(
    lines: Int[Array, "blocks width"], window: int, columns: int | None = None
) -> Float[Array, "blocks centres columns"]:
    """How much each word of a block counts as a context of each centre. Columns past the block's width are zero.

    word2vec draws a window size from 1 to `window` for each centre. These weights are the expectation of that.
    """
    width = lines.shape[1]
    columns = columns or width
    distance = abs(np.arange(columns) - np.arange(window, width - window)[:, None])
    band = np.where((distance > 0) & (distance <= window), (window + 1 - distance) / window, 0).astype(np.float32)
    centres = lines[:, window:-window, None]
    others = jnp.pad(lines, ((0, 0), (0, columns - width)))[:, None]
    return jnp.where((centres == others) & (centres >= 0), band, 0)


def window_sum(values: Float[Array, "blocks width *dim"], lines: Int[Array, "blocks width"], window: int) -> Array:
    """For each centre, its contexts' values, weighted by their expected share of the mean over a shrunken window.

    The weights add up to the window's expected size, `window + 1`.
    """
    shares = np.cumsum(1 / np.arange(window, 0, -1))[::-1] * (window + 1) / (2 * window)
    return jax.vmap(functools.partial(_sum_neighbours, by_distance=shares))(values, lines, lines[:, window:-window])


def share_with_contexts(for_means: RowGradients, lines: Int[Array, "blocks width"], window: int) -> RowGradients:
    """As in word2vec, each word of a mean takes the mean's whole gradient, so that the mean moves as one row would.

    The result is flat: it has a row for each of `words.ravel()`.
    """
    # Windows are symmetric, so this too is a sum over neighbours: the centres. Their margins keep the blocks apart.
    places = np.arange(lines.size).reshape(lines.shape)[:, window:-window] + window

    def with_margins(part: Array, fill: int = 0) -> Array:
        # A pad or a gather would be fused into the sum, and done again for each of its terms.
        empty = jnp.full((lines.size + 2 * window, *part.shape[2:]), fill, part.dtype)
        return empty.at[places].set(part, unique_indices=True, mode="promise_in_bounds")

    centre_lines, chances = with_margins(lines[:, window:-window], -1), np.arange(window, 0, -1) / window
    return jax.tree.map(
        lambda part: _sum_neighbours(with_margins(part), centre_lines, lines.ravel(), chances), for_means
    )


def _sum_neighbours(values: Array, value_lines: Array, own_lines: Array, by_distance: np.ndarray) -> Array:
    window = len(by_distance)

    def term(start: int) -> Array:
        shifted = slice(start, start + len(own_lines))
        same = (value_lines[shifted] == own_lines) & (own_lines >= 0)
        weight = jnp.where(same, float(by_distance[abs(start - window) - 1]), 0)
        return jnp.expand_dims(weight, range(1, values.ndim)) * values[shifted]

    return functools.reduce(jnp.add, (term(start) for start in range(2 * window + 1) if start != window))
