"""Token positions, and their encodings: sinusoids, rotary embeddings and T5's relative bias."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


def positions_in_segments(segments: Int[Array, "batch length"]) -> Int[Array, "batch length"]:
    """Count from 0 again at the start of each example in a packed row. Padding gets 0."""
    index = jnp.arange(segments.shape[1])
    starts = jax.lax.cummax(jnp.where(segments != jnp.roll(segments, 1, axis=1), index, 0), axis=1)
    return jnp.where(segments != 0, index - starts, 0)


def positions_with_gaps(segments: Int[Array, "batch length"]) -> Int[Array, "batch length"]:
    """Like `positions_in_segments`, but a masked token inside an example still takes up a position."""
    last_token = jax.lax.cummax(jnp.where(segments != 0, jnp.arange(segments.shape[1]), 0), axis=1)
    filled = jnp.take_along_axis(segments, last_token, axis=1)
    return jnp.where(segments != 0, positions_in_segments(filled), 0)


def sinusoids(length: int, dim: int) -> Float[Array, "length dim"]:
    """Sines at even features and cosines at odd ones, with wavelengths from 2π to 10000 · 2π."""
    feature = np.arange(dim)
    angles = np.arange(length)[:, None] / 10000 ** ((feature - feature % 2) / dim)
    return jnp.asarray(np.where(feature % 2, np.cos(angles), np.sin(angles)), jnp.float32)


def rotary_frequencies(depth: int, base: float = 10000.0) -> tuple[float, ...]:
    """For each pair of a head's features, its angle in radians for each position."""
    return tuple(base ** (-2 * pair / depth) for pair in range(depth // 2))


def rotate(
    heads: Float[Array, "batch length heads depth"],
    positions: Int[Array, "*batch length"],
    frequencies: Sequence[float],
) -> Float[Array, "batch length heads depth"]:
    """Rotary embedding (Su et al. 2021). Features `i` and `i + depth / 2` turn by `position * frequencies[i]`.

    The product of a rotated query and key then depends on their positions only through the distance between them.
    """
    angles = positions[..., None, None] * jnp.asarray(frequencies, jnp.float32)
    (x, y), cos, sin = jnp.split(heads, 2, -1), jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([x * cos - y * sin, y * cos + x * sin], -1).astype(heads.dtype)


class RelativeBias(nn.Module):
    """T5's positions (Raffel et al. 2020): each head adds a learned number to a score, by the query-key distance.

    Half of the buckets hold one short distance each. The others widen logarithmically, up to `max_distance`.
    """

    heads: int
    buckets: int = 32
    max_distance: int = 128
    bidirectional: bool = True
    """Give half of the buckets to keys that come after the query. A decoder has no such keys."""

    @nn.compact
    def __call__(
        self, query_positions: Int[Array, "*batch queries"], key_positions: Int[Array, "*batch keys"]
    ) -> Float[Array, "*batch heads queries keys"]:
        table = self.param("bucket_biases", nn.initializers.normal(0.1), (self.buckets, self.heads))
        offsets = key_positions[..., None, :] - query_positions[..., None]
        count = self.buckets // 2 if self.bidirectional else self.buckets
        # Worked out in NumPy, so that no device's logarithm rounds a distance into another bucket.
        exact, distances = count // 2, np.arange(self.max_distance + 1)
        growth = np.log(np.maximum(distances, exact) / exact) / np.log(self.max_distance / exact)
        far = np.minimum(exact + (growth * (count - exact) + 1e-6).astype(int), count - 1)
        bucket_of = jnp.asarray(np.where(distances < exact, distances, far))
        buckets = bucket_of[jnp.clip(abs(offsets) if self.bidirectional else -offsets, 0, self.max_distance)]
        return jnp.moveaxis(table[buckets + count * (offsets > 0) * self.bidirectional], -1, -3)
