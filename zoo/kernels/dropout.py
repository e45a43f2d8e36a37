"""Dropout whose mask is a hash of each element's index.

The hash fuses into the neighbouring arithmetic, where a mask from `jax.random` costs a CPU more than the layer it
follows. It also gives the same mask on any number of devices.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray


def dropout(inputs: Float[Array, "*shape"], rate: float, key: PRNGKeyArray) -> Float[Array, "*shape"]:
    """Zero each element with probability `rate`, and scale the others so that the mean is unchanged."""
    seed = jax.random.key_data(key).ravel()
    index = jnp.arange(inputs.size, dtype=jnp.uint32).reshape(inputs.shape)
    # The key's second word keeps two masks from being shifts of one another. The mixing is MurmurHash3's.
    bits = ((index + seed[0]) * jnp.uint32(0x9E3779B1)) ^ seed[-1]
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), inputs * (1 / (1 - rate)), 0)
