"""Where each token stands in its sequence."""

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
    """The same where a mask may have holes: a token that is masked within an example still takes up a position."""
    last_token = jax.lax.cummax(jnp.where(segments != 0, jnp.arange(segments.shape[1]), 0), axis=1)
    filled = jnp.take_along_axis(segments, last_token, axis=1)
    return jnp.where(segments != 0, positions_in_segments(filled), 0)


def sinusoids(length: int, dim: int) -> Float[Array, "length dim"]:
    """Sines at even features and cosines at odd ones, with wavelengths from 2π to 10000 · 2π."""
    feature = np.arange(dim)
    angles = np.arange(length)[:, None] / 10000 ** ((feature - feature % 2) / dim)
    return jnp.asarray(np.where(feature % 2, np.cos(angles), np.sin(angles)), jnp.float32)
