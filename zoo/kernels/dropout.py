"""Dropout whose mask is a hash of each element's index.

The hash fuses into the neighbouring arithmetic, where a mask from `jax.random` costs a CPU more than the layer it
follows. It also gives the same mask for any number of devices and of microbatches.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

_microbatch = ContextVar[tuple[Array | int, int]]("microbatch", default=(0, 1))


@contextmanager
def in_microbatch(index: Array, microbatches: int) -> Iterator[None]:
    """Within it, an array's rows are masked as rows `index`, `index + microbatches`... of the whole batch."""
    token = _microbatch.set((index, microbatches))
    try:
        yield
    finally:
        _microbatch.reset(token)


def current_microbatch() -> tuple[Array | int, int]:
    """Its index, and how many there are. A cached trace does not see them, so a jitted function takes them."""
    return _microbatch.get()


def dropout(inputs: Float[Array, "*shape"], rate: float, key: PRNGKeyArray) -> Float[Array, "*shape"]:
    """Zero each element with probability `rate`, and scale the others so that the mean is unchanged."""
    # The barrier has a GPU derive both words of the key in one kernel.
    seed, (microbatch, microbatches) = jax.lax.optimization_barrier(jax.random.key_data(key).ravel()), _microbatch.get()
    index = jnp.arange(inputs.size, dtype=jnp.uint32).reshape(inputs.shape)
    if microbatches > 1:
        row = jax.lax.broadcasted_iota(jnp.uint32, inputs.shape, 0)
        index += (row * (microbatches - 1) + jnp.uint32(microbatch)) * math.prod(inputs.shape[1:])
    # The key's second word keeps two masks from being shifts of one another. The mixing is MurmurHash3's.
    bits = ((index + seed[0]) * jnp.uint32(0x9E3779B1)) ^ seed[-1]
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jax.lax.select(bits >= jnp.uint32(int(rate * 2**32)), inputs * (1 / (1 - rate)), jnp.zeros_like(inputs))
