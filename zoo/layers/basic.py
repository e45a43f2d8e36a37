"""Flax's Dense and Dropout, on the faster kernels."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from ..kernels.dropout import dropout
from ..kernels.matmul import matmul


class Dense(nn.Module):
    """An affine layer. `dtype` is the precision of the product's operands; parameters and outputs are float32."""

    features: int
    dtype: DTypeLike = jnp.float32
    use_bias: bool = True
    gain: float = 1.0
    """The size of a new layer's outputs, relative to its inputs."""

    @nn.compact
    def __call__(self, inputs: Float[Array, "*batch dim"]) -> Float[Array, "*batch features"]:
        initializer = nn.initializers.variance_scaling(self.gain**2, "fan_in", "uniform")
        outputs = matmul(inputs, self._weight("kernel", initializer, inputs.shape[-1], self.features), self.dtype)
        return outputs + self._weight("bias", nn.initializers.zeros, self.features) if self.use_bias else outputs

    @nn.nowrap
    def _weight(self, name: str, initializer: Any, *shape: int) -> Any:
        """`param` would trace the initializer at every call, to check a shape that the product checks anyway."""
        stored = None if self.is_initializing() else self.get_variable("params", name)
        return self.param(name, initializer, shape) if stored is None else stored


class Dropout(nn.Module):
    rate: float

    def __call__(self, inputs: Float[Array, "*shape"], train: bool) -> Float[Array, "*shape"]:
        return dropout(inputs, self.rate, self.make_rng("dropout")) if train and self.rate else inputs


def with_narrow_kernels(params: PyTree, precision: str) -> PyTree:
    """Round the layers' matrices once, for a model that will only be used."""
    return jax.tree.map_with_path(
        lambda path, leaf: leaf.astype(precision) if path[-1].key == "kernel" else leaf, params
    )
