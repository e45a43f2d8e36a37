"""Weights that are split among all devices, and gathered only where they are used (Rajbhandari et al. 2020)."""

from functools import partial

import jax
from flax import struct
from jax.lax import with_sharding_constraint
from jax.sharding import NamedSharding
from jax.typing import DTypeLike
from jaxtyping import Array

SHARDS = "shards"
"""The Flax collection that has a `Sharded` for each parameter, in a step whose weights are fully sharded."""


class Sharded(struct.PyTreeNode):
    values: Array
    stored: NamedSharding = struct.field(pytree_node=False)
    used: NamedSharding = struct.field(pytree_node=False)

    def gather(self, dtype: DTypeLike) -> Array:
        """The weights rounded to `dtype` before they are sent. The result and its gradient are float32."""
        return _gather(self.values, self.stored, self.used, dtype)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _gather(values: Array, stored: NamedSharding, used: NamedSharding, dtype: DTypeLike) -> Array:
    return with_sharding_constraint(with_sharding_constraint(values.astype(dtype), stored), used).astype(values.dtype)


_gather.defvjp(
    lambda *arguments: (_gather(*arguments), None),
    lambda stored, _used, _dtype, _saved, cotangent: (with_sharding_constraint(cotangent, stored),),
)
