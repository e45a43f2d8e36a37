"""Convolutions over a sequence. A window starts at every real position, and reads zeros past its example's end."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from .basic import Dense

Segments = Int[Array, "*batch length"] | Bool[Array, "*batch length"]
Responses = Float[Array, "*batch length features"]


def ahead(inputs: Float[Array, "*batch length dim"], segments: Segments, shift: int) -> Array:
    """At each position, the input `shift` further on if that is of the same example, and else zeros."""
    before = [(0, 0)] * (segments.ndim - 1)
    same = (jnp.pad(segments, [*before, (0, shift)])[..., shift:] == segments) & (segments != 0)
    return jnp.where(same[..., None], jnp.pad(inputs, [*before, (0, shift), (0, 0)])[..., shift:, :], 0)


class Convolutions(nn.Module):
    """Filters of several heights, side by side."""

    heights: Sequence[int]
    filters: int
    """For each height."""
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, inputs: Float[Array, "*batch length dim"], segments: Segments) -> Responses:
        shifted = [ahead(inputs, segments, shift) for shift in range(max(self.heights))]
        layers = {height: Dense(self.filters, self.dtype, name=f"height_{height}") for height in self.heights}
        return jnp.concatenate([layer(jnp.concatenate(shifted[:height], -1)) for height, layer in layers.items()], -1)


class OneHotConvolutions(nn.Module):
    """The same over one-hot vectors (Johnson and Zhang 2015). A product with one of those is a look-up."""

    heights: Sequence[int]
    filters: int
    vocab_size: int

    @nn.compact
    def __call__(self, tokens: Int[Array, "*batch length"], segments: Segments) -> Responses:
        def responses(height: int) -> Array:
            shape = self.vocab_size, height, self.filters
            rows = jnp.take(self.param(f"height_{height}", nn.initializers.normal(0.1), shape), tokens, axis=0)
            return jnp.stack([ahead(rows[..., shift, :], segments, shift) for shift in range(height)]).sum(0)

        bias = self.param("bias", nn.initializers.zeros, (len(self.heights) * self.filters,))
        return jnp.concatenate([responses(height) for height in self.heights], -1) + bias
