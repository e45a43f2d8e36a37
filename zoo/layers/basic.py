"""Flax's Dense and Dropout, on the faster kernels."""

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
        outputs = matmul(inputs, self.param("kernel", initializer, (inputs.shape[-1], self.features)), self.dtype)
        return outputs + self.param("bias", nn.initializers.zeros, (self.features,)) if self.use_bias else outputs


class Dropout(nn.Module):
    rate: float

    def __call__(self, inputs: Float[Array, "*shape"], train: bool) -> Float[Array, "*shape"]:
        return dropout(inputs, self.rate, self.make_rng("dropout")) if train and self.rate else inputs


def with_narrow_kernels(params: PyTree, dtype: DTypeLike) -> PyTree:
    """Round the layers' matrices once, for a model that will only be used."""
    return jax.tree.map_with_path(lambda path, leaf: leaf.astype(dtype) if path[-1].key == "kernel" else leaf, params)
