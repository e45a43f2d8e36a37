"""Flax's Dense, LayerNorm and Dropout, on the faster kernels."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from ..kernels.dropout import dropout
from ..kernels.gathering import SHARDS
from ..kernels.matmul import matmul
from ..kernels.normalization import layer_norm

WHOLE_BATCH = "whole_batch"
"""A stream of keys that is the same for all pieces of a batch, where each piece has a `dropout` stream of its own."""


class Dense(nn.Module):
    """An affine layer. `dtype` is the precision of the product's operands, and of the outputs if the inputs have it."""

    features: int
    dtype: DTypeLike = jnp.float32
    use_bias: bool = True
    gain: float = 1.0
    """The size of a new layer's outputs, relative to its inputs."""

    @nn.compact
    def __call__(self, inputs: Float[Array, "*batch dim"]) -> Float[Array, "*batch features"]:
        initializer = nn.initializers.variance_scaling(self.gain**2, "fan_in", "uniform")
        kernel = self._weight("kernel", initializer, inputs.shape[-1], self.features)
        bias = self._weight("bias", nn.initializers.zeros, self.features) if self.use_bias else None
        return matmul(inputs, self.get_variable(SHARDS, "kernel", kernel), self.dtype, bias)

    @nn.nowrap
    def _weight(self, name: str, initializer: Any, *shape: int) -> Any:
        """`param` would trace the initializer at every call, to check a shape that the product checks anyway."""
        stored = None if self.is_initializing() else self.get_variable("params", name)
        return self.param(name, initializer, shape) if stored is None else stored


class Dropout(nn.Module):
    rate: float

    def __call__(self, inputs: Float[Array, "*shape"], train: bool) -> Float[Array, "*shape"]:
        return dropout(inputs, self.rate, batch_key(self)) if train and self.rate else inputs


def batch_key(module: nn.Module) -> PRNGKeyArray:
    """A key for training's noise that does not depend on how many pieces the batch is taken in."""
    return module.make_rng(WHOLE_BATCH if module.has_rng(WHOLE_BATCH) else "dropout")


class LayerNorm(nn.Module):
    """Its outputs have the type of its inputs."""

    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, inputs: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
        scale = self.param("scale", nn.initializers.ones, inputs.shape[-1:])
        return layer_norm(inputs, scale, self.param("bias", nn.initializers.zeros, inputs.shape[-1:]), self.epsilon)


def cast_matrices(params: PyTree, precision: str) -> PyTree:
    """Round the layers' matrices once, for a model that will only be used."""
    return jax.tree.map_with_path(
        lambda path, leaf: leaf.astype(precision) if path[-1].key == "kernel" else leaf, params
    )
