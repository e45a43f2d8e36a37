"""Dense, Dropout and the norms, as in Flax but on our faster kernels."""

import flax.linen as nn
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from ..kernels.dropout import dropout
from ..kernels.gathering import SHARDS
from ..kernels.matmul import matmul
from ..kernels.normalization import layer_norm, rms_norm

WHOLE_BATCH = "whole_batch"
"""A random stream that all microbatches of a batch share. Each microbatch has its own `dropout` stream."""
DENSE_OUTPUT = "dense_output"
"""The name by which a `jax.checkpoint` policy can keep what `Dense` gives."""


class Dense(nn.Module):
    """An affine layer. `dtype` is the precision of the product's operands, and of the outputs if the inputs have it."""

    features: int
    dtype: DTypeLike = jnp.float32
    use_bias: bool = True
    gain: float = 1.0
    """The scale of the outputs at initialization, relative to the inputs."""

    @nn.compact
    def __call__(self, inputs: Float[Array, "*batch dim"]) -> Float[Array, "*batch features"]:
        initializer = nn.initializers.variance_scaling(self.gain**2, "fan_in", "uniform")
        kernel = self._weight("kernel", initializer, inputs.shape[-1], self.features)
        bias = self._weight("bias", nn.initializers.zeros, self.features) if self.use_bias else None
        outputs = matmul(inputs, self.get_variable(SHARDS, "kernel", kernel), self.dtype, bias)
        return checkpoint_name(outputs, DENSE_OUTPUT)

    @nn.nowrap
    def _weight(self, name: str, initializer: nn.initializers.Initializer, *shape: int) -> Array:
        """`param` would trace the initializer at every call, to check a shape that the product checks anyway."""
        stored = None if self.is_initializing() else self.get_variable("params", name)
        return self.param(name, initializer, shape) if stored is None else stored


class Dropout(nn.Module):
    rate: float

    def __call__(self, inputs: Float[Array, "*shape"], train: bool) -> Float[Array, "*shape"]:
        return dropout(inputs, self.rate, batch_key(self)) if train and self.rate else inputs


def batch_key(module: nn.Module) -> PRNGKeyArray:
    """A random key that does not depend on the number of microbatches."""
    return module.make_rng(WHOLE_BATCH if module.has_rng(WHOLE_BATCH) else "dropout")


def is_recording(module: nn.Module) -> bool:
    """Whether the module is being applied with `mutable="intermediates"`."""
    return module.is_mutable_collection("intermediates") and not module.is_initializing()


def record(module: nn.Module, name: str, array: Array) -> Array:
    """Return `array`, and sow it for `all_layers`."""
    if is_recording(module):
        module.sow("intermediates", name, array)
    return array


class LayerNorm(nn.Module):
    """Its outputs have the type of its inputs."""

    epsilon: float = 1e-6
    use_bias: bool = True

    @nn.compact
    def __call__(self, inputs: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
        scale = self.param("scale", nn.initializers.ones, inputs.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, scale.shape) if self.use_bias else jnp.zeros(scale.shape)
        return layer_norm(inputs, scale, bias, self.epsilon)


class RMSNorm(nn.Module):
    """Its outputs have the type of its inputs."""

    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, inputs: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
        return rms_norm(inputs, self.param("scale", nn.initializers.ones, inputs.shape[-1:]), self.epsilon)
