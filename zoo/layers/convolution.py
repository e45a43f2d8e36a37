"""Convolutions over a sequence, each filter pooled to its strongest response."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from .basic import Dense


class MaxOverTime(nn.Module):
    """Filters of several heights. A window starts at every real position, and reads zeros past the end."""

    heights: Sequence[int]
    filters: int
    """For each height."""
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "*batch length dim"], mask: Bool[Array, "*batch length"]
    ) -> Float[Array, "*batch features"]:
        length, mask = mask.shape[-1], mask[..., None]
        padded = jnp.pad(inputs * mask, [(0, 0)] * (inputs.ndim - 2) + [(0, max(self.heights) - 1), (0, 0)])
        pooled = []
        for height in self.heights:
            windows = jnp.concatenate([padded[..., shift : shift + length, :] for shift in range(height)], -1)
            responses = Dense(self.filters, self.dtype, name=f"height_{height}")(windows)
            pooled.append(jnp.where(mask, nn.relu(responses), 0).max(-2))
        return jnp.concatenate(pooled, -1)
